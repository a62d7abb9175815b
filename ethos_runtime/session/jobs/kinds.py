"""The kinds of turn that a firing is made of. None can be steered, since nobody is to be lent the creator's rights."""

from collections.abc import Awaitable, Callable

from ...agent.history import runtime_note
from ...errors import EthosError
from ...eventlog.labels import mark_untrusted
from ...events import Notice
from ...script import RUN_CODE
from ...tools import ToolResult
from ...tools.held_calls import PENDING
from ..kinds.ask import answer
from ..kinds.call import DUPLICATE, make_call
from ..kinds.steps import receive, take_session, working
from ..turn.state import RunningTurn
from .api import in_a_firing
from .job import StoredJob

# It is awaited once the turn holds its session, and raises if the job must not run after all.
Gate = Callable[[], Awaitable[None]]
JobKind = Callable[[Gate, RunningTurn], Awaitable[None]]


class ScriptFailed(EthosError):
    """A job's script has failed."""

    cause = "script"
    public = "The script failed."


async def job_message(text: str, notice: str, job: StoredJob, gate: Gate, turn: RunningTurn) -> None:
    """Give the model a job's text, or the report of its script, to answer."""
    await take_session(turn)
    await gate()
    turn.open_log()
    turn.opens_with(origin="job")
    _bring_labels(turn, job)
    await turn.find_deps()
    received = await receive(turn, text, "job")
    async with working(turn, asks_model=True) as scope:
        await _announce(turn, notice)
        await answer(turn, scope, received)


async def job_script(script: str, notice: str, job: StoredJob, gate: Gate, turn: RunningTurn) -> None:
    """The turn's text is what the script printed, so its `turn_end` has all that another worker needs to go on."""
    await take_session(turn, output_if_repeated=DUPLICATE)
    await gate()
    turn.open_log()
    turn.opens_with(origin="job")
    _bring_labels(turn, job)
    async with working(turn) as scope:
        await _announce(turn, notice)
        result = await make_call(turn, scope, RUN_CODE, {"runtime": "python", "code": script})
        if result.is_error and result.code != PENDING:
            details = result.data or {}
            printed = "\n".join(details[part] for part in ("stdout", "stderr", "notes") if part in details)
            _post(turn, job, printed, result)
            raise ScriptFailed(f"The script failed ({result.code}): {result.error}")
        # Nobody watches a job, so silence must mean that it did all its work.
        if not result.is_error and (result.value.strip() or result.meta.get("fell_short")):
            _post(turn, job, result.text, result)


async def job_refusal(refusal: EthosError, gate: Gate, turn: RunningTurn) -> None:
    """Only put in the session's log why the job did not run."""
    await take_session(turn)
    await gate()
    turn.open_log()
    turn.opens_with(origin="job")
    raise refusal


def _post(turn: RunningTurn, job: StoredJob, printed: str, result: ToolResult) -> None:
    """To the user it is the agent that says this, so the model must know it. With `wake` it is told anyway."""
    turn.give(printed, result)
    if printed.strip() and not job.wake:
        output = mark_untrusted(turn.masker.mask(printed), f"the script of job {job.id}")
        turn.hold.add_message(turn.journal, runtime_note(f"A scheduled script sent the user this.\n{output}", turn.id))


def _bring_labels(turn: RunningTurn, job: StoredJob) -> None:
    for label, source in job.labels.items():
        turn.journal.labels.add(label, source)


async def _announce(turn: RunningTurn, notice: str) -> None:
    in_a_firing.set(True)
    turn.journal.emit(Notice, kind="schedule", message=notice)
    # This stores the turn's key, so whatever happens from here on cannot happen again.
    await turn.journal.commit()
