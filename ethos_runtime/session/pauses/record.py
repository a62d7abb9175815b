"""A pause as the store keeps it: one record, one for the bytes of each script's held files, and a resume's steps.

The fields of these classes are stored as JSON, so none can be renamed.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, Self

import msgspec
from attrs import define, evolve, field, frozen

from ...checks import check_name, check_session_id
from ...eventlog.journal import Journal
from ...events.types import PendingOutcome
from ...store import RecordKind, Store, StoredRecord
from ...store.contract import all_records
from ...tools.held_calls import HeldCall, Pending
from ..program import Program
from ..rights import Rights


@frozen(kw_only=True)
class HeldOutcome:
    """How a held call ended. `text` is its result, or why it has none."""

    kind: PendingOutcome
    text: str = ""


DENIED = HeldOutcome(kind="denied", text="The user said no.")


@define(kw_only=True)
class PauseEntry:
    """A held call, and how far it has come. It is `started` in the store before it runs, so it can never run twice."""

    call: HeldCall
    approved: bool = False
    # The `scope` of its approval.
    approved_for: str = "call"
    by: str | None = None
    started: bool = False
    outcome: HeldOutcome | None = None
    # Whether the outcome is in the conversation.
    told: bool = False
    # The key of the record that has the bytes of its files.
    files_key: str | None = None
    # If the approver has changed its arguments: what the model is told of that, and a preview of them for the log.
    edit: str | None = None
    edited_args: dict[str, Any] | None = None

    @property
    def quotes_approver(self) -> bool:
        return self.outcome is not None and self.outcome.kind == "denied" and self.outcome != DENIED

    @property
    def state(self) -> Literal["waiting", "approved", "started"]:
        return "started" if self.started else "approved" if self.approved else "waiting"


@define(kw_only=True, eq=False, repr=False)
class Pause:
    """The held calls of one turn, in the order in which they are to run."""

    session: str
    turn: str
    expires: datetime
    rights: Rights
    entries: list[PauseEntry] = field(factory=list)
    # False for the pause of a single call, which has no conversation to go on with.
    has_model: bool
    # Whether the turn had `approve=defer`, and those of its other options that can be stored.
    defers: bool
    options: dict[str, Any]
    # A digest of each file that a held call of a file tool would change, by absolute path.
    digests: dict[str, str | None]
    # The turns that answered a part of it. Their ids name it too.
    resumed_in: list[str] = field(factory=list)
    # None in a pause from before 0.3.
    program: Program | None = None
    # The personality that goes on once the calls have ended, if the reply that made them also handed off.
    hands_off_to: str | None = None
    # Whether the turn had `deps`, which cannot be stored.
    had_deps: bool = False
    # How many steps are stored. None while no resume is at work on it, so that a reader need not look for any.
    steps: int | None = None

    @classmethod
    def of(cls, record: StoredRecord) -> Self:
        return msgspec.convert(record.data, cls)

    @property
    def is_expired(self) -> bool:
        return self.expires <= datetime.now(UTC)

    @property
    def unsettled(self) -> list[PauseEntry]:
        return [entry for entry in self.entries if entry.outcome is None]

    def is_named(self, turn: str) -> bool:
        return turn == self.turn or turn in self.resumed_in

    def pending(self) -> list[Pending]:
        return [
            Pending(
                call_id=entry.call.call_id,
                tool=entry.call.tool,
                args=entry.call.args,
                reason=entry.call.reason,
                expires=self.expires,
                kind=entry.call.kind,
                state=entry.state,
                session=self.session,
                turn=self.turn,
                tenant=self.rights.tenant,
                sender=self.rights.sender,
                parent_id=entry.call.parent_id,
                grounds=entry.call.grounds,
            )
            for entry in self.unsettled
        ]

    def save(self, journal: Journal, *, steps_follow: bool = False) -> None:
        self.drop_steps(journal)
        self.steps = 0 if steps_follow else None
        journal.put_record(
            StoredRecord(
                session=self.session,
                kind=RecordKind.PAUSE,
                key=self.turn,
                turn=self.turn,
                sender=self.rights.sender,
                due=self.expires,
                data=msgspec.to_builtins(self),
            )
        )

    def save_step(self, journal: Journal, places: Iterable[int]) -> None:
        """Store only these entries. To write them all before each call would cost the square of their number."""
        assert self.steps is not None
        # Without the approver's name, so that forgetting them has only the pause's own record to mend.
        data = {str(place): msgspec.to_builtins(evolve(self.entries[place], by=None)) for place in places}
        key, sender = self._step_key(self.steps), self.rights.sender
        journal.put_record(
            StoredRecord(
                session=self.session, kind=RecordKind.PAUSE_STEP, key=key, turn=self.turn, sender=sender, data=data
            )
        )
        self.steps += 1

    async def read_steps(self, store: Store) -> None:
        steps = await all_records(store, RecordKind.PAUSE_STEP, session=self.session, turn=self.turn)
        for step in steps:
            for place, entry in step.data.items():
                self.entries[int(place)] = evolve(msgspec.convert(entry, PauseEntry), by=self.entries[int(place)].by)
        self.steps = len(steps)

    def drop_steps(self, journal: Journal) -> None:
        for number in range(self.steps or 0):
            journal.delete_record(RecordKind.PAUSE_STEP, self._step_key(number))
        self.steps = None

    def _step_key(self, number: int) -> str:
        return f"{self.turn}/{number:09}"

    def delete(self, journal: Journal) -> None:
        self.drop_steps(journal)
        journal.delete_record(RecordKind.PAUSE, self.turn)
        for entry in self.entries:
            if entry.files_key:
                journal.delete_record(RecordKind.PAUSE_FILES, entry.files_key)


async def read_pauses(store: Store, *, session: str | None, tenant: str | None) -> list[Pause]:
    """Expired ones too. The one that expires first comes first."""
    records = await all_records(store, RecordKind.PAUSE, session=session, tenant=tenant)
    pauses = sorted(map(Pause.of, records), key=lambda pause: pause.expires)
    for pause in pauses:
        if pause.steps is not None:
            await pause.read_steps(store)
    return pauses


async def list_pending(store: Store, *, session: str | None, tenant: str | None) -> list[Pending]:
    if session is not None:
        check_session_id(session)
    check_name("tenant", tenant)
    pauses = await read_pauses(store, session=session, tenant=tenant)
    return [call for pause in pauses if not pause.is_expired for call in pause.pending()]


async def drop_expired(store: Store, before: datetime) -> None:
    """Delete the pauses that expired before that time, which would otherwise keep their sessions from being pruned."""
    last = None
    while page := await store.records(RecordKind.PAUSE, due_by=before, after=last):
        for record in page:
            if await store.delete_record(record):
                for step in await all_records(store, RecordKind.PAUSE_STEP, session=record.session, turn=record.turn):
                    await store.delete_record(step)
                keys = {entry.files_key for entry in Pause.of(record).entries}
                for files in await all_records(store, RecordKind.PAUSE_FILES, session=record.session):
                    if files.key in keys:
                        await store.delete_record(files)
        last = page[-1]


async def forget_approver(store: Store, person: str, tenant: str | None) -> None:
    """Take a person's name, and their reasons for denials, out of the pauses that they have answered a part of."""
    for listed in await all_records(store, RecordKind.PAUSE, tenant=tenant):
        record = listed if listed.tenant == tenant else None
        while record:
            pause = Pause.of(record)
            theirs = [entry for entry in pause.entries if entry.by == person]
            for entry in theirs:
                entry.by, entry.outcome = None, DENIED if entry.quotes_approver else entry.outcome
            if not theirs or await store.put_record(evolve(record, data=msgspec.to_builtins(pause))):
                break
            record = await store.record(record.session, record.kind, record.key)  # a resume has changed it meanwhile
