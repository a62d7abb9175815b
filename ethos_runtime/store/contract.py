"""What a session store does. It is shaped for many processes that share one store."""

from collections.abc import AsyncIterable, AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol

from attrs import field, frozen

from ..errors import EthosError
from ..events import Event
from ..providers import Message
from .records import StoredRecord


class StoreError(EthosError):
    """The store cannot be opened, read or written."""


class StoreFull(StoreError):
    """The disk has no room for the write."""


class LeaseLost(StoreError):
    """Someone else holds the session now, so this holder may not write."""


@frozen(kw_only=True)
class Lease:
    """The right to write one session, and where that session stood when the right was given.

    `token` is a fencing token. It rises by exactly one at each acquire and at each erasure, so a holder
    whose previous token was one lower knows that nothing changed in between.
    """

    session: str
    token: int
    last_seq: int = 0
    message_count: int = 0
    state: Mapping[str, Any] = field(factory=dict)


@frozen(kw_only=True)
class Batch:
    """One atomic write. `state` replaces the session's JSON state; `keys` maps message keys to turn ids.

    Only a store with `KeepsRecords` may be given records, which must be the session's own and get its tenant.
    `deleted_records` are pairs of kind and key. They go first, and then `records` are put, whatever their versions.
    """

    messages: Sequence[Message] = ()
    events: Sequence[Event] = ()
    state: Mapping[str, Any] | None = None
    keys: Mapping[str, str] = field(factory=dict)
    records: Sequence[StoredRecord] = ()
    deleted_records: Sequence[tuple[str, str]] = ()


@frozen(kw_only=True)
class Signal:
    """Something for the running turn: a `cancel`, a `steer` or an `answer`. The payload is JSON."""

    kind: str
    payload: Mapping[str, Any] = field(factory=dict)


@frozen(kw_only=True)
class SessionInfo:
    """One row of a list of sessions. A child turn's session names the one that it works for as its `parent`."""

    id: str
    tenant: str | None
    parent: str | None
    created: datetime
    updated: datetime
    message_count: int


@frozen(kw_only=True)
class NoteKey:
    """A note with no `sender` is shared by everyone who talks to that personality in that tenant."""

    personality: str
    tenant: str | None = None
    sender: str | None = None


@frozen(kw_only=True)
class SearchHit:
    """A stored message that a search has found, and where it was said."""

    session: str
    turn: str | None
    role: str
    text: str


@frozen(kw_only=True)
class NotePiece:
    """A stretch of a note, and the session that it came from. A note is its pieces, joined."""

    key: NoteKey
    text: str
    session: str | None = None


@frozen(kw_only=True)
class SessionRecord:
    """A session in a dump. One that is deleted has no `created`.

    `pruned` is how many events its log has lost from the start. `noted` is when it first wrote to a shared note,
    which matters only to request records, and is given only after a `DumpHeader`.
    """

    id: str
    tenant: str | None = None
    parent: str | None = None
    created: datetime | None = None
    updated: datetime | None = None
    state: Mapping[str, Any] = field(factory=dict)
    keys: Mapping[str, str] = field(factory=dict)
    pruned: int = 0
    noted: datetime | None = None


@frozen(kw_only=True)
class MessageRecord:
    """One message of a session, as an export holds it."""

    session: str
    message: Message


@frozen(kw_only=True)
class DumpHeader:
    """Opens the dump of a store that has records or was pruned, and no other. No cursor up to `floor` is reused."""

    floor: int = 0


Record = SessionRecord | MessageRecord | Event | NotePiece | StoredRecord | DumpHeader


