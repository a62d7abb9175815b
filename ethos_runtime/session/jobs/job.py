"""A job as its owner sees it, and as the store keeps it."""

from datetime import datetime
from typing import Any, Literal, Self

import msgspec
from attrs import evolve, field, frozen

from ...store import StoredRecord
from ...tools.turn_result import TurnResult
from .times import next_time, now

State = Literal["waiting", "running", "blocked", "ended"]


@frozen(kw_only=True)
class Firing:
    """What came of one due time.

    `status` is that of its turn, or "cut_off" if the worker died, or "blocked" if the job's rights could not be
    restored. `text` is the model's answer, or else what the script printed. A job's `last` has no `text` and no
    `result`, which are in the session's log. `reason` and `detail` are as in a `TurnResult`.
    """

    job_id: str
    session: str
    tenant: str | None
    sender: str | None
    due: datetime
    status: str
    reason: str | None = None
    detail: str | None = None
    turn: str | None = None
    text: str = ""
    result: TurnResult | None = None


@frozen(kw_only=True)
class Job:
    """A message or a script that is due at a time, and with `cron` at each of that expression's times.

    A job is "blocked" while its rights cannot be restored. A one-time job that did not complete is "ended", and has
    no `due` time. One that a take-over has silenced is "waiting" until the hand-back. In each case `last` says why.
    """

    id: str
    session: str
    tenant: str | None
    sender: str | None
    personality: str
    text: str | None
    script: str | None
    wake: bool
    cron: str | None
    timezone: str
    due: datetime | None
    state: State
    created: datetime
    last: Firing | None
    # The bot that its session belongs to, if any.
    bot: str | None = None
    # The names of the watchers and middleware that a runtime needs to fire it.
    guards: tuple[str, ...] = ()

    def upcoming(self, count: int) -> list[datetime]:
        """Up to that many of the times when it will fire, from `due` on, in UTC."""
        from zoneinfo import ZoneInfo

        times: list[datetime] = []
        due = self.due
        while due and len(times) < count:
            times.append(due)
            due = next_time(self.cron, ZoneInfo(self.timezone), after=due) if self.cron else None
        return times

    def to_json(self) -> dict[str, Any]:
        fields = _as_json(self)
        if self.last:
            fields["last"] = {name: fields["last"][name] for name in ("due", "status", "reason", "turn")}
        return fields


@frozen(kw_only=True)
class LastFiring:
    """What is stored of a Firing. It has no answer, which might quote someone who is later forgotten."""

    due: datetime
    status: str
    reason: str | None = None
    detail: str | None = None
    turn: str | None = None


@frozen(kw_only=True)
class StoredJob:
    """The data of a job's record. The fields are stored as JSON, so none can be renamed.

    The record's own `due` is when a scheduler must next look at it: the job's due time, the end of a worker's claim,
    the next try of a blocked job, or the day when an ended one is removed.
    """

    id: str
    rights: dict[str, Any]
    text: str | None
    script: str | None
    wake: bool
    cron: str | None
    timezone: str
    created: datetime
    # The time that is to fire next, or is firing. It moves on only once that firing is over.
    due: datetime | None
    # A random name for the claim of the worker that is firing it.
    claim: str | None = None
    # When a worker first claimed this due time. The times that were missed until then are part of the same firing.
    claimed: datetime | None = None
    last: LastFiring | None = None
    # How often a take-over has kept the model from answering this due time, which then waits for the hand-back.
    silenced: int = 0
    # Whether `text` passed `on_message` before it was stored. If not, it does so at each firing.
    filtered: bool = False
    # Those of the session when a model wrote the job. They come back with its text, even after a rewind.
    labels: dict[str, str] = field(factory=dict)
    bot: str | None = None
    guards: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: StoredRecord) -> Self:
        return msgspec.convert(record.data, cls)

    def into(self, record: StoredRecord, *, look_again: datetime) -> StoredRecord:
        return evolve(record, data=_as_json(self), due=look_again)


def job_in(record: StoredRecord) -> Job:
    stored = StoredJob.of(record)
    return Job(
        id=stored.id,
        session=record.session,
        tenant=record.tenant,
        sender=record.sender,
        personality=stored.rights["personality"],
        text=stored.text,
        script=stored.script,
        wake=stored.wake,
        cron=stored.cron,
        timezone=stored.timezone,
        due=stored.due,
        state=_state(stored, record),
        created=stored.created,
        last=firing_of(record, stored.last) if stored.last else None,
        bot=stored.bot,
        guards=stored.guards,
    )


def firing_of(record: StoredRecord, outcome: LastFiring) -> Firing:
    return Firing(
        job_id=record.data["id"],
        session=record.session,
        tenant=record.tenant,
        sender=record.sender,
        due=outcome.due,
        status=outcome.status,
        reason=outcome.reason,
        detail=outcome.detail or outcome.reason,
        turn=outcome.turn,
    )


def _state(stored: StoredJob, record: StoredRecord) -> State:
    if stored.due is None:
        return "ended"
    if stored.claim and record.due and record.due > now():
        return "running"
    return "blocked" if stored.last and stored.last.status == "blocked" else "waiting"


def _as_json(value: object) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, Any])
