"""What a turn may do, as plain data, and the one way in which that is narrowed."""

import operator
import os
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from attrs import NOTHING, field, fields, frozen

from .files.confinement import Workspace, within

Number = TypeVar("Number", int, float)

DEFAULT_MAX_TOOL_CALLS = 500


def lowest(ceiling: Number | None, wish: Number | None) -> Number | None:
    return min((value for value in (ceiling, wish) if value is not None), default=None)


def _first(ours: Any, _: Any) -> Any:
    return ours


def _in_both(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(set(theirs).__contains__, ours))


def _in_either(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys((*ours, *theirs)))


def _overlap(ours: tuple[str, ...] | None, theirs: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """The folders that lie within both sets."""
    if ours is None or theirs is None or ours == theirs:
        return ours
    return tuple({max(a, b, key=len): None for a in ours for b in theirs if within(a, b) or within(b, a)})


def _rule(stricter: Callable[[Any, Any], Any], default: Any = NOTHING) -> Any:
    """A field of `Rules`, with the function that makes one value of two."""
    return field(default=default, metadata={"stricter": stricter})


@frozen(kw_only=True)
class Rules:
    """What a turn may do, without the tools' code. A pause and a job store them, and a child turn inherits them.

    The fields are stored as JSON, so none can be renamed, and a new one needs a default.
    """

    tools: tuple[str, ...] = _rule(_in_both)
    root: str = _rule(_first)
    confined: bool = _rule(operator.or_)
    # None means the root alone, or anywhere if not `confined`.
    read_roots: tuple[str, ...] | None = _rule(_overlap, None)
    write_roots: tuple[str, ...] | None = _rule(_overlap, None)
    unwritable: tuple[str, ...] = _rule(_in_either, ())
    deny_rules: tuple[str, ...] = _rule(_in_either, ())
    approvals: bool = _rule(operator.or_, True)
    asks_after_untrusted: bool = _rule(operator.or_, False)
    network_allow: tuple[tuple[str, ...], ...] = _rule(_in_either, ())
    network_deny: tuple[str, ...] = _rule(_in_either, ())
    max_tool_calls: int = _rule(min, DEFAULT_MAX_TOOL_CALLS)
    max_calls_per_script: int | None = _rule(lowest, None)
    max_model_calls: int = _rule(min, 1000)
    max_steps: int = _rule(min, 100)
    max_cost_usd: float | None = _rule(lowest, None)

    @classmethod
    def of(cls, tools: Iterable[str], files: Workspace, **limits: Any) -> Self:
        """The lists that `&` joins have no repeats, so that narrowing the rules by themselves changes nothing."""
        limits |= {name: tuple(dict.fromkeys(value)) for name, value in limits.items() if isinstance(value, tuple)}
        return cls(
            tools=tuple(tools),
            root=str(files.root),
            confined=files.options.confine_to_workspace,
            read_roots=files.read_roots,
            write_roots=files.write_roots,
            unwritable=tuple(dict.fromkeys(files.unwritable)),
            **limits,
        )

    def __and__(self, other: Self) -> Self:
        """What both allow. Relative paths go on starting at this side's root."""
        ours, theirs = self._values(beside=other), other._values(beside=self)
        return type(self)(**{one.name: one.metadata["stricter"](ours[one.name], theirs[one.name]) for one in _FIELDS})

    def _values(self, beside: Self) -> dict[str, Any]:
        """With the reach of files spelled out, unless it means the same on both sides as it is."""
        values = {one.name: getattr(self, one.name) for one in _FIELDS}
        for roots in ("read_roots", "write_roots"):
            is_same = (self.root, self.confined, None) == (beside.root, beside.confined, getattr(beside, roots))
            if values[roots] is None and not is_same:
                values[roots] = (os.path.realpath(self.root) if self.confined else "/",)
        return values


_FIELDS = fields(Rules)
