"""The store contract, and the stores that need no server."""

from .contract import (
    Batch,
    Lease,
    LeaseLost,
    NoteKey,
    SearchHit,
    SessionInfo,
    Signal,
    Store,
    StoreError,
    StoreOpener,
)
from .memory import MemoryStore

__all__ = [
    "Batch",
    "Lease",
    "LeaseLost",
    "MemoryStore",
    "NoteKey",
    "SearchHit",
    "SessionInfo",
    "Signal",
    "Store",
    "StoreError",
    "StoreOpener",
]
