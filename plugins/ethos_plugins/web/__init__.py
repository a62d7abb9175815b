"""`web_search` and `web_extract`."""

from ethos_runtime import Tool, hookimpl

from .extract import WebExtract
from .reader import PageReader
from .search import WebSearch
from .settings import Settings


class Plugin:
    def __init__(self) -> None:
        self._reader = PageReader()

    @hookimpl
    def ethos_tools(self, settings: Settings) -> list[Tool]:
        return [WebSearch(settings).web_search, WebExtract(settings, self._reader).web_extract]

    @hookimpl
    def ethos_lifespan(self) -> PageReader:
        return self._reader
