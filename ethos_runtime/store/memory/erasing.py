"""Takes content out of the tables."""

from collections.abc import Collection
from datetime import datetime

from ...events import Event
from ..erasure import erase_event, erase_state, turns_to_erase
from ..records import REQUEST_KINDS, RecordKind, StoredRecord
from .tables import Tables


def delete_session(tables: Tables, session: str) -> bool:
    listed = session in tables.sessions and tables.sessions[session].created is not None
    _erase(tables, session)
    return listed


def forget_sender(tables: Tables, sender: str, tenant: str | None) -> list[str]:
    said: list[Event | StoredRecord] = [*tables.log.values(), *tables.records.find(RecordKind.SPEAKER)]
    written_in = {
        item.session: None
        for item in said
        if getattr(item, "sender", None) == sender and tables.sessions[item.session].tenant == tenant
    }
    for session in written_in:
        events = [tables.log[position] for position in tables.sessions[session].positions]
        speakers = tables.records.find(RecordKind.SPEAKER, session=session)
        _erase(tables, session, turns_to_erase(events, sender, speakers), sender)
    for position, event in tables.log.items():
        if getattr(event, "by", None) == sender and tables.sessions[event.session].tenant == tenant:
            tables.log[position], written_in[event.session] = erase_event(event), None
    tables.records.remove(kept for kept in tables.records.of() if (kept.tenant, kept.sender) == (tenant, sender))
    tables.notes = {key: note for key, note in tables.notes.items() if (key.tenant, key.sender) != (tenant, sender)}
    return list(written_in)


def _erase(tables: Tables, session: str, turns: Collection[str] | None = None, sender: str | None = None) -> None:
    """Erase those turns of the sender's, or with None the whole session."""
    for key, note in tables.notes.items():
        tables.notes[key] = [piece for piece in note if piece.session != session]
        if key.sender is not None and len(tables.notes[key]) < len(note):
            _erase_requests_of(tables, key.sender, key.tenant)
    if row := tables.sessions.get(session):
        row.token += 1
        row.free()
        for position in row.positions:
            if turns is None or tables.log[position].turn in turns:
                tables.log[position] = erase_event(tables.log[position])
        tables.records.erase(session, turns, sender)
        if row.noted:
            _erase_requests_since(tables, row.noted, row.tenant)
            row.noted = None
        if turns is None or sender is None:
            row.messages, row.keys, row.state, row.created = [], {}, {}, None
        else:
            row.messages = [message for message in row.messages if message.turn not in turns]
            row.state = erase_state(row.state, sender)
    for child in [name for name, other in tables.sessions.items() if other.parent == session]:
        _erase(tables, child)


def _erase_requests_since(tables: Tables, noted: datetime, tenant: str | None) -> None:
    """They may quote what a session added to a shared note."""
    requests = (request for kind in REQUEST_KINDS for request in tables.records.find(kind))
    going = [one for one in requests if one.tenant == tenant and one.written and one.written >= noted]
    tables.records.remove(going)
    for session in {request.session for request in going}:
        tables.sessions[session].token += 1


def _erase_requests_of(tables: Tables, sender: str, tenant: str | None) -> None:
    """Those of each session that they wrote in, which may quote their own note."""
    for session, row in tables.sessions.items():
        senders = (getattr(tables.log[position], "sender", None) for position in row.positions)
        if row.tenant == tenant and sender in senders:
            tables.records.remove([one for one in tables.records.of(session) if one.kind in REQUEST_KINDS])
            row.token += 1
