"""The kinds of turn that a firing is made of."""

from collections.abc import Awaitable, Callable

from ...errors import EthosError
from ...events import Notice
from ...personality.model import Personality
from ...script import run_code
from ...tools import ToolResult
from ...tools.scope import Scope
from ..kinds.ask import Conversation, SingleCall, Work
from ..turn.state import RunningTurn
from .api import in_a_firing


class JobWork(Work):
    """What all of them share. The firing sets `gate` and `notice` before it starts the turn."""

    # Raises if the job must not run after all.
    gate: Callable[[], Awaitable[None]]
    notice: str
    # Nobody is to be lent the rights of the job's creator.
    steerable = False

    async def admit(self) -> None:
        await self.gate()

    async def _begin(self, turn: RunningTurn) -> None:
        in_a_firing.set(True)
        turn.journal.emit(Notice, kind="schedule", message=self.notice)
        # This stores the turn's key, so whatever happens from here on cannot happen again.
        await turn.journal.commit()


class JobMessage(JobWork, Conversation):
    """Gives the model a job's text, or the report of its script, to answer."""

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        await self._begin(turn)
        await super().run(turn, personality, scope)


class JobScript(JobWork, SingleCall):
    """The turn's text is what the script printed, and it fails if the script does.

    So its `turn_end` holds all that a worker needs to go on from where another died.
    """

    def __init__(self, script: str) -> None:
        super().__init__(run_code.NAME, {"runtime": "python", "code": script})

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None:
        await self._begin(turn)
        await super().run(turn, personality, scope)
        if not isinstance(result := self.output, ToolResult) or result.code == "pending":
            return
        if result.is_error:
            details = result.data or {}
            self.text = "\n".join(details[part] for part in ("stdout", "stderr", "notes") if part in details)
            raise EthosError(f"The script failed ({result.code}): {result.error}")
        # Nobody watches a job, so silence must mean that it did all its work.
        self.text = result.text if result.value.strip() or result.meta.get("fell_short") else ""


class JobRefusal(JobWork):
    """Only puts in the session's log why the job did not run."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def prepare(self, turn: RunningTurn) -> None:
        raise EthosError(self._reason)
