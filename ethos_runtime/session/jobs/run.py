"""Fires one due time of a job that this worker has claimed, and stores what came of it.

Each of a firing's turns has a key made of the job's id and the due time. So a worker that takes over from a dead one
simply starts the firing again: a turn that never began runs, and one that did gives its stored end, which says so if
it was cut off.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

from attrs import define, evolve, field

from ...errors import EthosError, SessionBusy, describe
from ...eventlog.labels import mark_untrusted
from ...events import TurnEnd
from ...personality.model import Personality
from ...tools.middleware import Filtered
from ...tools.turn_result import TurnResult
from ..binding import SessionBinding
from ..kinds.child import run_child
from ..options import TurnOptions
from ..rights import Rights, RightsRefused
from ..sent_files import keep_sent_files
from ..turn.handle import Turn
from ..turn.queue import Place
from ..turn.services import Services
from ..turn.state import RunningTurn
from .claim import Claim
from .job import Firing, Job, LastFiring, StoredJob, firing_of, job_in
from .kinds import JobKind, job_message, job_refusal, job_script
from .slots import Slot
from .times import next_time, now

RETRY_BLOCKED = timedelta(minutes=1)
# In the metadata of a script's turn, for a reader of the log, if its job has `wake`.
WAKES = "wakes_the_model"
_KEEP_ENDED = timedelta(days=7)
_SHARE_OF_THE_DELAY = 0.02
_WENT_WELL = ("completed", "paused")
_ANSWER_GOES_TO_THE_USER = "Nobody has just written to you, and your answer is shown to the user."
_BLOCKED = "It cannot run under the rights that it was given, and will be tried again."
log = logging.getLogger("ethos_runtime")


def is_worth_waking_for(script: TurnResult | TurnEnd) -> bool:
    """Whether a script that ended so has a report for the model, which then tells the user."""
    if script.status == "completed":
        return bool(script.text)
    return script.status in ("failed", "halted") and script.cause != "cut_off"


class _NotBegun(EthosError):
    """The turn did not get its session, or the job is no longer this worker's. Nothing of it was stored."""


@define(kw_only=True)
class FiringContext:
    """What a scheduler gives all its firings."""

    services: Services
    # The binding of a session on which nothing else was asked for.
    bind: Callable[[str], SessionBinding]
    personalities: Mapping[str, Personality]
    options: Callable[[Job], Awaitable[TurnOptions]]
    # The turns that run or wait. No more are begun once `stopped` is set.
    turns: set[Place] = field(factory=set)
    stopped: bool = False
    keeps_files: bool = False

    def lacking_guards(self, job: Job) -> list[str]:
        known = self.services.guard_names.all.union(self.services.config.schedules.retired_guards)
        return [name for name in job.guards if name not in known]


