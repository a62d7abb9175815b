"""The whole store as records, and back."""

from attrs import evolve

from ..contract import DumpHeader, MessageRecord, NotePiece, Record, SessionRecord
from ..records import StoredRecord
from ..shared import not_empty, position_of
from .tables import SessionRow, Tables


def dump(tables: Tables) -> list[Record]:
    sessions = {
        session: row
        for session, row in tables.sessions.items()
        if row.positions or row.pruned or row.state or tables.records.of(session)
    }
    kept = [tables.records.read(one.session, one.kind, one.key) for one in tables.records.of()]
    pruned = any(row.pruned for row in sessions.values())
    records: list[Record] = [DumpHeader(floor=tables.head if pruned else 0)] if kept or pruned else []
    records += [
        SessionRecord(
            id=session,
            tenant=row.tenant,
            parent=row.parent,
            created=row.created,
            updated=tables.log[row.positions[-1]].time if row.positions else None,
            state=row.state,
            keys=dict(row.keys),
            pruned=row.pruned,
            noted=row.noted if kept else None,
        )
        for session, row in sessions.items()
    ]
    for session, held in sessions.items():
        records += (MessageRecord(session=session, message=message) for message in held.messages)
    records += (evolve(event, cursor=str(position)) for position, event in tables.log.items())
    records += filter(None, kept)
    return [*records, *(piece for note in tables.notes.values() for piece in note)]


def restore(tables: Tables, records: list[Record]) -> None:
    if tables.head or any(tables.notes.values()) or tables.records.of():
        raise not_empty()
    for item in records:
        if isinstance(item, SessionRecord):
            row = tables.sessions.setdefault(item.id, SessionRow(None, None))
            row.tenant, row.parent, row.created = item.tenant, item.parent, item.created
            row.state, row.keys, row.token = item.state, dict(item.keys), row.token + 1
            row.pruned, row.noted = item.pruned, item.noted
            row.free()
        elif isinstance(item, MessageRecord):
            tables.sessions[item.session].messages.append(item.message)
        elif isinstance(item, NotePiece):
            tables.notes.setdefault(item.key, []).append(item)
            tables.mark_noted(item)
        elif isinstance(item, StoredRecord):
            tables.records.restore(item)
        elif isinstance(item, DumpHeader):
            tables.head = item.floor
        else:
            tables.add_event(tables.sessions[item.session], evolve(item, cursor=None), position_of(item.cursor))
