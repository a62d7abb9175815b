"""What a script gets for `import re`.

Monty's engine does the matching. Its replacement templates, and its way from an empty match to the next, are not
CPython's, so both are done here.
"""

import re
from typing import Any

from .patterns import ASCII, DOTALL, IGNORECASE, MULTILINE, UNICODE, VERBOSE, Syntax

NOFLAG, A, I, M, S, U, X = 0, ASCII, IGNORECASE, MULTILINE, DOTALL, UNICODE, VERBOSE  # noqa: E741
error = PatternError = re.error
escape = re.escape

_CACHED_PATTERNS = 128
_TEMPLATE_TOKEN = r"[^\\]+|\\(?:g<[^>]*>|[0-7]{3}|0[0-7]?|[0-9][0-9]?|.|\Z)"
_TEMPLATE_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}

_patterns: dict[tuple[str, int], "Pattern"] = {}


class Pattern:
    def __init__(self, pattern: str, flags: int) -> None:
        re.compile(pattern, flags)  # raises as CPython does
        self._syntax = syntax = Syntax(pattern, flags)
        self.pattern, self.groups, self.groupindex = pattern, syntax.groups, syntax.groupindex
        self.flags = syntax.flags if syntax.flags & ASCII else syntax.flags | UNICODE
        self._engine_flags = syntax.flags & (IGNORECASE | MULTILINE | DOTALL)
        self._is_stepwise = syntax.can_be_empty and syntax.can_consume
        self._engines: dict[tuple[bool, int], Any] = {}
        self._template: tuple[str | None, list[Any], str] = (None, [], "")

    def search(self, string: str) -> Any:
        return self._engine(string).search(string)

    def match(self, string: str) -> Any:
        return self._engine(string).match(string)

    def fullmatch(self, string: str) -> Any:
        return self._engine(string).fullmatch(string)

    def finditer(self, string: str) -> Any:
        return iter(self._matches(string, 0))

    def findall(self, string: str) -> Any:
        if not self._is_stepwise:
            return self._engine(string).findall(string)
        if self.groups > 1:
            return [found.groups("") for found in self._matches(string, 0)]
        return [found[self.groups] or "" for found in self._matches(string, 0)]

    def split(self, string: str, maxsplit: int = 0) -> Any:
        if not self._is_stepwise:
            return self._engine(string).split(string, maxsplit)
        pieces, end = [], 0
        for found in self._matches(string, maxsplit):
            pieces += [string[end : found.start()], *found.groups()]
            end = found.end()
        return [*pieces, string[end:]]

    def sub(self, repl: Any, string: str, count: int = 0) -> Any:
        if isinstance(repl, str) and not self._is_stepwise:
            return self._engine(string).sub(self._read_template(repl)[2], string, count)
        return self.subn(repl, string, count)[0]

    def subn(self, repl: Any, string: str, count: int = 0) -> tuple[str, int]:
        parts = self._read_template(repl)[1] if isinstance(repl, str) else None
        pieces, end, matches = [], 0, self._matches(string, count)
        for found in matches:
            pieces.append(string[end : found.start()])
            if parts is None:
                replacement = repl(found)
                pieces.append("" if replacement is None else replacement)
            else:
                pieces += [part if isinstance(part, str) else found[part] or "" for part in parts]
            end = found.end()
        return "".join([*pieces, string[end:]]), len(matches)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and (self.pattern, self.flags) == (other.pattern, other.flags)

    def __hash__(self) -> int:
        return hash(self.pattern)

    def __repr__(self) -> str:
        names = {I: "IGNORECASE", M: "MULTILINE", S: "DOTALL", X: "VERBOSE", A: "ASCII"}
        flags = "|".join([f"re.{name}" for flag, name in names.items() if self.flags & flag])
        return f"re.compile({repr(self.pattern)[:200]}{flags and ', '}{flags})"

    def _engine(self, text: str) -> Any:
        if not isinstance(text, str):
            re.search("", text)  # raises as CPython does
        key = self._syntax.disputes(text)
        if key not in self._engines:
            self._engines[key] = re.compile(self._syntax.spelled(key[0], key[1] > 0), self._engine_flags)
        return self._engines[key]

    def _matches(self, text: str, most: int) -> list[Any]:
        engine = self._engine(text)
        if most < 0:
            return []
        if not self._is_stepwise:
            return list(engine.finditer(text))[: most or None]
        # Monty cannot search from a position. So each search gets the rest of the text, behind as much of what came
        # before as the pattern could look back at.
        looks_back = re.search(r"\(\?<[=!]", self.pattern) is not None
        reach = 1 if not looks_back else len(text) if re.search(r"\{|\\[1-9]|P=", self.pattern) else len(self.pattern)
        matches: list[Any] = []
        position, was_empty = 0, False
        while not most or len(matches) < most:
            behind = min(position, reach)
            guarded = f"(?<=(?s:.){{{behind}}})(?:{engine.pattern})(?<=(?s:.){{{behind + was_empty}}})"
            if (found := re.search(guarded, text[position - behind :], self._engine_flags)) is None:
                break
            matches.append(_MatchInRest(found, text, position - behind, self.groupindex))
            position, was_empty = matches[-1].end(), found[0] == ""
        return matches

    def _read_template(self, template: str) -> Any:
        """The template, its texts and group numbers, and a spelling that Monty expands rightly."""
        if template != self._template[0]:
            parts = [self._template_part(token) for token in re.findall(_TEMPLATE_TOKEN, template, DOTALL)]
            safe = [part.replace("\\", "\\\\") if isinstance(part, str) else f"\\g<{part}>" for part in parts]
            self._template = template, parts, "".join(safe)
        return self._template

    def _template_part(self, token: str) -> Any:
        if token[0] != "\\":
            return token
        rest = token[1:]
        if re.fullmatch("0[0-7]*|[0-3][0-7]{2}", rest):
            return chr(int(rest, 8))
        if reference := re.fullmatch("g<(.+)>|([0-9][0-9]?)", rest):
            name = reference[1] or reference[2]
            if not name.isdigit() and name not in self.groupindex:
                raise IndexError(f"unknown group name {name!r}")
            if name.isdigit() and int(name) > self.groups:
                raise error(f"invalid group reference {name}")
            return self.groupindex.get(name) or int(name)
        if rest not in _TEMPLATE_ESCAPES and re.match(r"[0-9A-Za-z]|\Z", rest):
            raise error(f"bad escape {token}")
        return _TEMPLATE_ESCAPES.get(rest, token)


