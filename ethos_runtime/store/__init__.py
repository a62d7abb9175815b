"""The store contract, what every store needs to keep it, and the stores that need no server."""

from .abilities import KeepsRecords, Prunes, QueriesLog
from .contract import (
    Batch,
    DumpHeader,
    Lease,
    LeaseLost,
    MessageRecord,
    NoteKey,
    NotePiece,
    Record,
    SearchHit,
    SessionInfo,
    SessionRecord,
    Signal,
    Store,
    StoreError,
    StoreOpener,
)
from .dumps import checked_dump
from .erasure import erase_event, erase_state, revise_note, turns_to_erase
from .memory import MemoryStore
from .pruning import PruneReport, Pruning
from .records import RecordKind, StoredRecord
from .shared import position_of, search_words, wrong_tenant
from .sqlite import SqliteStore

__all__ = [
    "Batch",
    "DumpHeader",
    "KeepsRecords",
    "Lease",
    "LeaseLost",
    "MemoryStore",
    "MessageRecord",
    "NoteKey",
    "NotePiece",
    "PruneReport",
    "Prunes",
    "Pruning",
    "QueriesLog",
    "Record",
    "RecordKind",
    "SearchHit",
    "SessionInfo",
    "SessionRecord",
    "Signal",
    "SqliteStore",
    "Store",
    "StoreError",
    "StoreOpener",
    "StoredRecord",
    "checked_dump",
    "erase_event",
    "erase_state",
    "position_of",
    "revise_note",
    "search_words",
    "turns_to_erase",
    "wrong_tenant",
]
