"""The `cron` tool: reminders and other jobs that the model schedules for the person who is asking."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from msgspec import Meta

from ethos_runtime import ConfigError, Job, Runtime, ToolContext, ToolError, tool
from ethos_runtime.store import StoreError
from ethos_runtime.tools import effect_of

_SHOWN_CHARS = 300
# Enough of a new job's times for the model to see that `*/45` does not mean every 45 minutes.
_SHOWN_TIMES = 4
_NO_SCHEDULER = (
    "It will not fire here, since this process runs no scheduler for it. "
    "It fires only while `ethos serve` or another scheduler runs on the same store."
)
log = logging.getLogger("ethos_runtime")


class Cron:
    def __init__(self, open_runtime: Callable[[], Runtime | None]) -> None:
        self._open_runtime = open_runtime

    # It hands work to later turns, so like the rest of this set it is closed to scripts.
    @tool(toolset="delegation", effect=effect_of("delegation", harmless=lambda args: args["action"] == "list"))
    async def cron(
        self,
        ctx: ToolContext[Any],
        action: Literal["create", "list", "cancel"],
        text: str = "",
        script: str = "",
        wake: bool = False,
        at: str = "",
        in_minutes: Annotated[float, Meta(ge=0, le=10_000_000)] = 0,
        cron: str = "",
        timezone: str = "",
        id: str = "",
    ) -> str:
        """Schedule a reminder or job in this session, or list or cancel one. `list` also tells the time.

        To create, give text or script, and one of at, in_minutes and cron.

        Args:
            text: What you are told then, such as "Remind the user to call Ada."
            script: Python, run with no model. The user gets what it prints.
            wake: You get that, or its failure, instead.
            at: Local, as 2027-01-31T09:00.
            cron: Five fields, to repeat.
            timezone: IANA, if the user's is not the default.
        """
        if (runtime := self._open_runtime()) is None:
            raise ToolError("not_available", "Jobs need a session store. Call the tool through a Runtime.")
        try:
            zone = runtime.config.schedules.zone(timezone or None)
            clock = f"It is now {_readable(datetime.now(zone))}."
            if action == "list":
                return "\n".join([clock, *await _listing(runtime, ctx)])
            if action == "cancel":
                return await _cancel(runtime, ctx, id)
            if sum(map(bool, (at, in_minutes, cron))) != 1:
                raise ToolError("invalid_input", f"Give exactly one of at, in_minutes and cron. {clock}")
            job = await runtime.session(ctx.session, tenant=ctx.tenant).schedule(
                text or None,
                script=script or None,
                wake=wake,
                at=_time(at, in_minutes),
                cron=cron or None,
                timezone=str(zone),
                ctx=ctx,
            )
        except ConfigError as error:
            raise ToolError("invalid_input", str(error)) from None
        except StoreError as error:
            log.warning("The cron tool could not use the store: %s", error)
            raise ToolError("not_available", error.public or str(error)) from None
        created = f"Created the job {job.id}, {_when(runtime, job, _SHOWN_TIMES)}. {clock}"
        if runtime.will_fire(job):
            return created
        ctx.progress(f"The job {job.id} is stored. {_NO_SCHEDULER}")
        return f"{created}\n{_NO_SCHEDULER} Tell the user so."


async def _own_jobs(runtime: Runtime, ctx: ToolContext[Any]) -> list[Job]:
    return [job for job in await runtime.schedules(session=ctx.session) if job.sender == ctx.sender]


async def _listing(runtime: Runtime, ctx: ToolContext[Any]) -> list[str]:
    jobs = await _own_jobs(runtime, ctx)
    lines = []
    for job in jobs:
        kind = "text" if job.script is None else "waking script" if job.wake else "script"
        content = job.text or job.script or ""
        shown = repr(content[:_SHOWN_CHARS]) + (" (cut)" if len(content) > _SHOWN_CHARS else "")
        lines.append(f"{job.id}: {job.state}, {_when(runtime, job)}, {kind} {shown}")
        if job.last:
            lines.append(f"  last time: {job.last.status}. {job.last.reason or ''}".rstrip())
    if not all(map(runtime.will_fire, jobs)):
        lines.append("This process runs no scheduler for them, so they fire only while one runs on the same store.")
    return lines or ["The user has no jobs in this session."]


async def _cancel(runtime: Runtime, ctx: ToolContext[Any], id: str) -> str:
    is_theirs = any(job.id == id for job in await _own_jobs(runtime, ctx))
    if not (is_theirs and await runtime.cancel_schedule(id, session=ctx.session)):
        raise ToolError("not_found", f"The user has no job {id!r:.80} in this session. List them for their ids.")
    return f"Cancelled the job {id}."


def _time(at: str, in_minutes: float) -> datetime | None:
    if not at:
        return datetime.now(UTC) + timedelta(minutes=in_minutes) if in_minutes else None
    try:
        if ":" in at:  # a date alone would be read as its midnight
            return datetime.fromisoformat(at.strip())
    except ValueError:
        pass
    raise ToolError("invalid_input", f"{at!r:.80} is not a date with a time. Write it as 2027-01-31T09:00.")


def _when(runtime: Runtime, job: Job, times: int = 1) -> str:
    if job.due is None:
        return "not due again"
    zone = runtime.config.schedules.zone(job.timezone)
    first, *later = (time.astimezone(zone) for time in job.upcoming(times))
    due = f"due {_readable(first)}" + "".join(f", {time:%A %Y-%m-%d %H:%M}" for time in later)
    return f'{due} and then by "{job.cron}"' if job.cron else due


def _readable(time: datetime) -> str:
    return f"{time:%A %Y-%m-%d %H:%M} ({time.tzinfo})"