class _MatchInRest:
    """A match that was found in the end of a text, with its positions in the whole."""

    def __init__(self, found: Any, string: str, offset: int, names: dict[str, int]) -> None:
        # The match itself would keep its copy of the text alive.
        self._texts, self._names, self.string = (found[0], *found.groups()), names, string
        spans = [found.span(group) for group in range(len(self._texts))]
        self._spans = [span if span[0] < 0 else (span[0] + offset, span[1] + offset) for span in spans]

    def __getitem__(self, group: Any) -> Any:
        return self._texts[self._number(group)]

    def group(self, first: Any = 0, *others: Any) -> Any:
        return tuple([self[group] for group in (first, *others)]) if others else self[first]

    def groups(self, default: Any = None) -> Any:
        return tuple([default if text is None else text for text in self._texts[1:]])

    def groupdict(self, default: Any = None) -> Any:
        return {name: self.groups(default)[number - 1] for name, number in self._names.items()}

    def span(self, group: Any = 0) -> Any:
        return self._spans[self._number(group)]

    def start(self, group: Any = 0) -> Any:
        return self.span(group)[0]

    def end(self, group: Any = 0) -> Any:
        return self.span(group)[1]

    def __repr__(self) -> str:
        return f"<re.Match object; span={self.span()}, match={repr(self[0])[:50]}>"

    def _number(self, group: Any) -> int:
        number = self._names.get(group, group)
        if not isinstance(number, int) or not 0 <= number < len(self._texts):
            raise IndexError("no such group")
        return number


Match = (re.Match, _MatchInRest)


def compile(pattern: Any, flags: int = 0) -> Pattern:
    if known := _patterns.get((pattern, flags)):
        return known
    if isinstance(pattern, Pattern):
        if flags:
            raise ValueError("cannot process flags argument with a compiled pattern")
        return pattern
    if len(_patterns) >= _CACHED_PATTERNS:
        _patterns.clear()
    return _patterns.setdefault((pattern, flags), Pattern(pattern, flags))


def search(pattern: Any, string: str, flags: int = 0) -> Any:
    return compile(pattern, flags).search(string)


def match(pattern: Any, string: str, flags: int = 0) -> Any:
    return compile(pattern, flags).match(string)


def fullmatch(pattern: Any, string: str, flags: int = 0) -> Any:
    return compile(pattern, flags).fullmatch(string)


def finditer(pattern: Any, string: str, flags: int = 0) -> Any:
    return compile(pattern, flags).finditer(string)


def findall(pattern: Any, string: str, flags: int = 0) -> Any:
    return compile(pattern, flags).findall(string)


def split(pattern: Any, string: str, maxsplit: int = 0, flags: int = 0) -> Any:
    return compile(pattern, flags).split(string, maxsplit)


def sub(pattern: Any, repl: Any, string: str, count: int = 0, flags: int = 0) -> Any:
    return compile(pattern, flags).sub(repl, string, count)


def subn(pattern: Any, repl: Any, string: str, count: int = 0, flags: int = 0) -> Any:
    return compile(pattern, flags).subn(repl, string, count)
