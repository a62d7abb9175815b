"""What the runtime needs of whoever keeps skills. The bundled `skills` plugin provides it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from attrs import field, frozen

if TYPE_CHECKING:
    from .context import ToolContext
    from .policy import Policy


@frozen(kw_only=True)
class Skill:
    """A folder of instructions and scripts. `source` is personality, home, plugin, saved, user or workspace."""

    name: str
    description: str
    source: str
    folder: Path
    # True when a model may use it only after a person has named it.
    only_when_named: bool = False


@frozen(kw_only=True)
class SkillScript:
    """A script to run in the sandbox. Every path here starts with the skill's name."""

    path: str
    code: str
    # The skill's other files, and the names of those that could not be read or did not fit.
    beside: Mapping[str, bytes] = field(factory=dict, repr=False)
    left_out: Sequence[str] = ()


class SkillLibrary(Protocol):
    """A personality has a library's skills when it has a tool whose `skills` is that library."""

    async def skills(self, policy: Policy, tenant: str | None) -> Sequence[Skill]: ...

    async def script(self, ctx: ToolContext[Any], path: str) -> SkillScript:
        """What `run_code(script=path)` is to run. Raises ToolError."""

    def script_ended(self, ctx: ToolContext[Any], args: Mapping[str, Any], *, succeeded: bool) -> None:
        """Called after every run_code call, with its exact arguments."""
