"""ethos schedules"""

import click

from ..errors import EthosError
from ..runtime import Runtime
from ..session.jobs.job import Job
from ..text import clip
from .options import ListsByDefault, with_runtime
from .output import note, say, say_json

_SHOWN_CHARS = 100


@click.group(cls=ListsByDefault)
def command() -> None:
    """List and cancel scheduled jobs. With no command, list them. They fire while `ethos serve` runs."""


@command.command("list")
@click.option("-s", "--session", metavar="ID", help="Only this session's.")
@click.option("--tenant", help="Only this tenant's.")
@with_runtime("config json")
async def list_(runtime: Runtime, session: str | None, tenant: str | None, as_json: bool) -> None:
    """List jobs, soonest first. --json gives their whole texts and scripts."""
    jobs = await runtime.schedules(session=session, tenant=tenant)
    if as_json:
        say_json([job.to_json() for job in jobs])
        return
    if not jobs:
        note("There are no scheduled jobs.")
    for job in jobs:
        say("\n    ".join(" ".join(line.splitlines()) for line in _lines(runtime, job)))


@command.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("-s", "--session", metavar="ID", help="The job's session, if several have that id.")
@with_runtime("config")
async def cancel(runtime: Runtime, ids: tuple[str, ...], session: str | None) -> None:
    """Cancel each job. A firing that has begun runs to its end."""
    missing = []
    for id in dict.fromkeys(ids):
        if await runtime.cancel_schedule(id, session=session):
            note(f"Cancelled {id}.")
        else:
            missing.append(id)
    if missing:
        raise EthosError(f"There is no job {' or '.join(map(repr, missing))}. See `ethos schedules`.")


def _lines(runtime: Runtime, job: Job) -> list[str]:
    zone = runtime.config.schedules.zone(job.timezone)
    due = f"due {job.due.astimezone(zone):%Y-%m-%d %H:%M} {zone}" if job.due else "not due again"
    facts = [f"{name} {value}" for name in ("cron", "session", "tenant", "sender") if (value := getattr(job, name))]
    kind = "text" if job.script is None else "script (wakes the model)" if job.wake else "script"
    lines = ["  ".join([job.id, job.state, due, *facts]), f"{kind}: {clip(job.text or job.script or '', _SHOWN_CHARS)}"]
    if last := job.last:
        lines.append(f"last, {last.due.astimezone(zone):%Y-%m-%d %H:%M}: {last.status}. {last.detail or ''}".rstrip())
    return lines
