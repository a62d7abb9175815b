"""What pruning takes and what it leaves.

A session's log is cut from its start, a whole turn at a time, and each turn takes its request records and its message
keys along. The transcript and the state stay, so the session goes on as before, under the same cost cap. A `speaker`
record is left for each start and steer, by which `forget_sender` still finds the turn's messages.

A session whose last event goes is removed: its transcript, state, records and own note. What stays is its id, its
tenant and its counters, so that neither a `seq` nor a fencing token is ever used twice. Other notes are never pruned,
so a session that wrote to a shared note also keeps its speakers.

A session that has a job keeps its last turn, and so is never removed. It also keeps the turns of a firing that is not
over, since their keys are what stops a worker that takes the job over from running them again.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import dropwhile
from typing import Any

from msgspec import Struct

from ..events import Event
from .contract import PruneReport, Reason, StoreError
from .erasure import what_was_said
from .kinds import RecordKind
from .records import StoredRecord
from .rules import position_of


class Cut(Struct, frozen=True, kw_only=True):
    """What goes from one session in one transaction: events up to `through_seq`, and if `whole`, the session."""

    through_seq: int
    whole: bool
    turns: Collection[str] = ()
    speakers: Sequence[StoredRecord] = ()


class Pruning:
    """One run of `prune`. A store asks it what to cut from each session, and tells it what went."""

    # A named sink keeps its cursor in the state of a name that starts like this, as no session's id can.
    SINK_PREFIX = "\x1fsink:"
    # The events that `plan` needs, and how many of them make one short transaction.
    EVENT_TYPES = ("turn_start", "steer", "turn_end")
    EVENTS_PER_CUT = 200

    def __init__(
        self,
        older_than: timedelta,
        states: Mapping[str, Mapping[str, Any]],
        sinks: Collection[str],
        ignore_sinks: Collection[str],
    ) -> None:
        """`states` has the state of at least each name with the `SINK_PREFIX`."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise StoreError(f"`older_than` is an age, such as timedelta(days=90), not {older_than!r}.")
        now = datetime.now(UTC)
        self.before = now - min(older_than, timedelta(seconds=now.timestamp()))
        delivered = dict.fromkeys(sinks, 0) | {
            name.removeprefix(self.SINK_PREFIX): position_of(state.get("cursor"))
            for name, state in states.items()
            if name.startswith(self.SINK_PREFIX)
        }
        self._delivered = {name: position for name, position in delivered.items() if name not in ignore_sinks}
        self._sinks_behind: set[str] = set()
        self._spared: dict[str, Reason] = {}
        self._removed = Counter[str]()

    def plan(
        self,
        session: str,
        events: Sequence[Event],
        *,
        last_seq: int,
        last_written: datetime | None,
        in_turn: bool,
        has_spared_records: bool,
        jobs: Sequence[Mapping[str, Any]],
    ) -> Cut | None:
        """The next cut, if there is one. `events` are the session's first, of at least the `EVENT_TYPES`.

        A session with no events is as old as `last_written`, the time of its latest record that is no speaker.
        `jobs` has the `data` of each of the session's job records.
        """
        oldest = events[0].time if events else last_written
        if oldest is None or oldest >= self.before or not session.isprintable():
            return None
        if in_turn or has_spared_records or (jobs and not events):
            self._spared[session] = "in_turn" if in_turn else "records"
            return None
        if not events:
            return Cut(through_seq=last_seq, whole=True)
        going = self._old_turns(session, events)
        if jobs and (needed := _needed_by(jobs, going, last_seq)):
            self._spared[session] = "records"
            going = [event for event in going if event.turn not in needed]
        if not going:
            return None
        speakers = [
            StoredRecord(session=session, kind=RecordKind.SPEAKER, key=str(e.seq), turn=e.turn, sender=e.sender)
            for e in what_was_said(going)
        ]
        through_seq = going[-1].seq or 0
        turns = {event.turn for event in going}
        return Cut(through_seq=through_seq, whole=through_seq == last_seq, turns=turns, speakers=speakers)

    @staticmethod
    def pieces_of(requests: Iterable[Mapping[str, Any]]) -> set[str]:
        """The keys of the pieces that are needed by the request records with this `data`."""
        return {key for data in requests for key in data.get("pieces", ())}

    def count(self, *, sessions: int = 0, events: int = 0, records: int = 0) -> None:
        """Call it once the removal is committed."""
        self._removed.update(sessions=int(sessions), events=events, records=records)

    def report(self) -> PruneReport:
        return PruneReport(**self._removed, spared=self._spared, sinks_behind=sorted(self._sinks_behind))

    def _old_turns(self, session: str, events: Sequence[Event]) -> Sequence[Event]:
        """The events up to the end of the last turn that is old, and that every sink has had."""
        count = 0
        for index, event in enumerate(events, 1):
            if event.time >= self.before:
                break
            if event.type == "turn_end":
                position = position_of(event.cursor)
                if behind := [name for name, delivered in self._delivered.items() if delivered < position]:
                    self._sinks_behind.update(behind)
                    self._spared[session] = "sink"
                    break
                count = index
        return events[:count]


def _needed_by(jobs: Sequence[Mapping[str, Any]], events: Sequence[Event], last_seq: int) -> set[str]:
    """The session's last turn, and those since a worker claimed a firing that is not over."""
    claims = [datetime.fromisoformat(job["claimed"]) for job in jobs if job.get("claimed")]
    needed = dropwhile(lambda event: event.seq != last_seq and all(event.time < claim for claim in claims), events)
    return {event.turn for event in needed}
