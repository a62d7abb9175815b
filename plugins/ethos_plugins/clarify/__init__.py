"""Lets an agent ask its user."""

from attrs import field, frozen
from attrs.validators import gt

from ethos_runtime import Tool, hookimpl
from ethos_runtime.tools import LazyTools


@frozen(kw_only=True)
class Settings:
    timeout_s: float = field(default=300, validator=gt(0))


class Plugin:
    @hookimpl
    def ethos_tools(self, settings: Settings) -> LazyTools:
        def make() -> list[Tool]:
            from .tool import Questions

            return [Questions(settings.timeout_s).clarify]

        return LazyTools(["clarify"], make)
