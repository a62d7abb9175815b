"""Lets an agent look into what it has done."""

from ethos_runtime import Tool, hookimpl
from ethos_runtime.tools import LazyTools


class Plugin:
    @hookimpl
    def ethos_tools(self) -> LazyTools:
        def make() -> list[Tool]:
            from .tool import get_session_events

            return [get_session_events]

        return LazyTools(["get_session_events"], make)
