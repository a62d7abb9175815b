"""Work that is handed on: to child turns by `delegate_task` and `dispatch_team`, or to a bare model by `ask_model`."""

from collections.abc import Sequence

from ethos_runtime import Runtime, Tool, hookimpl
from ethos_runtime.tools import LazyTools

from .settings import Settings

_NAMES_SHOWN = 50


class Plugin:
    """It is the source of its tools, which name the personalities: other plugins may ship some after this loads."""

    prefix = ("delegate_task", "dispatch_team")
    # No MCP server can have this name, so a personality that names a server never gets these tools with it.
    name = ", ".join(prefix)
    is_fixed = False

    @hookimpl
    def ethos_tools(self, settings: Settings) -> list["Plugin | LazyTools"]:
        self._settings = settings
        self._offer(settings.personalities or ())
        return [self, LazyTools(["ask_model"], _model_tools)]

    @hookimpl
    def ethos_lifespan(self, runtime: Runtime) -> None:
        if self._settings.personalities is None:
            self._offer(runtime.personalities()[:_NAMES_SHOWN])
        self.is_fixed = True

    async def tools(self) -> list[Tool]:
        return list(self._tools.by_name.values())

    def _offer(self, personalities: Sequence[str]) -> None:
        def make() -> list[Tool]:
            from .children import Children

            return Children(self._settings).tools(personalities)

        self._tools = LazyTools(self.prefix, make)


def _model_tools() -> list[Tool]:
    from .model import ask_model

    return [ask_model]
