"""What a replay gives for each turn, and the two ways in which it stops one early."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from attrs import field, frozen

from ..errors import Cause, EthosError
from ..events import Status
from ..providers import Usage

CallOutcome = Literal["ran", "failed", "refused", "held", "new"]


class NotReplayable(EthosError):
    """The turn cannot be replayed. The message names no turn, so that a report can count those with one reason."""


class EndOfRecord(EthosError):
    """The turn has gone where its record cannot follow."""


@frozen(kw_only=True)
class Call:
    """One call, as the log shows it. The `outcome` is "new" if it would have run, and has no recorded result."""

    id: str
    tool: str
    args: dict[str, Any]
    # The call of the script that made it.
    parent_id: str | None = None
    outcome: CallOutcome
    # For one that failed or was refused: the error's code and its message.
    code: str | None = None
    error: str | None = None
    # Why a person was asked about it, or about a file of its script's.
    asked: str | None = None
    # How many replies the model had given when it was made.
    step: int = 0
    # For a script: the paths that it changed or would have, and those that it was refused.
    changed_files: Sequence[str] = ()
    refused_files: Sequence[str] = ()


@frozen(kw_only=True)
class Run:
    """One side of a case. It has no `status` if it was stopped before its end."""

    calls: Sequence[Call] = field(factory=list)
    text: str = ""
    usage: Usage = Usage(cost_usd=0)
    status: Status | None = None
    cause: Cause | None = None
    personality: str | None = None
    model: str | None = None


@frozen(kw_only=True)
class Case:
    """A turn as it was recorded, and as it runs now. It has `changed` unless the two were shown to act the same.

    `differences` says how they differ, a sentence each, and `skipped` why the turn could not be replayed.
    """

    session: str
    turn: str
    tenant: str | None
    started: datetime
    # The message that began it.
    message: str
    metadata: Mapping[str, Any]
    before: Run
    after: Run
    differences: Sequence[str] = field(factory=list)
    skipped: str | None = None
    # What else its reader should know of how it was run.
    notes: Sequence[str] = ()
    # The file that it was saved in.
    saved: str | None = None
    changed: bool = field(init=False)

    @changed.default
    def _differs_or_is_unknown(self) -> bool:
        return bool(self.differences or self.skipped)