class Store(Protocol):
    """Whatever goes wrong is a StoreError. `ethos_runtime.testing.store_contract` tests all that is promised here.

    A name that is not printable, such as "\\x1fsink:nats", is no session: it has leases and state but no events.
    """

    async def open(self) -> None: ...

    async def aclose(self) -> None: ...

    async def acquire(self, session: str, *, tenant: str | None = None, parent: str | None = None) -> Lease:
        """Wait until nobody else holds the session. The store keeps the lease alive until it is released.

        The first acquire fixes `tenant` and `parent`; a later one with another tenant raises StoreError.
        A holder that dies or freezes loses the session within seconds. A cancelled acquire holds nothing.
        """

    async def release(self, lease: Lease) -> None:
        """Give the session up and drop its unread signals. Releasing a lost lease does nothing."""

    async def append(self, lease: Lease, batch: Batch) -> None:
        """Commit all of the batch or none of it. Raises LeaseLost."""

    async def messages(self, session: str, start: int = 0, *, page_bytes: int | None = None) -> list[Message]:
        """The transcript, from the message with that index.

        With `page_bytes`, it reads only a page of about that size or less, which is empty only at the end.
        """

    async def events(
        self,
        *,
        after: str | None = None,
        session: str | None = None,
        after_seq: int = 0,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        """Events in commit order, each with its cursor. None ever appears before a cursor already given out.

        `after_seq` and `turn` need `session`. A cursor is a rising decimal integer, perhaps with gaps, which only
        stores may rely on; any other text raises StoreError.
        """

    async def head(self) -> str | None:
        """The cursor of the latest event, even if that was pruned, or None while there has been none."""

    async def wait_for_events(self, after: str | None) -> None:
        """Return once there may be events past the cursor."""

    async def post(self, session: str, signal: Signal) -> bool:
        """Send a signal to whoever holds the session. False when nobody does."""

    async def receive(self, lease: Lease) -> Signal:
        """Wait for the holder's next signal. Raises LeaseLost as soon as the lease is known to be gone."""

    async def turn_for_key(self, session: str, key: str) -> str | None: ...

    async def sessions(
        self, *, id: str | None = None, tenant: str | None = None, limit: int | None = None
    ) -> list[SessionInfo]:
        """Sessions with a `turn_start` since they were last deleted, latest first. No `tenant` means every one.

        With an `id`, only that one. `created` is the time of the first such event, `updated` that of the last.
        """

    async def abandoned(self) -> Mapping[str, str | None]:
        """Each session that nobody holds and whose last event is not a `turn_end`, with its tenant."""

    async def read_note(self, key: NoteKey) -> str:
        """The note, or "" when there is none."""

    async def write_note(self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None) -> None:
        """Replace the note, or add to its end atomically. `session` is where the text came from.

        When it is replaced, `revise_note` says where each line came from.
        """

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        """User and assistant messages of exactly that tenant with every word of the query, whatever the case.

        The query is plain words, as `search_words` finds them: nothing in it is syntax.
        """

    async def delete_session(self, session: str) -> bool:
        """Erase a session and its descendants, atomically. False if it was not among `sessions()`.

        Messages, keys, state, index entries and the note pieces that came from them go. Each event stays where it
        is, as `erase_event` leaves it. Whoever holds one of the sessions loses the lease.
        """

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        """Erase a sender from exactly that tenant, atomically, and give the sessions that they had written in.

        Their own notes go. In each of those sessions `turns_to_erase` says which turns lose their messages (later
        ones move up) and have their events erased, or else that the session is deleted. Either way its holder loses
        the lease, its descendants are deleted, the note pieces from it go, and what is left of its state is what
        `erase_state` gives.
        """

    def dump(self) -> AsyncIterator[Record]:
        """One snapshot: whatever has events or state, the messages, all events in commit order, the notes."""

    async def restore(self, records: AsyncIterable[Record]) -> None:
        """Take in all of a dump or none of it. Raises StoreError if this store holds events or notes already.

        Events keep their cursors, so readers and sinks resume where they were. Pass the records through `checked_dump`.
        """


class StoreOpener(Protocol):
    """Makes the store for a `store` setting such as `acme://host/db`, whose scheme is this `name`."""

    @property
    def name(self) -> str: ...

    def __call__(self, url: str) -> Store: ...
