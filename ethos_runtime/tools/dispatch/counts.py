"""Takes back what watchers have counted in `call.state` for a call that they are going to see a second time.

Nothing shows whether a number is a sum, a maximum or a time, or whether another call relied on an entry. So the state
is only ever put back whole, to what it once was. Where that would lose another call, this one counts twice.
"""

import math
from collections import deque
from collections.abc import Collection, Coroutine, Generator
from contextlib import suppress
from dataclasses import is_dataclass
from operator import is_
from types import MemberDescriptorType, SimpleNamespace, coroutine
from typing import Any, TypeVar

from msgspec import Struct

from ..scope import Scope
from ..watchers import package_of

T = TypeVar("T")
# A dict's entries, an object's fields, or the items of a list, a set or a deque.
_Contents = dict[Any, Any] | list[Any]
# By id, each thing in the state that holds others, with its contents at one moment.
_Snapshot = dict[int, tuple[Any, _Contents]]

_DEPTH = 4


class Stretch(Struct):
    """A time in which the watchers saw only one call. Times are numbers from the turn's `consults`."""

    began: int
    # When the watchers first saw that call.
    first: int
    before: _Snapshot
    ended: int = 0
    after: _Snapshot = {}
    is_void: bool = False


class Counts:
    """What the watchers did to the state for one call."""

    def __init__(self, scope: Scope, packages: Collection[str]) -> None:
        self._shared, self._packages = scope.shared, packages
        self._first: int | None = None

    @coroutine
    def during(self, consulting: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Await this in its place. Between two of its waits nothing else runs, so each change there is its own."""
        thrown: BaseException | None = None
        while True:
            stretch = self._begin()
            try:
                waits_for = consulting.throw(thrown) if thrown else consulting.send(None)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                stretch.ended, stretch.after = next(self._shared.consults), self._snapshot()
            try:
                thrown = yield waits_for
            except BaseException as error:
                thrown = error

    def take_back(self) -> None:
        """Go back to the earliest moment since which the watchers have seen only whole calls that are taken back."""
        stretches = self._shared.stretches
        self._forget_if_disturbed()
        for stretch in stretches:
            stretch.is_void |= stretch.first == self._first
        earliest, start = math.inf, len(stretches)
        for place, stretch in reversed(list(enumerate(stretches))):
            if not stretch.is_void:
                break
            if (earliest := min(earliest, stretch.first)) == stretch.began:
                start = place
        if start < len(stretches):
            for holder, contents in stretches[start].before.values():
                if not _are_same(_contents(holder), contents):
                    _fill(holder, contents)
            del stretches[start:]
        if stretches:
            stretches[-1].ended = next(self._shared.consults)

    def _begin(self) -> Stretch:
        stretches, now = self._shared.stretches, self._forget_if_disturbed()
        if self._first is None:
            self._first = now
        if not (stretches and stretches[-1].first == self._first):
            stretches.append(Stretch(now, self._first, stretches[-1].after if stretches else self._snapshot()))
        return stretches[-1]

    def _forget_if_disturbed(self) -> int:
        """There is no way back past anything else that has seen or changed the state. Gives the time."""
        stretches, now = self._shared.stretches, next(self._shared.consults)
        if stretches and not (
            now == stretches[-1].ended + 1
            and all(_are_same(_contents(holder), contents) for holder, contents in stretches[-1].after.values())
        ):
            stretches.clear()
        return now

    def _snapshot(self) -> _Snapshot:
        found: _Snapshot = {}
        holders = [self._shared.watcher_state]
        for _ in range(_DEPTH):
            inner: list[Any] = []
            for holder in holders:
                found[id(holder)] = holder, (contents := _contents(holder))
                # By kind first, since a watcher may keep a number for each of many thousands of files.
                values = contents.values() if isinstance(contents, dict) else ()
                if kinds := set(filter(self._holds_counts, set(map(type, values)))):
                    inner += (value for value in values if type(value) in kinds)
            holders = inner
        return found

    def _holds_counts(self, kind: type) -> bool:
        """Another library's object, such as a lock or a client, would break if its fields were put back."""
        is_plain = issubclass(kind, dict | list | set | deque | SimpleNamespace)
        return is_plain or package_of(kind) in self._packages or is_dataclass(kind)


def _contents(holder: Any) -> _Contents:
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, list | set | deque):
        return list(holder)
    found = dict(getattr(holder, "__dict__", {}))
    for slot in _slots(holder):
        with suppress(AttributeError):  # it has no value yet
            found[slot] = slot.__get__(holder)
    return found


def _slots(holder: object) -> list[MemberDescriptorType]:
    """Fields are reached through these and `__dict__`, so none of the class's own code runs or can refuse."""
    classes = (vars(kind) for kind in type(holder).__mro__ if "__slots__" in vars(kind))
    return [one for names in classes for one in names.values() if isinstance(one, MemberDescriptorType)]


def _are_same(one: _Contents, other: _Contents) -> bool:
    if isinstance(one, dict) and isinstance(other, dict) and not all(map(is_, one.values(), other.values())):
        return False
    return len(one) == len(other) and all(map(is_, one, other))


def _fill(holder: Any, contents: _Contents) -> None:
    if isinstance(holder, dict) or isinstance(contents, list):
        holder.clear()
        (holder.update if isinstance(holder, dict | set) else holder.extend)(contents)
        return
    if hasattr(holder, "__dict__"):
        _fill(vars(holder), {name: value for name, value in contents.items() if isinstance(name, str)})
    for slot in _slots(holder):
        if slot in contents:
            slot.__set__(holder, contents[slot])
        else:
            with suppress(AttributeError):
                slot.__delete__(holder)
