"""What a session store does. It is shaped for many processes that share one store."""

from base64 import urlsafe_b64encode
from collections.abc import AsyncIterable, AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol

from attrs import field, frozen

from ..errors import Cause, EthosError
from ..events import Event
from ..providers import Message, Usage
from .kinds import RecordKind, lifetime_of
from .records import StoredRecord
from .turns import TurnFilter, TurnInfo

Reason = Literal["in_turn", "records", "sink"]

_PAGE = 500


class StoreError(EthosError):
    """The store cannot be opened, read or written."""

    cause: Cause = "store"
    public: str | None = "The store cannot be used just now. Try again later."


class StoreFull(StoreError):
    """The disk has no room for the write."""


class WrongTenant(StoreError):
    """The session belongs to another tenant."""

    cause = "rights"
    public = None


class LeaseLost(StoreError):
    """Someone else holds the session now, so this holder may not write."""

    public = None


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

    Records must be the session's own and get its tenant.
    `deleted_records` are pairs of kind and key. They go first, and then `records` are put, whatever their versions.
    After a batch that `is_last`, the lease is only released. A store may do that at once, to spare a commit.
    """

    messages: Sequence[Message] = ()
    events: Sequence[Event] = ()
    state: Mapping[str, Any] | None = None
    keys: Mapping[str, str] = field(factory=dict)
    records: Sequence[StoredRecord] = ()
    deleted_records: Sequence[tuple[str, str]] = ()
    is_last: bool = False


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
    # The one that answers now, after any hand-offs.
    personality: str | None
    created: datetime
    updated: datetime
    message_count: int

    @property
    def cursor(self) -> str:
        """What `runtime.sessions(after=)` takes to go on with the next session. It is safe in a URL."""
        return urlsafe_b64encode(f"{self.updated.isoformat()} {self.id}".encode()).decode().rstrip("=")


@frozen(kw_only=True)
class NoteKey:
    """A note is a `sender`'s, or a `place`'s, which is "session:ID" or "project:PATH".

    One with neither is shared by everyone who talks to that personality in that tenant.
    """

    personality: str
    tenant: str | None = None
    sender: str | None = None
    place: str | None = None


@frozen(kw_only=True)
class SearchHit:
    """A stored message that a search has found, and where it was said."""

    session: str
    turn: str | None
    role: str
    text: str


@frozen(kw_only=True)
class NotePiece:
    """A stretch of a note, and the session and turn that it came from. A note is its pieces, joined."""

    key: NoteKey
    text: str
    session: str | None = None
    turn: str | None = None


@frozen(kw_only=True)
class SessionRecord:
    """A session in a dump. One that is deleted has no `created`.

    `pruned` is how many events its log has lost from the start. `noted` is when it first wrote to a note that
    other sessions share, which matters only to request records.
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
    """Opens a dump. No cursor up to `floor` is reused."""

    floor: int = 0


