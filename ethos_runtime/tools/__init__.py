"""Tools, their results, and the contracts of whatever guards them."""

from ..eventlog.labels import mark_untrusted
from .approval import Approval, Approver, Clarifier, wait_for_answer
from .context import ContextContributor, ToolContext
from .definition import LazyTools, Tool, ToolSource, tool
from .effects import effect_of
from .middleware import Middleware, Proceed
from .notes import place_of_project, place_of_session
from .policy import NetworkRules, Policy
from .result import Attachment, ToolError, ToolResult
from .skills import Skill, SkillLibrary, SkillScript
from .watchers import ToolCall, Verdict, Watcher

__all__ = [
    "Approval",
    "Approver",
    "Attachment",
    "Clarifier",
    "ContextContributor",
    "LazyTools",
    "Middleware",
    "NetworkRules",
    "Policy",
    "Proceed",
    "Skill",
    "SkillLibrary",
    "SkillScript",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSource",
    "Verdict",
    "Watcher",
    "effect_of",
    "mark_untrusted",
    "place_of_project",
    "place_of_session",
    "tool",
    "wait_for_answer",
]
