"""Ends, in the log, a turn whose process died or could not write. Nothing is run again."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from attrs import evolve

from ...agent.model_view import reply_message
from ...concurrency import stop
from ...events import Answer, ApprovalRequest, ApprovalResult, Event, Question, ToolEnd, ToolStart, TurnEnd, TurnStart
from ...store import Batch, Lease, Store, StoreError
from ...tools.dispatch.dispatcher import INTERRUPTED, NEVER_RAN
from ..kept_changes import erase_for_others

_CUT_OFF = "The turn was cut off: its process died, or could no longer write to the session."
_WAIT_SECONDS = 3
_PATROL_SECONDS = 10
log = logging.getLogger("ethos_runtime")


@asynccontextmanager
async def closing_abandoned_turns(store: Store) -> AsyncIterator[None]:
    """At once, and then now and again: a dead holder's lease may not have run out yet, and a peer may die later."""

    async def patrol() -> None:
        while True:
            await asyncio.sleep(_PATROL_SECONDS)
            with suppress(StoreError):  # the turns themselves report a store that is down
                await close_abandoned_turns(store)
                await erase_for_others(store)

    await close_abandoned_turns(store)
    await erase_for_others(store)
    task = asyncio.create_task(patrol())
    try:
        yield
    finally:
        await stop([task])


async def close_abandoned_turns(store: Store) -> None:
    for session, tenant in (await store.abandoned()).items():
        try:
            with suppress(TimeoutError):  # whoever was faster closes it
                async with asyncio.timeout(_WAIT_SECONDS):
                    lease = await store.acquire(session, tenant=tenant)
                try:
                    await close_open_turn(store, lease)
                finally:
                    await store.release(lease)
        except StoreError as error:
            log.warning("The cut-off turn of %r stays open until its next turn: %s", session, error)


async def close_open_turn(store: Store, lease: Lease) -> Lease:
    """Give every start of the session's last turn an end. Returns the lease with the session's new `last_seq`."""
    last = await store.events(session=lease.session, after_seq=lease.last_seq - 1, limit=1) if lease.last_seq else []
    if not last or isinstance(last[0], TurnEnd):
        return lease
    header: dict[str, Any] = {"session": lease.session, "turn": last[0].turn, "tenant": last[0].tenant}
    owed: dict[tuple[type[Event], str], Event] = {}
    # By call id, the tool that an approval was asked for. A child turn asks here too, and its ids are its own.
    asked: dict[str, str] = {}
    seen, has_model = 0, False
    while page := await store.events(session=lease.session, turn=last[0].turn, after_seq=seen):
        for event in page:
            if isinstance(event, ApprovalRequest):
                asked[event.call_id] = event.tool
            has_model |= isinstance(event, TurnStart) and event.model is not None
            if end := _end_of(event, header):
                owed[type(end), end.call_id] = end
            elif isinstance(event, ToolEnd | ApprovalResult | Answer):
                owed.pop((type(event), event.call_id), None)
        seen = page[-1].seq or lease.last_seq
    # A call that was still waiting for its approval never ran, and both the log and the model are told so.
    replies = []
    for kind, call_id in list(owed):
        call = owed.get((ToolEnd, call_id))
        if kind is ApprovalResult and isinstance(call, ToolEnd) and call.tool == asked[call_id]:
            owed[ToolEnd, call_id] = evolve(call, result=NEVER_RAN.text, result_chars=len(NEVER_RAN.text))
            if has_model and call.parent_id is None:
                replies.append(reply_message(call_id, NEVER_RAN, call.turn))
    ends = [*reversed(owed.values()), TurnEnd(status="failed", text="", cause="cut_off", reason=_CUT_OFF, **header)]
    now = ends[-1].time
    numbered = [evolve(end, seq=seq, time=now) for seq, end in enumerate(ends, lease.last_seq + 1)]
    await store.append(lease, Batch(events=numbered, messages=replies))
    return evolve(lease, last_seq=lease.last_seq + len(ends), message_count=lease.message_count + len(replies))


def _end_of(start: Event, header: dict[str, Any]) -> ToolEnd | ApprovalResult | Answer | None:
    if isinstance(start, ToolStart):
        return ToolEnd(
            call_id=start.call_id,
            parent_id=start.parent_id,
            tool=start.tool,
            audience=start.audience,
            ok=False,
            code=INTERRUPTED.code,
            duration_ms=0,
            result=INTERRUPTED.text,
            result_chars=len(INTERRUPTED.text),
            **header,
        )
    if isinstance(start, ApprovalRequest):
        return ApprovalResult(call_id=start.call_id, approved=False, cause="interrupted", **header)
    if isinstance(start, Question):
        return Answer(call_id=start.call_id, text=None, cause="interrupted", **header)
    return None
