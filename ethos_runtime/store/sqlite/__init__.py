"""The default store: one SQLite file that any number of processes on a machine can share."""

from .memory import MemoryStore
from .store import SqliteStore

__all__ = ["MemoryStore", "SqliteStore"]
