"""The store contract, what every store needs to keep it, and the stores that need no server."""

from .contract import (
    Batch,
    DumpHeader,
    Lease,
    LeaseLost,
    MessageRecord,
    NoteKey,
    NotePiece,
    PruneReport,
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
from .erasure import erase_event, erase_state, is_anothers, messages_left, revise_note, turns_to_erase
from .kinds import RecordKind, kinds_with
from .pruning import Pruning
from .records import StoredRecord
from .rules import position_of, search_words, wrong_tenant
from .sqlite import MemoryStore, SqliteStore
from .turns import TurnFilter, TurnInfo, metadata_entries

__all__ = [
    "Batch",
    "DumpHeader",
    "Lease",
    "LeaseLost",
    "MemoryStore",
    "MessageRecord",
    "NoteKey",
    "NotePiece",
    "PruneReport",
    "Pruning",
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
    "TurnFilter",
    "TurnInfo",
    "checked_dump",
    "erase_event",
    "erase_state",
    "is_anothers",
    "kinds_with",
    "messages_left",
    "metadata_entries",
    "position_of",
    "revise_note",
    "search_words",
    "turns_to_erase",
    "wrong_tenant",
]
