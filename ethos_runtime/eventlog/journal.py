"""A turn's event bus: numbers each event, shows it to the turn's readers, and writes it to the store in order."""

import asyncio
import json
import secrets
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, ParamSpec, Unpack, cast

from attrs import asdict

from ..checks import check_name
from ..errors import ConfigError
from ..events import ApprovalRequest, Event, Question, TextDelta, ThinkingDelta
from ..masking import Masker
from ..providers import Message
from ..store import Batch, Lease, RecordKind, Store, StoredRecord
from ..store.kinds import STATE, SessionState
from .feed import Feed
from .labels import Labels

Fields = ParamSpec("Fields")

# How long a write that nobody waits for is held back, so that others can share its commit.
_LINGER_SECONDS = 0.025
# A call's `result`, the longest text on the busiest path, was masked when its preview was cut. The others are our own.
_NEED_NO_MASK = frozenset({"result", "audience", "status"})


class Journal:
    """All that one turn records. Its events are masked here, so whoever emits one need not mask its plain fields."""

    def __init__(self, store: Store, masker: Masker, *, session: str, turn: str, tenant: str | None) -> None:
        self.feed = Feed(partial(_read_stored, weakref.ref(self), store, session))
        self.state: SessionState = {}
        self.labels = Labels(weakref.proxy(self))
        self._store, self._mask = store, masker.mask_event
        self._session, self._turn, self.tenant = session, turn, tenant
        self._lease: Lease | None = None
        self._seq = 0
        self._first_deltas: dict[type[Event], dict[str, Any]] = {}
        self._messages: list[Message] = []
        self._events: list[Event] = []
        self._keys: dict[str, str] = {}
        # By kind and key. None stands for a record that is to be deleted.
        self._records: dict[tuple[str, str], StoredRecord | None] = {}
        # What this turn has replaced in the session's state, and among the plugins' values there.
        self._replaced_state: dict[str, Any] = {}
        self._replaced_values: dict[str, Any] = {}
        self._state_changed = False
        self._writer: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = self._closed = False
        self.failure: Exception | None = None
        # The kind of the latest request for an answer. Only one is open at a time.
        self.asked: type[Event] | None = None

    def open(self, lease: Lease, on_failure: Callable[[Exception], object]) -> None:
        self._on_failure = on_failure
        self._lease, self._seq = lease, lease.last_seq
        self.state = cast(SessionState, dict(lease.state))

    @property
    def is_open(self) -> bool:
        return self._lease is not None and not self._closed

    def emit(self, kind: Callable[Fields, Event], /, *_: Fields.args, **fields: Fields.kwargs) -> None:
        """Store an event and show it to the turn's readers."""
        if self._lease and not self._closed:  # a tool that could not be stopped may outlive its turn
            self.feed.publish(event := self._record(kind, fields))
            if kind is ApprovalRequest or kind is Question:  # the answer may come from another process
                self.asked = type(event)
                self._write_now()

    def emit_delta(self, kind: type[TextDelta | ThinkingDelta], masked_text: str) -> None:
        """A reply has hundreds, so each is a copy of the first of its kind, which is much quicker than a new one."""
        if kind not in self._first_deltas:
            first = kind(text="", session=self._session, turn=self._turn, tenant=self.tenant)
            self._first_deltas[kind] = asdict(first, recurse=False)
        fields, delta = self._first_deltas[kind].copy(), object.__new__(kind)
        fields["text"], fields["time"] = masked_text, datetime.now(UTC)
        object.__setattr__(delta, "__dict__", fields)
        self.feed.publish(delta)

    def record(self, kind: Callable[Fields, Event], /, *_: Fields.args, **fields: Fields.kwargs) -> Event:
        """Store an event without showing it."""
        return self._record(kind, fields)

    def show(self, kind: Callable[Fields, Event], /, *_: Fields.args, **fields: Fields.kwargs) -> None:
        """Show an event without storing it."""
        self.feed.publish(self._event(kind, fields, seq=None))

    def _record(self, kind: Callable[..., Event], fields: dict[str, Any]) -> Event:
        event = self._event(kind, fields, self._seq + 1)
        self._seq += 1
        self._events.append(event)
        self._write_soon()
        return event

    def _event(self, kind: Callable[..., Event], fields: dict[str, Any], seq: int | None) -> Event:
        for name, value in fields.items():
            if isinstance(value, str) and name not in _NEED_NO_MASK:
                fields[name] = self._mask(value)
        return kind(seq=seq, session=self._session, turn=self._turn, tenant=self.tenant, **fields)

    def add(self, message: Message) -> None:
        if message.role == "user" and message.origin == "person":
            self.labels.note_persons_words(message.text)
            for source in filter(None, (file.untrusted_source for file in message.files)):
                self.labels.add("untrusted", source)
        self._messages.append(message)
        self._write_soon()

    def remember(self, **changes: Unpack[SessionState]) -> None:
        """Change the session's stored state, atomically with whatever else is recorded in this step."""
        for key in changes:
            if STATE[key].rewind == "restored" and key not in self._replaced_state:
                self._replaced_state[key] = self.state.get(key)
                self._keep_replaced()
        self.state, self._state_changed = self.state | changes, True
        self._write_soon()

    def restore(self, old: Mapping[str, Any]) -> None:
        """Put back what a rewound turn had replaced. None stands for a key that was not there."""
        state = {key: value for key, value in {**self.state, **old}.items() if value is not None}
        self.state, self._state_changed = cast(SessionState, state), True
        self._write_soon()

    def keep_for_rewind(self, key: str) -> None:
        """Call it before a plugin's value changes, so that a rewind of this turn can put the old one back."""
        if key not in self._replaced_values:
            self._replaced_values[key] = self.state.get("plugins", {}).get(key)
            self._keep_replaced()

    def _keep_replaced(self) -> None:
        if self._lease:
            key, blob = f"{self._lease.last_seq:012}", json.dumps(self._replaced_values).encode()
            self._put_own(RecordKind.REPLACED_VALUES, key, data=dict(self._replaced_state), blob=blob)

    def note_speaker(self, person: str) -> None:
        """Have this turn erased when that person is forgotten. It is for words of theirs that no event attributes."""
        with suppress(ConfigError):  # no sender can have such a name
            check_name("sender", person)
            self._put_own(RecordKind.SPEAKER, secrets.token_hex(8), sender=person)

    def _put_own(self, kind: str, key: str, **fields: Any) -> None:
        self.put_record(
            StoredRecord(kind=kind, key=key, session=self._session, turn=self._turn, tenant=self.tenant, **fields)
        )

    def remember_key(self, key: str) -> None:
        self._keys[key] = self._turn
        self._write_soon()

    def put_record(self, record: StoredRecord) -> None:
        """Store one of the session's records, atomically with whatever else is recorded in this step."""
        self._change_record(record.kind, record.key, record)

    def delete_record(self, kind: str, key: str) -> None:
        self._change_record(kind, key, None)

    def _change_record(self, kind: str, key: str, record: StoredRecord | None) -> None:
        self._records[kind, key] = record
        self._write_soon()

    async def commit(self) -> None:
        """Return once everything so far is stored. After one failed write, every commit raises."""
        await self._flush()
        if self.failure:
            raise self.failure

    async def close(self) -> None:
        self._closed = True
        try:
            await self.commit()
        finally:
            self._on_failure = lambda _: None  # the callback leads back to the turn

    async def _flush(self) -> None:
        if self._timer:
            self._write_now()
        if self._writer:
            await asyncio.shield(self._writer)

    def _write_soon(self) -> None:
        if self._timer is None and not self._closed:
            self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._write_now)

    def _write_now(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due = None, True
        if self._writer is None and self.failure is None:
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        try:
            while self._lease and self._due:
                state = self.state if self._state_changed else None
                records = self._records
                batch = Batch(
                    messages=self._messages,
                    events=self._events,
                    state=state,
                    keys=self._keys,
                    records=[record for record in records.values() if record],
                    deleted_records=[name for name, record in records.items() if record is None],
                    is_last=self._closed,
                )
                self._messages, self._events, self._keys, self._records = [], [], {}, {}
                self._state_changed = self._due = False
                if batch.events or batch.messages or batch.keys or records or state is not None:
                    await self._store.append(self._lease, batch)
        except Exception as error:
            self.failure = error  # a later write would leave a gap in `seq`
            self._on_failure(error)
        finally:
            self._writer = None


async def _read_stored(journal: weakref.ref[Journal], store: Store, session: str, after_seq: int) -> Sequence[Event]:
    """The reference is weak so that a journal and its feed are freed as soon as their turn is."""
    if (writing := journal()) is not None:
        await writing._flush()
    return await store.events(session=session, after_seq=after_seq)
