"""Takes back what watchers have counted for a call that they are going to see a second time."""

from collections import deque
from copy import copy
from typing import Any

from ..scope import Scope

_DEPTH = 3


class StateSnapshot:
    """`call.state` as it was before the watchers saw a call. It reaches into dicts, lists, sets and deques."""

    def __init__(self, scope: Scope) -> None:
        self._shared = scope.shared
        self._state = _copied(scope.shared.watcher_state, _DEPTH)
        self._first_consult = next(scope.shared.consults)

    def restore(self, own_consults: int) -> None:
        """If the watchers have seen another call meanwhile, all stays: to count twice is safer than not at all."""
        if next(self._shared.consults) == self._first_consult + own_consults + 1:
            self._shared.watcher_state.clear()
            self._shared.watcher_state.update(self._state)


def _copied(value: Any, depth: int) -> Any:
    if not (depth and isinstance(value, dict | list | set | deque)):
        return value
    duplicate = copy(value)
    if isinstance(duplicate, dict):
        for key, item in list(duplicate.items()):
            duplicate[key] = _copied(item, depth - 1)
    return duplicate
