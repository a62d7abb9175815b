"""Ends the pauses that nobody has answered in time, so that the log says so when it happens."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from ...concurrency import stop
from ...errors import SessionBusy
from ...personality.loader import PersonalityRef
from ...store import RecordKind, StoreError
from ..binding import SessionBinding
from ..pauses.record import Pause, read_pauses
from ..pauses.report import end_expired
from ..turn.handle import Turn
from ..turn.services import Services
from ..turn.state import RunningTurn
from .child import run_child
from .steps import start_writing, take_session

_PATROL_SECONDS = 10
# A command that only reads the store is over by then.
_LEAST_SECONDS = 1
_AT_ONCE = 100


async def expire(turn: RunningTurn) -> None:
    """It stores nothing if another worker was first."""
    await take_session(turn)
    pauses = await read_pauses(turn.services.store, session=turn.binding.session, tenant=None)
    if any(pause.is_expired for pause in pauses):
        turn.opens_with(origin="runtime")
        turn.open_log()
        start_writing(turn)
        end_expired(turn, pauses, partial(turn.hold.add_message, turn.journal))


@asynccontextmanager
async def expiring_pauses(services: Services) -> AsyncIterator[None]:
    """While the block runs, end each pause of the store when its time comes."""
    # By session. One that is busy must not keep the others waiting.
    closing: dict[str, asyncio.Task[None]] = {}
    interval = timedelta(seconds=min(_PATROL_SECONDS, services.config.limits.pause_timeout_s))

    async def look() -> timedelta:
        """Gives the time until the next look."""
        now = datetime.now(UTC)
        soon = await services.store.records(RecordKind.PAUSE, due_by=now + interval, limit=_AT_ONCE + len(closing))
        for record in soon:
            if record.due and record.due > now:
                return record.due - now
            if record.session not in closing:
                closing[record.session] = task = asyncio.create_task(_close(services, Pause.of(record)))
                task.add_done_callback(partial(closing.pop, record.session))
        return timedelta(0) if len(soon) >= _AT_ONCE else interval

    async def patrol() -> None:
        wait = timedelta(0)
        while True:
            await asyncio.sleep(max(wait.total_seconds(), _LEAST_SECONDS))
            wait = interval
            with suppress(StoreError):  # the turns themselves report a store that is down
                wait = await look()

    patrolling = asyncio.create_task(patrol())
    try:
        yield
    finally:
        await stop([patrolling, *closing.values()])


async def _close(services: Services, pause: Pause) -> None:
    """The turn is its asker's, under the stored rights, so that it changes nothing of whose the session is."""
    rights = pause.rights
    binding = SessionBinding(
        session=pause.session,
        personality=PersonalityRef(id=rights.personality, folder=rights.personality_folder),
        workspace=Path(rights.workspace),
        tenant=rights.tenant,
        ceiling=rights.rules,
    )
    running = RunningTurn(services, binding, {"sender": rights.sender}, run_child)
    with suppress(SessionBusy):  # the next look tries again
        async with Turn(lambda: running.start(expire)) as turn:
            await turn.wait()
