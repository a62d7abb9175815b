"""Markdown notes that outlast a session, and search over what was said."""

from typing import Any

from ethos_runtime import Tool, ToolContext, hookimpl
from ethos_runtime.tools import LazyTools, Policy

from .settings import Settings


class NotesInPrompt:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def applies_under(self, policy: Policy) -> bool:
        return "memory_read" in policy.tools or "memory_write" in policy.tools

    async def context(self, ctx: ToolContext[Any]) -> str | None:
        from .notes import Notes

        return await Notes(self._settings).context(ctx)


class Plugin:
    @hookimpl
    def ethos_tools(self, settings: Settings) -> LazyTools:
        def make() -> list[Tool]:
            from .notes import Notes
            from .search import SessionSearch

            notes = Notes(settings)
            return [notes.memory_read, notes.memory_write, SessionSearch(settings).session_search]

        return LazyTools(["memory_read", "memory_write", "session_search"], make)

    @hookimpl
    def ethos_context(self, settings: Settings) -> NotesInPrompt:
        return NotesInPrompt(settings)
