"""All that a bot has yet to do in a chat, in order. It is in the store, so it outlives the worker that took it in.

An entry is one record of the chat's session, which is due from the time when it came. One that has been dealt with is
emptied and kept for a while, so that the same thing cannot be added again. The fields of these classes are stored as
JSON, so none can be renamed.
"""

import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec
from attrs import define, evolve, field, frozen

from ..store import RecordKind, Store, StoredRecord
from ..store.contract import all_records
from .ledger import Ledger
from .messages import ChatUser, KeptMessage
from .room import Room

# A message that comes again even later is known by the key of its turn.
_REMEMBERED_FOR = timedelta(hours=1)
# Another worker's clock may be ahead of ours.
_CLOCK_SLACK = timedelta(minutes=1)
_PAGE = 250


@frozen(kw_only=True)
class Decision:
    """A person's answer to the held `calls` of the paused `turn`. They gave it in the chat with the `address`."""

    turn: str
    calls: list[str]
    approved: bool
    by: ChatUser
    address: str
    asker: str | None
    # The key of the turn which carries it out.
    key: str
    # By call id, the arguments to run with in the place of the call's own, as JSON.
    args: dict[str, str] = field(factory=dict)


@frozen(kw_only=True)
class Command:
    """A command, such as /reply. `session` belongs to the chat that it is about."""

    name: str
    by: ChatUser
    session: str | None = None
    text: str = ""


@frozen(kw_only=True)
class OutsideTurn:
    """A turn of the chat's session that no message or button of the chat started, and that it must hear of."""

    turn: str
    # Whether it is to hear of a job's outcome. The same turn may also end a pause, and then has another entry for that.
    is_a_job: bool = False
    # Whether `Bot.resume` ran it. The files of another program's turn are that program's to keep.
    is_ours: bool = False

    @property
    def key(self) -> str:
        return f"{'job' if self.is_a_job else 'turn'}:{self.turn}"


Item = KeptMessage | Decision | Command | OutsideTurn
_KINDS: dict[str, type[Item]] = {"message": KeptMessage, "decision": Decision, "command": Command, "turn": OutsideTurn}


@define(kw_only=True)
class Progress:
    """How far the workers have come with an entry."""

    tries: int = 0
    # The keys of the entries that were joined to it.
    joined: list[str] = field(factory=list)
    # The messages that show its latest reply. Whoever carries the turn on edits them, and posts no second answer.
    posted: list[str] = field(factory=list)
    # How many replies came before that one, and how many messages all of them have taken.
    replies: int = 0
    reply_posts: int = 0
    # Its ledger's note of all else that was posted.
    made: dict[str, str] = field(factory=dict)


@define
class Entry:
    """One thing to do. Only whoever holds the chat's floor changes it."""

    store: Store
    record: StoredRecord
    item: Item
    progress: Progress
    # The turns that the bot has run for it. Their files are in the store only until it is finished.
    turns: list[str] = field(factory=list)

    @classmethod
    def of(cls, store: Store, record: StoredRecord) -> Self:
        item = msgspec.convert(record.data["item"], _KINDS[record.data["kind"]])
        return cls(store, record, item, msgspec.convert(record.data["progress"], Progress))

    @property
    def key(self) -> str:
        return self.record.key

    @property
    def came(self) -> float:
        """As a Unix time."""
        assert self.record.due
        return self.record.due.timestamp()

    @property
    def takes_a_turn(self) -> bool:
        """Whether the model is to answer it."""
        return isinstance(self.item, Decision) or (isinstance(self.item, KeptMessage) and self.item.addressed)

    def ledger(self) -> Ledger:
        """For the try that has just begun."""
        name, progress = f"{self.record.session} {self.key} {self.came}", self.progress
        return Ledger(name=name, made=progress.made, save=self.save, since=self.came, is_in_doubt=progress.tries > 1)

    async def save(self) -> bool:
        """False if it has been erased, or another worker has taken it over."""
        stored = await self.store.put_record(evolve(self.record, data=_data(self.item, self.progress)))
        self.record = stored or self.record
        return stored is not None

    async def finish(self) -> None:
        if isinstance(self.item, Decision):  # one that changed nothing can be made again
            await self.store.delete_record(self.record)
        else:
            await self.store.put_record(_emptied(self.record))
        for turn in self.turns:
            for record in await all_records(self.store, RecordKind.SENT_FILE, session=self.record.session, turn=turn):
                await self.store.delete_record(record)


