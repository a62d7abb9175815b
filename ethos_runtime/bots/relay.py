"""Finds, in the store's log, the turns that others ran in a bot's chats, and the inboxes that no worker is at.

A job's turn, an answer to a pause, an expiry or a person's reply may come from any process. One of the bot's workers
follows the log, from where the last one stopped, and puts each such turn in its chat's inbox.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

from attrs import evolve

from ..concurrency import first_of
from ..errors import INTERRUPTED_BY, describe
from ..eventlog.reader import read_events
from ..events import Event, HandBack, MessageEvent, Notice, PendingEnd, TakeOver, TurnEnd, TurnStart
from ..session.jobs.run import WAKES, is_worth_waking_for
from ..store import Batch, Lease, StoreError
from ..store.erasure import ERASED
from . import inbox
from .chats import Chats
from .inbox import Entry, OutsideTurn
from .replies import TurnView, is_about_a_pause, send_kept_files
from .requests import show_pending
from .room import Room
from .takeovers import name_of, tell_approvers
from .traffic import Postponed, Traffic, uninterrupted

log = logging.getLogger("ethos_runtime")

_TYPES = ("turn_start", "pending_end", "message", "take_over", "hand_back")
_PATROL_SECONDS = 5


class Relay:
    """`wake` is called for each chat that has something in its inbox."""

    def __init__(self, chats: Chats, wake: Callable[[Room], None]) -> None:
        self._chats, self._store, self._wake = chats, chats.runtime.store, wake
        self._cursor: str | None = None

    async def run(self, head: str | None) -> None:
        """Until cancelled. A bot's very first run leaves out what is in the log up to `head`."""
        while True:
            try:
                lease = await self._store.acquire(f"\x1fbot:{self._chats.prefix}")
                try:
                    self._cursor = lease.state.get("cursor", head)
                    await self._lead(lease)
                finally:
                    with suppress(StoreError):  # the lease then runs out by itself
                        await uninterrupted(self._store.release(lease))
            except Exception as error:
                log.warning("The bot cannot follow its store, and keeps trying: %s", describe(error))
                await asyncio.sleep(_PATROL_SECONDS)

    async def _lead(self, lease: Lease) -> None:
        chats, saved = self._chats, lease.state
        while True:
            start, head = self._cursor, await self._store.head()
            await self._read(follow=False)
            if self._cursor == start:  # nothing up to here matches, so it need not be searched again
                self._cursor = head
            if saved != {"cursor": self._cursor}:
                await self._store.append(lease, Batch(state=(saved := {"cursor": self._cursor})))
            # Only now, since an emptied entry is what keeps a turn from being relayed a second time.
            for session, lane in await inbox.sweep(self._store, chats.prefix, chats.tenant):
                if room := chats.any_room_of(session):
                    self._wake(evolve(room, lane=lane))
            await first_of(self._read(follow=True), asyncio.sleep(_PATROL_SECONDS))

    async def _read(self, *, follow: bool) -> None:
        chats = self._chats
        events = read_events(self._store, after=self._cursor, tenant=chats.tenant, types=_TYPES, follow=follow)
        async with aclosing(events):
            async for event in events:
                is_a_job = isinstance(event, TurnStart) and event.origin == "job"
                is_news = is_about_a_pause(event) or _is_a_persons(event) or isinstance(event, TakeOver | HandBack)
                if (is_a_job or is_news) and event.tenant == chats.tenant and (room := chats.room_of(event.session)):
                    turn = OutsideTurn(turn=event.turn, is_a_job=is_a_job)
                    if await inbox.add(room, turn.key, turn):
                        self._wake(room)
                self._cursor = event.cursor


async def show_outside_turn(chats: Chats, traffic: Traffic, room: Room, entry: Entry, turn: OutsideTurn) -> None:
    """For whoever holds the chat's floor. It waits for the turn's end."""
    if start := await room.start_of(turn.turn):
        await (_show_job(chats, room, entry, start) if turn.is_a_job else _show(chats, traffic, room, entry, start))


async def _show_job(chats: Chats, room: Room, entry: Entry, start: TurnStart) -> None:
    """A quiet script shows nothing."""
    turn = start.turn
    ends = read_events(room.store, session=room.session.id, turn=turn, types=("turn_end",), follow=True)
    async with aclosing(ends):
        end = await anext(ends)
    assert isinstance(end, TurnEnd)
    if end.text == ERASED:
        return
    is_for_the_model = start.metadata.get(WAKES) and is_worth_waking_for(end)

    async def conclude() -> None:
        if not is_for_the_model:
            await room.say(end.text)
        await send_kept_files(room, turn)
        if end.status == "paused":
            held = await chats.runtime.pending(session=room.session.id, tenant=room.tenant)
            is_retry = entry.progress.tries > 1
            await show_pending(chats, room, [call for call in held if call.turn == turn], is_retry=is_retry)
        elif end.status != "completed" and not is_for_the_model:
            await room.say(f"A scheduled job did not finish. {end.reason}")
        await entry.finish()

    await uninterrupted(conclude())


async def _show(chats: Chats, traffic: Traffic, room: Room, entry: Entry, start: TurnStart) -> None:
    turn = start.turn
    view, seen = TurnView(chats, traffic, room, entry), list[Event]()

    async def for_the_chat() -> AsyncIterator[Event]:
        events = read_events(room.store, session=room.session.id, turn=turn, audience="user", follow=True)
        shown_already = entry.progress.replies
        async with aclosing(events):
            async for event in events:
                seen.append(event)
                if isinstance(event, TurnEnd):
                    return
                if isinstance(event, MessageEvent) and shown_already:
                    shown_already -= 1
                elif isinstance(event, MessageEvent) and _is_a_persons(event):
                    yield evolve(event, text=f"{room.service.literal(name_of(event))}: {event.text}")
                elif isinstance(event, PendingEnd) or (start.resumes and isinstance(event, MessageEvent | Notice)):
                    yield event

    async def conclude() -> None:
        if start.resumes and isinstance(end := seen[-1], TurnEnd):
            await send_kept_files(room, turn)
            held = await chats.runtime.pending(session=room.session.id, tenant=room.tenant)
            await show_pending(chats, room, [call for call in held if call.turn in (turn, start.resumes)])
            # One that ended no call has changed nothing for the chat, and whoever resumed it has its reason.
            if view.outcomes.ended and end.reason and end.status != "paused" and end.cause not in INTERRUPTED_BY:
                await room.say(end.reason)
        for event in seen:
            if _is_a_persons(event) or isinstance(event, TakeOver | HandBack):
                await tell_approvers(chats, room, event, failed=not is_shown)
        await entry.finish()

    is_shown = False
    try:
        await view.show(for_the_chat())
        is_shown = not view.is_reply_unsent
    except StoreError:
        raise
    except Exception as error:
        room.log_failure("show a turn", error)
    if start.resumes and not is_shown:  # of a person's reply that did not arrive, that person is told instead
        raise Postponed
    await uninterrupted(conclude())


def _is_a_persons(event: Event) -> bool:
    return isinstance(event, MessageEvent) and bool(event.sender or event.sender_name)
