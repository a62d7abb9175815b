"""What a store may be able to do beyond the `Store` contract. The bundled stores can do all of it."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from typing import Protocol, TypeVar, cast, runtime_checkable

from ..events import Event
from ..providers import Usage
from .contract import Store, StoreError
from .pruning import PruneReport, Pruning
from .records import RecordKind, StoredRecord

T = TypeVar("T")
_PAGE = 500


@runtime_checkable
class KeepsRecords(Protocol):
    """Keeps `StoredRecord`s. Such a store also honours them in `Batch`, in search, in erasure and in dumps.

    Erasure, beyond what `StoredRecord` says: a session that `forget_sender` deletes keeps other senders' records
    that belong to no turn. Erasing from a session that wrote to a shared note also takes the request records that
    its tenant has stored since then. If it wrote to a sender's own note, those of each session that they wrote in go.
    Each session that loses any has its token raised, but keeps its holder.

    `forget_sender` also finds a sender's turns by their `speaker` records. In all other turns of the tenant, it erases
    each `approval_result` and `pending_end` event whose `by` is the sender, and gives those sessions too.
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


@runtime_checkable
class QueriesLog(Protocol):
    """Reads the log by time, tenant and turn. No `tenant` means every one, and `since` needs a time zone."""

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        """The sum of the `usage` events. As in any sum of `Usage`, one unknown cost makes the total unknown."""

    async def find_events(
        self,
        *,
        after: str | None = None,
        since: datetime | None = None,
        tenant: str | None = None,
        session: str | None = None,
        turn: str | None = None,
        audiences: Collection[str] | None = None,
        types: Collection[str] | None = None,
        limit: int = 500,
    ) -> list[Event]:
        """As `Store.events`, with more filters. Here `turn` needs no `session`."""


@runtime_checkable
class Prunes(Protocol):
    """A store that can remove what is old, so that it does not grow without end."""

    async def prune(
        self,
        older_than: timedelta,
        *,
        spare: Collection[str] = Pruning.SPARED_KINDS,
        sinks: Collection[str] = (),
        ignore_sinks: Collection[str] = (),
    ) -> PruneReport:
        """Remove old turns' events, and the sessions that have no others, a little at a time. See `Pruning`.

        A session is left whole while it is in a turn, or while it or its parent has a record of a kind in `spare`.
        One that has a job loses old turns' events, but is not removed.
        No event goes that a named sink has yet to get. That is every sink with a cursor in this store, and those
        in `sinks`, which may never have run, but not those in `ignore_sinks`.
        """


def require(store: Store, ability: Callable[..., T], purpose: str) -> T:
    """The store, if it has the ability. Otherwise raises StoreError, which says that it cannot do `purpose`.

    Call it before handing a store a `Batch` with records, which a store without `KeepsRecords` would ignore.
    """
    # `ability` is typed as a callable because a type checker lets no protocol pass as a `type[T]`.
    if not isinstance(store, cast(type, ability)):
        raise StoreError(
            f"The store {type(store).__name__} cannot {purpose}: it does not implement "
            f"ethos_runtime.store.{ability.__name__}. Use SQLite or PostgreSQL, or ask its author to add that."
        )
    return cast(T, store)


async def all_records(
    store: KeepsRecords, kind: str, *, session: str | None = None, tenant: str | None = None, turn: str | None = None
) -> list[StoredRecord]:
    """Every page of `store.records`."""
    found: list[StoredRecord] = []
    while True:
        after = found[-1] if found else None
        page = await store.records(kind, session=session, tenant=tenant, turn=turn, after=after, limit=_PAGE)
        found += page
        if len(page) < _PAGE:
            return found


async def rewound_turns(store: Store, session: str) -> set[str]:
    """The turns whose messages a model must not see. A store without records has none."""
    if not isinstance(store, KeepsRecords):
        return set()
    return {record.key for record in await all_records(store, RecordKind.REWOUND, session=session)}
