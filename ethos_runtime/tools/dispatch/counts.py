"""Takes back what watchers have counted in `call.state` for a call that they are going to see a second time."""

from collections import Counter, deque
from collections.abc import Collection, Coroutine, Generator
from contextlib import suppress
from dataclasses import is_dataclass
from numbers import Number
from operator import is_
from types import SimpleNamespace, coroutine
from typing import Any, TypeVar

from ..scope import Scope
from ..watchers import package_of

T = TypeVar("T")
# A dict's entries, an object's fields, or the items of a list, a set or a deque.
_Contents = dict[Any, Any] | list[Any]
# By id, each thing in the state that holds others, with its contents at one moment.
_Snapshot = dict[int, tuple[Any, _Contents]]

_DEPTH = 4


class Counts:
    """What the watchers did to the state for one call, as apart from what they did for others meanwhile."""

    def __init__(self, scope: Scope, packages: Collection[str]) -> None:
        self._shared, self._packages = scope.shared, packages
        # The state before and after each stretch in which the watchers saw only this call.
        self._steps: list[tuple[_Snapshot, _Snapshot]] = []
        self._last_consult: int | None = None

    @coroutine
    def during(self, consulting: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Await this in its place. Between two of its waits nothing else runs, so each change there is its own."""
        thrown: BaseException | None = None
        while True:
            before = self._steps.pop()[0] if self._has_just_consulted() and self._steps else self._snapshot()
            try:
                waits_for = consulting.throw(thrown) if thrown else consulting.send(None)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                self._steps.append((before, self._snapshot()))
                self._last_consult = next(self._shared.consults)
            try:
                thrown = yield waits_for
            except BaseException as error:
                thrown = error

    def take_back(self) -> None:
        """Once the watchers have seen another call, only what adds up is taken back. That call may need the rest."""
        is_alone = self._has_just_consulted() and len(self._steps) == 1
        while self._steps:
            before, after = self._steps.pop()
            for key, (holder, new) in after.items():
                old = before[key][1] if key in before else None
                if not (is_alone and _are_same(_contents(holder), new)):
                    _subtract(holder, old, new)
                elif old is not None and not _are_same(old, new):
                    _fill(holder, old)

    def _has_just_consulted(self) -> bool:
        return next(self._shared.consults) - 1 == self._last_consult

    def _snapshot(self) -> _Snapshot:
        found: _Snapshot = {}
        holders = [self._shared.watcher_state]
        for _ in range(_DEPTH):
            inner: list[Any] = []
            for holder in holders:
                found[id(holder)] = holder, (contents := _contents(holder))
                inner += filter(self._holds_counts, contents.values()) if isinstance(contents, dict) else ()
            holders = inner
        return found

    def _holds_counts(self, value: object) -> bool:
        """Another library's object, such as a lock or a client, would break if its fields were put back."""
        is_plain = isinstance(value, dict | list | set | deque | SimpleNamespace)
        return is_plain or package_of(value) in self._packages or is_dataclass(type(value))


def _contents(holder: Any) -> _Contents:
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, list | set | deque):
        return list(holder)
    slots = {name: getattr(holder, name) for name in getattr(holder, "__slots__", ()) if hasattr(holder, name)}
    return {**getattr(holder, "__dict__", {}), **slots}


def _are_same(one: _Contents, other: _Contents) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(value is other[key] for key, value in one.items())
    return len(one) == len(other) and all(map(is_, one, other))


def _fill(holder: Any, contents: _Contents) -> None:
    if isinstance(contents, list):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(contents)
        return
    now = dict(_contents(holder))
    for key in now.keys() - contents.keys():
        holder.pop(key) if isinstance(holder, dict) else object.__delattr__(holder, key)
    for key, value in contents.items():
        if key not in now or now[key] is not value:
            holder.__setitem__(key, value) if isinstance(holder, dict) else object.__setattr__(holder, key, value)


def _subtract(holder: Any, old: Any, new: Any) -> None:
    """Take off what was added to numbers and sequences. `old` is None for a holder that was made with the count."""
    now: Any = _contents(holder)
    if isinstance(holder, list | deque):
        added = Counter(map(id, new)) - Counter(map(id, old or ()))
        for place in reversed(range(len(now))):
            if added[id(now[place])]:
                added[id(now[place])] -= 1
                del holder[place]
    elif isinstance(new, dict):
        for key in new.keys() & now.keys():
            has_start = old is not None and key in old
            start = old[key] if has_start else 0
            if all(isinstance(one, Number) and not isinstance(one, bool) for one in (start, new[key], now[key])):
                with suppress(TypeError):  # such as a Decimal and a float
                    # A new number need not have begun at 0, unless it is seen to grow or it is a first count.
                    if has_start or now[key] > new[key] or (old is not None and now[key] == new[key] == 1):
                        now[key] = start if now[key] == new[key] != start else now[key] - (new[key] - start)
        _fill(holder, now)
