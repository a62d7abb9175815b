"""Iterators that are lazy, where Monty's own are lists.

Monty can stop for a tool call or a file inside `for`, `map` and `next`, but not while a built-in such as `sum` pulls
from an iterator. So whatever would hand a lazy iterator to a built-in first pulls from it here.
"""

import itertools
from collections import deque
from typing import Any


def _source(items: Any) -> Any:
    """An iterator over the items. An open file is read now, since a built-in that pulls from it later could not."""
    if type(items).__name__ in ("TextIOWrapper", "BufferedReader"):
        items.seek(items.tell())
    return iter(items)


class Generator:
    """A generator expression. `step` turns each item of the source into a list of one value, or of none."""

    def __init__(self, source: Any, step: Any) -> None:
        self._source, self._step = _source(source), step

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        for item in self._source:
            try:
                values = self._step(item)
            except BaseException as error:
                self._source = iter(())
                if isinstance(error, StopIteration):
                    raise RuntimeError("generator raised StopIteration") from error
                raise
            if values:
                return values[0]
        self._source = iter(())
        raise StopIteration

    def __repr__(self) -> str:
        return f"<generator object <genexpr> at {hex(id(self))}>"


class Chain:
    """The items of each iterable in turn."""

    def __init__(self, iterables: Any) -> None:
        self._iterables = iter(iterables)
        self._current: Any = iter(())

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        while True:
            for item in self._current:
                return item
            self._current = _source(next(self._iterables))


class _StrictZip:
    def __init__(self, iterables: Any) -> None:
        self._rows = map(_together, *iterables, strict=True)  # type: ignore[call-overload]

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._rows)
        except ValueError as error:
            if str(error).startswith("map() argument"):
                raise ValueError(str(error).replace("map", "zip")) from None
            raise


_LAZY = (Generator, Chain, _StrictZip, map, filter)


def _together(*items: Any) -> Any:
    return items


def lazy_enumerate(iterable: Any, start: int = 0) -> Any:
    return map(lambda number, item: (number, item), itertools.count(start | 0), _source(iterable))


def lazy_zip(*iterables: Any, strict: bool = False) -> Any:
    if not iterables:
        return iter(())
    sources = [_source(iterable) for iterable in iterables]
    return _StrictZip(sources) if strict else map(_together, *sources)


def lazy_reversed(items: Any) -> Any:
    if type(items) is not list:
        return iter(reversed(items))
    places = itertools.takewhile(lambda place: place < len(items), range(len(items) - 1, -1, -1))
    return map(lambda place: items[place], places)


def lazy_any(items: Any) -> bool:
    for item in items:
        if item:
            return True
    return False


def lazy_all(items: Any) -> bool:
    for item in items:
        if not item:
            return False
    return True


def islice(items: Any, *bounds: Any) -> Any:
    itertools.islice((), *bounds)  # raises for bad bounds
    wanted = slice(*bounds)
    start, step = wanted.start or 0, wanted.step or 1
    places = itertools.count() if wanted.stop is None else range(max(start, wanted.stop))
    return Generator(
        map(_together, places, _source(items)),
        lambda pair: [pair[1]] if pair[0] >= start and (pair[0] - start) % step == 0 else [],
    )


def drained(items: Any) -> Any:
    """The argument of a built-in that would take all of its items at once."""
    return [item for item in items] if isinstance(items, _LAZY) else items


def extreme(choose: Any, items: Any, key: Any, **options: Any) -> Any:
    """`min` or `max` with a key, which is computed as each item arrives."""
    if key is None or not isinstance(items, _LAZY):
        return choose(drained(items), key=key, **options)
    pairs = [(key(item), item) for item in items]
    return choose(pairs, key=lambda pair: pair[0])[1] if pairs else choose((), **options)


def extend(target: Any, items: Any) -> Any:
    """`target.extend(items)`. The items go in one by one, since a generator may be looking at the target."""
    if not isinstance(target, (list, deque)) or not _is_lazy(items):
        return target.extend(items)
    for item in items:
        target.append(item)
    return None


def update(target: Any, items: Any) -> Any:
    """`target.update(items)`, likewise."""
    if not isinstance(target, (set, dict)) or not _is_lazy(items):
        return target.update(items)
    for item in items:
        target.update([item])
    return None


def _is_lazy(items: Any) -> bool:
    return isinstance(items, _LAZY) or repr(type(items)).startswith("<class 'itertools.")


def iterator(value: Any) -> Any:
    """The result of a method that gives a list in Monty, and an iterator in CPython."""
    return iter(value) if type(value) is list else value