@frozen(kw_only=True)
class PruneReport:
    """How much was removed, and why each `spared` session still has something old."""

    sessions: int = 0
    events: int = 0
    records: int = 0
    spared: Mapping[str, Reason] = field(factory=dict)
    # The named sinks for which events were spared.
    sinks_behind: list[str] = field(factory=list)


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
        since: datetime | None = None,
        tenant: str | None = None,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        """Events in commit order, each with its cursor. None ever appears before a cursor already given out.

        `after_seq` needs `session`, `since` needs a time zone, and no `tenant` means every one. A cursor is a rising
        decimal integer, perhaps with gaps, which only stores may rely on; any other text raises StoreError.
        """

    async def turns(self, chosen: TurnFilter, *, after: str | None = None, limit: int = 100) -> list[TurnInfo]:
        """A page of the chosen turns, in the order of their `cursor`. It takes no longer for the turns that it skips.

        A turn is listed from its `turn_start` until that is pruned. `metadata_entries` says what its metadata is.
        """

    async def events_of(
        self,
        turns: Collection[TurnInfo],
        *,
        after: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        """As `events`, but only those of these turns."""

    async def event_headers(self, after: str | None, limit: int) -> Sequence[tuple[str, str, str, str]]:
        """The cursor, session, type and audience of each event that `events(after=after, limit=limit)` would give."""

    async def was_pruned(self, after: str | None, through: str | None) -> bool:
        """Whether pruning has removed any event after one cursor and up to another. None is the log's start or end."""

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        """The sum of the `usage` events. As in any sum of `Usage`, one unknown cost makes the total unknown."""

    async def head(self) -> str | None:
        """The cursor of the latest event, even if that was pruned, or None while there has been none."""

    async def wait_for_events(self, after: str | None) -> None:
        """Return once there may be events past the cursor."""

    async def post(self, session: str, signal: Signal) -> bool:
        """Send a signal to whoever holds the session. False when nobody does."""

    async def receive(self, lease: Lease) -> Signal:
        """Wait for the holder's next signal. Raises LeaseLost as soon as the lease is known to be gone."""

    async def state(self, session: str) -> Mapping[str, Any]:
        """The state that a lease would now have, for a reader that holds none."""

    async def turn_for_key(self, session: str, key: str) -> str | None: ...

    async def sessions(
        self,
        *,
        id: str | None = None,
        tenant: str | None = None,
        personality: str | None = None,
        sender: str | None = None,
        parent: str | None = None,
        since: datetime | None = None,
        in_turn: bool = False,
        after: tuple[datetime, str] | None = None,
        limit: int | None = None,
    ) -> list[SessionInfo]:
        """Sessions with a `turn_start` since they were last deleted, by falling `updated` and then `id`.

        `created` is the time of the first such event, and `updated` that of the last event. `after` has the `updated`
        and the `id` that ended the previous page. No `tenant` means every one. A `sender` has started or steered one of
        the session's turns, and `since` is compared with `updated`. The `personality` is the `id` under that key of the
        state, or else that of the latest `turn_start` which has one. One is `in_turn` until its last event is a
        `turn_end`.
        """

    async def abandoned(self) -> Mapping[str, str | None]:
        """Each session that nobody holds and whose last event is not a `turn_end`, with its tenant."""

    async def read_note(self, key: NoteKey) -> str:
        """The note, or "" when there is none."""

    async def write_note(
        self, key: NoteKey, text: str, *, append: bool = False, session: str | None = None, turn: str | None = None
    ) -> None:
        """Replace the note, or add to its end atomically. `session` and `turn` are where the text came from.

        When it is replaced, `revise_note` says where each line came from.
        """

    async def search(
        self, query: str, *, tenant: str | None, session: str | None = None, limit: int = 10
    ) -> list[SearchHit]:
        """User and assistant messages of exactly that tenant with every word of the query, whatever the case.

        The query is plain words, as `search_words` finds them: nothing in it is syntax.
        """

    async def record(self, session: str, kind: str, key: str) -> StoredRecord | None:
        """The record with its bytes, which are b"" if it has none."""

    async def records(
        self,
        kind: str,
        *,
        session: str | None = None,
        tenant: str | None = None,
        turn: str | None = None,
        sender: str | None = None,
        due_by: datetime | None = None,
        after: StoredRecord | None = None,
        limit: int = 100,
    ) -> list[StoredRecord]:
        """A page of records without their bytes. No `tenant` means every one. `after` ends the previous page.

        They come session by session, in the order of their keys. With `due_by`, only those that are due by then
        are given, earliest first.
        """

    async def put_record(self, record: StoredRecord) -> StoredRecord | None:
        """Store the record if the stored version is still its `version`, and give it as it would now be listed.

        None means that someone else was first. No lease is needed. A session that is new gets the record's tenant,
        and one that has another raises StoreError.
        """

    async def delete_record(self, record: StoredRecord) -> bool:
        """Delete the record if the stored version is still its `version`. At most one caller gets True."""

    async def delete_session(self, session: str) -> bool:
        """Erase a session and its descendants, atomically. False if it was not among `sessions()`.

        Messages, keys, state, records, index entries and the note pieces that came from them go. Each event stays
        where it is, as `erase_event` leaves it. Whoever holds one of the sessions loses the lease.

        Records that may quote notes go in other sessions too: if this one wrote to a shared note, those that its
        tenant has stored since, and if it wrote to a sender's own note, those of each session that they wrote in.
        Each session that loses any has its token raised, but keeps its holder. The same holds for `forget_sender`.
        """

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        """Erase a sender from exactly that tenant, atomically, and give the sessions that they had written in.

        Their own notes go. In each of those sessions `turns_to_erase` says which turns are erased, or else that the
        session is deleted. Such a turn keeps the messages that `messages_left` gives (later ones move up), and each
        event that `is_anothers`. Either way the session's holder loses the lease, its descendants are deleted, and
        what is left of its state is what `erase_state` gives. Its records go as `StoredRecord` says, so one that is
        deleted keeps other senders' records that belong to no turn. The note pieces that came from the erased turns,
        or from no known turn of the session, go too, but never those of another sender's note.

        In all other turns of the tenant, each `approval_result` and `pending_end` event whose `by` is the sender is
        erased, and those sessions are given too.
        """

    async def tenants_of(self, sender: str) -> list[str | None]:
        """The tenants that have an event, a record or a note of this sender's."""

    async def prune(
        self, older_than: timedelta, *, sinks: Collection[str] = (), ignore_sinks: Collection[str] = ()
    ) -> PruneReport:
        """Remove old turns' events, and the sessions that have no others, a little at a time. See `Pruning`.

        A session is left whole while it is in a turn. Each kind's `Lifetime` says what becomes of its records.
        No event goes that a named sink has yet to get. That is every sink with a cursor in this store, and those
        in `sinks`, which may never have run, but not those in `ignore_sinks`.
        """

    def dump(self) -> AsyncIterator[Record]:
        """One snapshot: a header, the sessions, the messages, all events in commit order, the records, the notes."""

    async def restore(self, records: AsyncIterable[Record]) -> None:
        """Take in all of a dump or none of it. Raises StoreError if this store holds events or notes already.

        Events keep their cursors, so readers and sinks resume where they were. Pass the records through `checked_dump`.
        """


class StoreOpener(Protocol):
    """Makes the store for a `store` setting such as `acme://host/db`, whose scheme is this `name`."""

    @property
    def name(self) -> str: ...

    def __call__(self, url: str) -> Store: ...


async def all_records(
    store: Store,
    kind: str,
    *,
    session: str | None = None,
    tenant: str | None = None,
    turn: str | None = None,
    sender: str | None = None,
    hidden_too: bool = False,
) -> list[StoredRecord]:
    """Every page of `store.records`. Of one session's, those that a rewind has hidden are left out."""
    found: list[StoredRecord] = []
    while True:
        after = found[-1] if found else None
        page = await store.records(
            kind, session=session, tenant=tenant, turn=turn, sender=sender, after=after, limit=_PAGE
        )
        found += page
        if len(page) < _PAGE:
            break
    if found and session is not None and not hidden_too and lifetime_of(kind).rewind == "hidden":
        rewound = await rewound_turns(store, session)
        return [record for record in found if record.turn not in rewound]
    return found


async def rewound_turns(store: Store, session: str) -> set[str]:
    """The turns whose messages a model must not see."""
    return {record.key for record in await all_records(store, RecordKind.REWOUND, session=session)}
