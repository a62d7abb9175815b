"""An asyncio agent runtime in which one sandboxed script loops over the model's tools.

Each name is imported on first use, so that importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .errors import ConfigError as ConfigError
    from .errors import EthosError as EthosError
    from .errors import Halt as Halt
    from .errors import NotAllErased as NotAllErased
    from .errors import SessionBusy as SessionBusy
    from .events import Event as Event
    from .hookspecs import hookimpl as hookimpl
    from .masking import Secret as Secret
    from .personality.model import Personality as Personality
    from .providers import Provider as Provider
    from .providers import ProviderError as ProviderError
    from .providers import Usage as Usage
    from .routes import Route as Route
    from .runtime import Runtime as Runtime
    from .session.jobs.job import Firing as Firing
    from .session.jobs.job import Job as Job
    from .session.ownership import SessionProfile as SessionProfile
    from .session.session import Session as Session
    from .session.turn.handle import Turn as Turn
    from .standalone import AgentTools as AgentTools
    from .standalone import create_agent_tools as create_agent_tools
    from .store import TurnInfo as TurnInfo
    from .tools import Approval as Approval
    from .tools import Attachment as Attachment
    from .tools import Tool as Tool
    from .tools import ToolCall as ToolCall
    from .tools import ToolContext as ToolContext
    from .tools import ToolError as ToolError
    from .tools import ToolResult as ToolResult
    from .tools import Verdict as Verdict
    from .tools import tool as tool
    from .tools import wait_for_answer as wait_for_answer
    from .tools.held_calls import Deferred as Deferred
    from .tools.held_calls import Pending as Pending
    from .tools.held_calls import defer as defer
    from .tools.middleware import TurnContext as TurnContext
    from .tools.turn_result import TurnResult as TurnResult

_MODULES = {
    "session.jobs.job": "Firing Job",
    "session.ownership": "SessionProfile",
    "session.session": "Session",
    "session.turn.handle": "Turn",
    "tools.turn_result": "TurnResult",
    "errors": "ConfigError EthosError Halt NotAllErased SessionBusy",
    "events": "Event",
    "hookspecs": "hookimpl",
    "masking": "Secret",
    "personality.model": "Personality",
    "providers": "Provider ProviderError Usage",
    "routes": "Route",
    "runtime": "Runtime",
    "standalone": "AgentTools create_agent_tools",
    "store": "TurnInfo",
    "tools": "Approval Attachment Tool ToolCall ToolContext ToolError ToolResult Verdict tool wait_for_answer",
    "tools.held_calls": "Deferred Pending defer",
    "tools.middleware": "TurnContext",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__():
        return __all__
