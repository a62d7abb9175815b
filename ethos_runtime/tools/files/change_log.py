"""What the calls of a turn need in order to have their changes to files kept for an undo."""

import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

if TYPE_CHECKING:
    from ...store import StoredRecord


class ChangeLog(Struct, kw_only=True):
    """The old contents are kept in the workspace's vault, under the id of the outermost turn."""

    turn: str
    # Whether a model makes the turn's calls, and so works from what it remembers of a file.
    has_model: bool
    # Tells the store which vault the turn uses. It is awaited before the first change, so no crash can hide one.
    announce: Callable[[str], Coroutine[Any, Any, None]]
    # What the store was told, once it has been.
    record: "StoredRecord | None" = None
    # Held during each of the turn's commits.
    lock: threading.Lock = field(default_factory=threading.Lock)
