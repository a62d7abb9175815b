"""Takes old events and sessions out of the tables."""

from collections.abc import Collection

from ..contract import Batch
from ..pruning import Cut, Pruning
from ..records import RecordKind
from .tables import Tables


def prune(tables: Tables, pruning: Pruning, spare: Collection[str]) -> None:
    for session, row in tables.sessions.items():
        events = list(tables.events(session=session))
        written = [kept.written for kept in tables.records.of(session) if kept.kind != RecordKind.SPEAKER]
        cut = pruning.plan(
            session,
            events,
            last_seq=row.pruned + len(events),
            last_written=max(filter(None, written), default=None),
            in_turn=bool(row.inbox),
            has_spared_records=any(
                kept.kind in spare for name in (session, row.parent) if name for kept in tables.records.of(name)
            ),
            jobs=[job.data for job in tables.records.find(RecordKind.JOB, session=session)],
        )
        if cut:
            _cut(tables, session, cut, pruning)
    tables.positions = list(tables.log)


def _cut(tables: Tables, session: str, cut: Cut, pruning: Pruning) -> None:
    row, count = tables.sessions[session], cut.through_seq - tables.sessions[session].pruned
    for position in row.positions[:count]:
        del tables.log[position]
    del row.positions[:count]
    row.pruned, row.token = cut.through_seq, row.token + 1
    row.keys = {key: turn for key, turn in row.keys.items() if not cut.whole and turn not in cut.turns}
    if cut.whole:
        going = [kept for kept in tables.records.of(session) if kept.kind != RecordKind.SPEAKER]
    else:
        requests = tables.records.find(RecordKind.REQUEST, session=session)
        going = [request for request in requests if request.turn in cut.turns]
        needed = pruning.pieces_of(request.data for request in requests if request.turn not in cut.turns)
        pieces = tables.records.find(RecordKind.REQUEST_PIECE, session=session)
        going += [piece for piece in pieces if piece.key not in needed]
    tables.records.remove(going)
    pruning.count(sessions=cut.whole and row.created is not None, events=count, records=len(going))
    tables.records.apply(session, row.tenant, Batch(records=cut.speakers))
    if cut.whole:
        row.messages, row.state, row.created = [], {}, None
        if not row.noted:
            tables.records.remove(tables.records.of(session))