async def add(room: Room, key: str, item: Item, *, came: float | None = None) -> bool:
    """False if the chat has, or lately had, an entry with that key."""
    person = item.sender if isinstance(item, KeptMessage) else None if isinstance(item, OutsideTurn) else item.by
    due = datetime.fromtimestamp(came or time.time(), UTC)
    record = evolve(_blank(room, key), sender=person.id if person else None, due=due, data=_data(item, Progress()))
    return await room.store.put_record(record) is not None


async def add_begun(room: Room, turn: OutsideTurn) -> Entry:
    """For a new turn that whoever holds the chat's floor shows at once. The entry is there in case they cannot."""
    record = evolve(_blank(room, turn.key), due=datetime.now(UTC))
    await (entry := Entry(room.store, record, turn, Progress(tries=1))).save()
    return entry


async def mark_done(room: Room, key: str) -> bool:
    """For what is dealt with at once, and needs no entry. True for only one of the workers that were given it."""
    return await room.store.put_record(_emptied(_blank(room, key))) is not None


async def is_known(room: Room, key: str) -> bool:
    return await room.record(RecordKind.CHAT_INBOX, key) is not None


async def dismiss(room: Room, key: str) -> None:
    """Finish the entry with that key, whether or not it has been added yet."""
    while not await mark_done(room, key):
        record = await room.record(RecordKind.CHAT_INBOX, key)
        if record and (not record.data or await room.store.put_record(_emptied(record))):
            return


async def entries(room: Room) -> list[Entry]:
    """The open entries in the room's lane, oldest first. Of very many, it gives only the first."""
    found: list[Entry] = []
    async for record in _due(room.store, _CLOCK_SLACK, session=room.session.id):
        if record.data and _lane_of(record) == room.lane:
            found.append(Entry.of(room.store, record))
        if len(found) == _PAGE:
            break
    return found


async def sweep(store: Store, prefix: str, tenant: str | None) -> set[tuple[str, str | None]]:
    """Delete the emptied entries that have been kept for long enough. Gives each open one's session and lane."""
    lines = set()
    async for record in _due(store, timedelta(0), tenant=tenant):
        if record.tenant == tenant and record.session.startswith(prefix):
            if record.data:
                lines.add((record.session, _lane_of(record)))
            else:
                await store.delete_record(record)
    return lines


async def _due(store: Store, within: timedelta, **filters: Any) -> AsyncIterator[StoredRecord]:
    due_by, after = datetime.now(UTC) + within, None
    while True:
        page = await store.records(RecordKind.CHAT_INBOX, due_by=due_by, after=after, limit=_PAGE, **filters)
        for record in page:
            yield record
        if len(page) < _PAGE:
            return
        after = page[-1]


def _lane_of(record: StoredRecord) -> str | None:
    return record.data["item"]["session"] if record.data["kind"] == "command" else None


def _blank(room: Room, key: str) -> StoredRecord:
    return StoredRecord(session=room.session.id, kind=RecordKind.CHAT_INBOX, key=key, tenant=room.tenant)


def _emptied(record: StoredRecord) -> StoredRecord:
    return evolve(record, sender=None, data={}, due=datetime.now(UTC) + _REMEMBERED_FOR)


def _data(item: Item, progress: Progress) -> dict[str, Any]:
    kind = next(name for name, cls in _KINDS.items() if isinstance(item, cls))
    return {"kind": kind, "item": msgspec.to_builtins(item), "progress": msgspec.to_builtins(progress)}
