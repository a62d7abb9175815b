"""Takes old events and sessions out of the tables, in stretches short enough for turns to get in between."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from datetime import datetime
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

import msgspec
from attrs import define, field

from ..contract import Batch, StoreFull
from ..kinds import RecordKind, kinds_with
from ..pruning import Cut, Pruning
from . import leases, records, rows, search, turns
from .queries import EVENT_TIME, time_text
from .scrubber import try_to_empty_log
from .worker import Worker

T = TypeVar("T")
_STRETCH_SECONDS = 0.03
# Other processes poll for the write lock, so they get it only if it is left free for a while.
_PAUSE_SECONDS = 0.02
_LEFTOVERS_PER_WRITE = 1000
_LAST_WRITTEN = f"(SELECT max(written) FROM records WHERE session = sessions.id AND kind != '{RecordKind.SPEAKER}')"
_HAS_EVENTS = "EXISTS (SELECT 1 FROM events WHERE session = sessions.id)"
_LISTED = "(SELECT value FROM json_each(?))"


class _Stretch(NamedTuple):
    """What one transaction did. `done` sessions need no further cut, and `shortened` ones lost turns but live on."""

    removed: Counter[str]
    done: int
    shortened: set[str]


class _Leftovers(NamedTuple):
    """Message keys and request pieces that no turn needed any more when the session's log ended at `last_seq`."""

    session: str
    last_seq: int
    keys: Sequence[str]
    pieces: Sequence[str]


@define
class Pruner:
    """Carries out one run. A cut costs what it removes, and whatever reads a whole session is left to the scanner."""

    _writer: Worker
    _scanner: Worker
    _me: leases.Holder
    _run: Pruning
    _disk_is_full: bool = field(default=False, init=False)

    async def prune(self, sessions: list[str]) -> list[str]:
        """Gives the sessions that the disk had no room to remove."""
        too_large, shortened = [], set[str]()
        while sessions:
            try:
                stretch = await self._write(self._cut_some, sessions)
            except StoreFull:
                too_large.append(sessions.pop())
                continue
            self._run.count(**stretch.removed)
            del sessions[len(sessions) - stretch.done :]
            shortened |= stretch.shortened
            for session in shortened - set(sessions[-1:]):  # the last one may have more to lose
                shortened.remove(session)
                for leftovers in await self._scanner.run(_find_leftovers, self._me, session):
                    self._run.count(records=await self._write(self._remove_leftovers, leftovers))
            await asyncio.sleep(_PAUSE_SECONDS)
        return too_large

    async def _write(self, work: Callable[[Connection, Any], T], argument: object) -> T:
        if not self._disk_is_full:
            with suppress(StoreFull):
                return await self._writer.write(work, argument)
            self._disk_is_full = True
        with suppress(StoreFull):
            await self._writer.run(try_to_empty_log)
        return await self._writer.write(_without_zeroing, work, argument)

    def _cut_some(self, db: Connection, sessions: Sequence[str]) -> _Stretch:
        """Prune for a moment, from the end of the list."""
        deadline = time.monotonic() + (0 if self._disk_is_full else _STRETCH_SECONDS)
        removed, done, shortened = Counter[str](), 0, set()
        while done < len(sessions):
            session = sessions[-1 - done]
            if cut := _plan(db, self._me, self._run, session):
                removed.update(_cut(db, session, cut))
            if cut is None or cut.whole:
                done += 1
            else:
                shortened.add(session)
            if time.monotonic() >= deadline:
                break
        return _Stretch(removed, done, shortened)

    def _remove_leftovers(self, db: Connection, leftovers: _Leftovers) -> int:
        """Gives the number of records that went. A session that has had a turn since is left for a later run."""
        session, last_seq, keys, pieces = leftovers
        if _last_seq_if_idle(db, self._me, session) != last_seq:
            return 0
        db.execute("UPDATE sessions SET token = token + 1 WHERE id = ?", [session])
        db.executemany("DELETE FROM keys WHERE session = ? AND key = ?", [(session, key) for key in keys])
        return _remove_records(db, session, RecordKind.REQUEST_PIECE, pieces)


def sink_states(db: Connection) -> dict[str, dict[str, Any]]:
    found = db.execute("SELECT id, state FROM sessions WHERE id GLOB ?", [f"{Pruning.SINK_PREFIX}*"])
    return {name: json.loads(state) for name, state in found}


def old_sessions(db: Connection, before: datetime) -> list[str]:
    """Those whose first event is old, or that have no events and only old records."""
    found = db.execute(
        "SELECT id FROM sessions WHERE coalesce("
        f"(SELECT {EVENT_TIME} < ? FROM events WHERE session = sessions.id ORDER BY seq LIMIT 1), {_LAST_WRITTEN} < ?)",
        [time_text(before), records.to_micros(before)],
    )
    return [session for (session,) in found]


