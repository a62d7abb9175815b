"""Globs and ignore rules, matched one path component at a time.

A `Matcher` stands for a folder: it holds what is left of each rule once the folder's own path has been matched.
So a file costs one test of its name, and a folder in which nothing can match is never read.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from ...tools import ToolError

_MAX_PATTERN_CHARS = 4096
_MAX_ALTERNATIVES = 1000
_MAGIC = re.compile(r"[*?\[\\]")
_ESCAPE_OR_SET = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:\w+:\]|\\.|[^]\\])*+)\]", re.DOTALL)
_BRACE_SYNTAX = re.compile(r"\\.|[{},]", re.DOTALL)
_NAMED_SETS = {
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "xdigit": "0-9a-fA-F",
    "space": " \t\r\n",
    "blank": " \t",
}


class Rule(NamedTuple):
    parts: tuple[str, ...]
    negated: bool = False
    folders_only: bool = False

    @classmethod
    def of(cls, pattern: str, *, anywhere: bool = False, negated: bool = False, folders_only: bool = False) -> Rule:
        parts: list[str] = ["**"] if anywhere else []
        for part in pattern.split("/"):
            if part not in ("", ".") and [part, *parts[-1:]] != ["**", "**"]:
                parts.append(part)
        return cls((*parts, "*") if parts[-1:] == ["**"] else tuple(parts), negated, folders_only)


class Matcher:
    """The last rule that matches a name decides."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = tuple(rule for rule in rules if rule.parts)
        # Each rule as it can meet a name here, where `**` spans no folder.
        here = [rule._replace(parts=rule.parts[1:]) if rule.parts[0] == "**" else rule for rule in self.rules]
        self._onward = [
            (at, _test(rule.parts[0]), rule._replace(parts=rule.parts[1:]))
            for at, rule in enumerate(here)
            if len(rule.parts) > 1
        ]
        final = [rule for rule in here if len(rule.parts) == 1]
        self.selects_folder = _selector(final)
        self.selects_file = _selector([rule for rule in final if not rule.folders_only])
        self._is_settled = not self._onward and all(rule.parts[0] == "**" for rule in self.rules)
        self._children: dict[tuple[int, ...], Matcher] = {}

    def enter(self, folder_name: str) -> Matcher:
        if self._is_settled:
            return self
        advanced = {at: rest for at, test, rest in self._onward if test(folder_name)}
        if (key := tuple(advanced)) not in self._children:
            rules = []
            for at, rule in enumerate(self.rules):
                rules += [rule] * (rule.parts[0] == "**") + ([advanced[at]] if at in advanced else [])
            # Of two equal rules, only the later can ever decide.
            unique = tuple(reversed(dict.fromkeys(reversed(rules))))
            self._children[key] = self if unique == self.rules else Matcher(unique)
        return self._children[key]


def file_filter(glob: str | None) -> Matcher | None:
    """A filter glob: without a slash it matches at any depth, and a leading `!` turns it around."""
    if not glob:
        return None
    negated = glob.startswith("!")
    rules = [Rule.of(one, anywhere="/" not in one, negated=negated) for one in alternatives(glob[negated:])]
    return Matcher([Rule.of("**"), *rules] if negated else rules)


def alternatives(pattern: str) -> list[str]:
    """The pattern with its `{a,b}` spelled out."""
    if len(pattern) > _MAX_PATTERN_CHARS or "\0" in pattern:
        raise ToolError("invalid_input", f"A glob cannot hold a NUL or be over {_MAX_PATTERN_CHARS} characters.")
    done, pending = [], [pattern]
    while pending:
        if cuts := _first_choice(one := pending.pop()):
            head, tail = one[: cuts[0]], one[cuts[-1] + 1 :]
            pending += (head + one[start + 1 : end] + tail for start, end in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        else:
            done.append(one)
        if len(done) + len(pending) > _MAX_ALTERNATIVES:
            raise ToolError("invalid_input", f"The glob has over {_MAX_ALTERNATIVES} alternatives. Use * for some.")
    return list(dict.fromkeys(done))


def is_literal(pattern: str) -> bool:
    return not _MAGIC.search(pattern)


def escape(path: str) -> str:
    return _MAGIC.sub(r"\\\g<0>", path)


def _first_choice(pattern: str) -> list[int] | None:
    """Where the braces and commas of an outermost `{a,b}` are."""
    open_braces: list[list[int]] = []
    found = None
    for token in _BRACE_SYNTAX.finditer(pattern):
        if token[0] == "{":
            open_braces.append([token.start()])
        elif token[0] == "," and open_braces:
            open_braces[-1].append(token.start())
        elif token[0] == "}" and open_braces and len(cuts := open_braces.pop()) > 1:
            found = [*cuts, token.start()]
    return found


def _selector(rules: list[Rule]) -> Callable[[str], bool]:
    """Tests a name against rules of one component. Most are a plain name or `*.suffix`, which need no regex."""
    parts = {rule.parts[0] for rule in rules if not rule.negated}
    names = frozenset(filter(is_literal, parts))
    suffixes = tuple(part[1:] for part in parts if part[0] == "*" and is_literal(part[1:]))
    others = [_translated(part) for part in sorted(parts - names) if part[0] != "*" or part[1:] not in suffixes]
    other = re.compile("|".join(others)).match if others else None
    negates = any(rule.negated for rule in rules)

    def selects(name: str) -> bool:
        if name in names or name.endswith(suffixes) or (other and other(name)):
            return not (negates and next(rule for rule in reversed(rules) if _test(rule.parts[0])(name)).negated)
        return False

    return selects


@lru_cache(maxsize=2048)
def _test(part: str) -> Callable[[str], object]:
    return part.__eq__ if is_literal(part) else re.compile(_translated(part)).match


@lru_cache(maxsize=2048)
def _translated(part: str) -> str:
    """fnmatch's regexes never backtrack far, but it has no backslash, `[^..]` or named sets."""

    def respell(found: re.Match[str]) -> str:
        if found[1]:
            return f"[{found[1]}]" if found[1] in "*?[" else found[1]
        members = re.sub(r"\[:(\w+):\]|\\(.)", lambda one: one[2] or _NAMED_SETS.get(one[1], ""), found[3])
        return f"[{'!' if found[2] else ''}{members}]"

    return fnmatch.translate(_ESCAPE_OR_SET.sub(respell, part))
