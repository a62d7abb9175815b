"""Markdown notes that outlast a session, and search over what was said."""

from ethos_runtime import Tool, hookimpl
from ethos_runtime.tools import ContextContributor

from .notes import Notes
from .search import SessionSearch
from .settings import Settings


class Plugin:
    @hookimpl
    def ethos_tools(self, settings: Settings) -> list[Tool]:
        notes = Notes(settings)
        return [notes.memory_read, notes.memory_write, SessionSearch(settings).session_search]

    @hookimpl
    def ethos_context(self, settings: Settings) -> list[ContextContributor]:
        return [Notes(settings)]