class JobRun:
    """Fires one claimed job once, and records what came of it."""

    def __init__(self, context: FiringContext, claim: Claim, slot: Slot) -> None:
        self._context, self._claim, self._slot = context, claim, slot
        self._job = job = claim.job
        assert job.due and job.claimed
        self._due = job.due
        # The times up to this one are covered by this firing.
        self._covers = max(job.due, job.claimed)
        self._ran_here = False

    async def fire(self) -> Firing | None:
        """What came of it, unless there is nothing new to tell."""
        if self._job.silenced and await self._is_taken_over():
            await self._wait_for_hand_back(self._job)
            return None
        try:
            async with self._claim.renewed():
                try:
                    binding, options = await self._prepare()
                except Exception as error:
                    return await self._block(self._context.services.masker.mask(describe(error)))
                result = await self._run(binding, options)
        except _NotBegun as error:
            log.debug("The job %s waits: %s", self._job.id, error)
            pause = timedelta(seconds=self._context.services.config.schedules.poll_s)
            await self._claim.give_back(self._job, look_again=now() + pause)
            return None
        return await self._finish(result)

    async def _is_taken_over(self) -> bool:
        return bool((await self._context.services.store.state(self._claim.record.session)).get("taken_over_by"))

    async def _wait_for_hand_back(self, job: StoredJob) -> bool:
        """A take-over may never end, so the job is looked at less often as it gets later."""
        poll = timedelta(seconds=self._context.services.config.schedules.poll_s)
        pause = max(poll, min((now() - self._due) * _SHARE_OF_THE_DELAY, RETRY_BLOCKED))
        return await self._claim.give_back(evolve(job, claimed=None), look_again=now() + pause)

    async def _prepare(self) -> tuple[SessionBinding, TurnOptions]:
        context, record = self._context, self._claim.record
        if lacking := context.lacking_guards(job_in(record)):
            raise RightsRefused(
                f"It was made under guards that this runtime lacks: {', '.join(lacking)}. Run a scheduler in the "
                "program that has them, or if they are gone for good, list them as retired_guards under [schedules]."
            )
        rights = Rights.from_json(self._job.rights)
        binding = context.bind(record.session)
        binding = evolve(binding, personality=context.personalities.get(rights.personality, binding.personality))
        binding = evolve(await rights.restore(context.services, binding), timezone=self._job.timezone)
        options = await context.options(job_in(record))
        # A job's turn takes no steers at all, but the turn that resumes its pause goes by `steerable_by`.
        return binding, options | {"sender": rights.sender, "steerable_by": "sender"}

    async def _run(self, binding: SessionBinding, options: TurnOptions) -> TurnResult:
        job = self._job
        due = self._due.astimezone(self._context.services.config.schedules.zone(job.timezone))
        about = f"The scheduled job {job.id}, which was due on {due:%A %Y-%m-%d at %H:%M} ({job.timezone})"
        key = f"job:{job.id}:{self._due.isoformat()}"

        async def ask(message: str, why: str) -> TurnResult:
            instructions = "\n\n".join(filter(None, [options.get("instructions"), f"{why} {_ANSWER_GOES_TO_THE_USER}"]))
            # Only the model is asked anew after a take-over. The script keeps its key, and so its result.
            given = options | {"key": f"{key}:{job.silenced}" if job.silenced else key, "instructions": instructions}
            return await self._turn(partial(job_message, message, f"{about}, fired.", job), binding, given)

        if job.script is None:
            text = Filtered(job.text) if job.filtered else job.text or ""
            return await ask(text, f"{about}, sent the latest message. Do now what it says.")
        given = options | {"key": f"{key}:script"}
        if job.wake:
            given["metadata"] = {**(options.get("metadata") or {}), WAKES: True}
        ran = await self._turn(partial(job_script, job.script, f"{about}, ran its script.", job), binding, given)
        if not (job.wake and is_worth_waking_for(ran)):
            return ran
        failed = ran.status != "completed"
        report = mark_untrusted("\n".join(filter(None, [ran.detail, ran.text])), f"the script of job {job.id}")
        message = f"{about}, ran its script, which {'failed' if failed else 'printed this'}.\n{report}"
        woken = await ask(message, "A scheduled script woke you. Tell the user what matters in its report.")
        return evolve(woken, attachments=(*ran.attachments, *woken.attachments))

    async def _turn(self, kind: JobKind, binding: SessionBinding, options: TurnOptions) -> TurnResult:
        """Raises _NotBegun."""
        context, admitted = self._context, False

        async def gate() -> None:
            nonlocal admitted
            await self._slot.take()
            if not await self._claim.is_held():
                raise _NotBegun("It was cancelled, or another worker has it.")
            admitted = self._ran_here = True
            self._covers = max(self._covers, now())

        if context.stopped:
            raise _NotBegun("The scheduler is stopping.")
        running = RunningTurn(context.services, binding, options, run_child)
        try:
            async with Turn(lambda: running.start(partial(kind, gate))) as turn:
                context.turns.add(place := running.hold.place)
                place.task.add_done_callback(lambda _: context.turns.discard(place))
                self._slot.lend_if_kept_waiting()
                if context.keeps_files:
                    await keep_sent_files(turn)
                result = await turn.wait()
        except SessionBusy as error:
            raise _NotBegun(str(error)) from None
        if not admitted and result.turn == running.id:  # an earlier turn's result has that turn's id
            raise _NotBegun(result.detail)
        return result

    async def _finish(self, result: TurnResult) -> Firing | None:
        job, claim = self._job, self._claim
        status = "cut_off" if result.cause == "cut_off" else result.status
        outcome = LastFiring(due=self._due, status=status, reason=result.reason, detail=result.detail, turn=result.turn)
        zone = self._context.services.config.schedules.zone(job.timezone)
        due = next_time(job.cron, zone, after=self._covers) if job.cron else None
        if result.cause == "taken_over":
            stored = await self._wait_for_hand_back(evolve(job, last=outcome, silenced=job.silenced + 1))
        elif due is None and status in _WENT_WELL:
            stored = await claim.delete_job()
        else:
            job = evolve(job, due=due, claimed=None, last=outcome, silenced=0)
            stored = await claim.give_back(job, look_again=due or now() + _KEEP_ENDED)
        # If another worker has taken the job over, that one tells of it. One that was cancelled meanwhile has run.
        if stored or (claim.job_is_gone and self._ran_here):
            return evolve(firing_of(claim.record, outcome), text=result.text, result=result)
        return None

    async def _block(self, reason: str) -> Firing | None:
        """The due time stays, for a later try or a worker that has what this one lacks. The cause is told once."""
        job, claim = self._job, self._claim
        outcome = LastFiring(due=self._due, status="blocked", reason=_BLOCKED, detail=reason)
        is_news = job.last != outcome
        if is_news:
            binding = evolve(self._context.bind(claim.record.session), tenant=claim.record.tenant)
            refusal = RightsRefused(f"The scheduled job {job.id} is blocked, and will be tried again. {reason}")
            with suppress(_NotBegun):
                await self._turn(partial(job_refusal, refusal), binding, {"sender": claim.record.sender})
        stored = await claim.give_back(evolve(job, last=outcome), look_again=now() + RETRY_BLOCKED)
        return firing_of(claim.record, outcome) if stored and is_news else None
