"""A store that lives and dies with its process."""

from .store import MemoryStore

__all__ = ["MemoryStore"]