def _without_zeroing(db: Connection, work: Callable[[Connection, Any], T], argument: object) -> T:
    """Zeroing the pages that a removal frees takes as much room in the log as they had in the file."""
    db.execute("PRAGMA secure_delete = FAST")
    try:
        return work(db, argument)
    finally:
        db.execute("PRAGMA secure_delete = ON")


def _plan(db: Connection, me: leases.Holder, run: Pruning, session: str) -> Cut | None:
    last_seq, last_written, has_spared_records = db.execute(
        f"SELECT last_seq, CASE WHEN NOT {_HAS_EVENTS} THEN {_LAST_WRITTEN} END, "
        f"EXISTS (SELECT 1 FROM records WHERE kind IN {_LISTED} AND session IN (sessions.id, parent)) "
        "FROM sessions WHERE id = ?",
        [json.dumps(kinds_with(pruning="spares_session")), session],
    ).fetchone()
    events = rows.events(db, session=session, types=run.EVENT_TYPES, limit=run.EVENTS_PER_CUT)
    if len(events) == run.EVENTS_PER_CUT and all(event.type != "turn_end" for event in events):
        events = rows.events(db, session=session, turn=events[0].turn, types=run.EVENT_TYPES)  # it has that many steers
    return run.plan(
        session,
        events,
        last_seq=last_seq,
        last_written=records.from_micros(last_written),
        in_turn=leases.is_held(db, me, session),
        has_spared_records=bool(has_spared_records),
        jobs=[job.data for job in records.page(db, RecordKind.JOB, session=session)],
    )


def _cut(db: Connection, session: str, cut: Cut) -> dict[str, int]:
    """Gives how much went."""
    db.execute("UPDATE log_floor SET position = ?", [rows.head(db)])
    db.execute("UPDATE sessions SET token = token + 1 WHERE id = ?", [session])
    turns.remove(db, session, cut.through_seq)
    events = db.execute("DELETE FROM events WHERE session = ? AND seq <= ?", [session, cut.through_seq]).rowcount
    records.apply(db, session, Batch(records=cut.speakers))
    if not cut.whole:
        removed = [_remove_records(db, session, kind, cut.turns) for kind in kinds_with(pruning="with_turn")]
        return {"events": events, "records": sum(removed)}
    (created,) = db.execute("SELECT created FROM sessions WHERE id = ?", [session]).fetchone()
    return {"sessions": int(created is not None), "events": events, "records": _remove_session(db, session)}


def _remove_records(db: Connection, session: str, kind: str, keys: Collection[str]) -> int:
    named = [(kind, session, key) for key in keys]
    return db.executemany("DELETE FROM records WHERE kind = ? AND session = ? AND key = ?", named).rowcount


def _last_seq_if_idle(db: Connection, me: leases.Holder, session: str) -> int | None:
    (last_seq,) = db.execute("SELECT last_seq FROM sessions WHERE id = ?", [session]).fetchone()
    return None if leases.is_held(db, me, session) else int(last_seq)


def _find_leftovers(db: Connection, me: leases.Holder, session: str) -> list[_Leftovers]:
    """In parts that are each one short write."""
    if (last_seq := _last_seq_if_idle(db, me, session)) is None:
        return []
    stale = "SELECT key FROM keys WHERE session = ?1 AND turn NOT IN (SELECT turn FROM events WHERE session = ?1)"
    keys = [key for (key,) in db.execute(stale, [session])]
    of_kind = "FROM records WHERE kind = ? AND session = ?"
    unlisted = {key for (key,) in db.execute(f"SELECT key {of_kind}", [RecordKind.REQUEST_PIECE, session])}
    lists = f"SELECT coalesce(json_extract(data, '$.pieces'), '[]') {of_kind}"
    with closing(db.execute(lists, [RecordKind.REQUEST, session])) as requests:
        while unlisted and (request := requests.fetchone()):
            unlisted.difference_update(msgspec.json.decode(request[0]))
    pieces = sorted(unlisted)
    starts = range(0, max(len(keys), len(pieces)), _LEFTOVERS_PER_WRITE)
    parts = [slice(start, start + _LEFTOVERS_PER_WRITE) for start in starts]
    return [_Leftovers(session, last_seq, keys[part], pieces[part]) for part in parts]


def _remove_session(db: Connection, session: str) -> int:
    """Gives the number of records that went."""
    search.forget(db, session)
    db.execute("DELETE FROM messages WHERE session = ?", [session])
    db.execute("DELETE FROM keys WHERE session = ?", [session])
    db.execute("DELETE FROM notes WHERE session = ? AND place = 'session:' || session", [session])
    db.execute(
        "UPDATE sessions SET created = NULL, updated = NULL, message_count = 0, state = '{}' WHERE id = ?", [session]
    )
    count = db.execute("DELETE FROM records WHERE session = ? AND kind != ?", [session, RecordKind.SPEAKER]).rowcount
    if db.execute("SELECT 1 FROM sessions WHERE id = ? AND noted IS NULL", [session]).fetchone():
        db.execute("DELETE FROM records WHERE session = ?", [session])
    return count
