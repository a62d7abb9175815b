"""`web_search` and `web_extract`."""

from ethos_runtime import Tool, hookimpl
from ethos_runtime.tools import LazyTools

from .reader import PageReader
from .settings import Settings


class Plugin:
    def __init__(self) -> None:
        self._reader = PageReader()

    @hookimpl
    def ethos_tools(self, settings: Settings) -> LazyTools:
        def make() -> list[Tool]:
            from .extract import WebExtract
            from .search import WebSearch

            return [WebSearch(settings).web_search, WebExtract(settings, self._reader).web_extract]

        return LazyTools(["web_search", "web_extract"], make)

    @hookimpl
    def ethos_lifespan(self) -> PageReader:
        return self._reader
