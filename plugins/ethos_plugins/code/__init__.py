"""Lets an agent test and lint a project."""

from ethos_runtime import Tool, hookimpl
from ethos_runtime.config import Config
from ethos_runtime.tools import LazyTools

from .settings import Settings


class Plugin:
    @hookimpl
    def ethos_tools(self, settings: Settings, config: Config) -> LazyTools:
        def make() -> list[Tool]:
            from .tools import ProjectCommands

            return ProjectCommands(settings).tools(config)

        return LazyTools(["run_tests", "lint"], make)
