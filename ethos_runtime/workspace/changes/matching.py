"""Finds the text that an edit means: exactly if possible, or else with ever less regard for whitespace."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from ...tools import ToolError
from ..content import split_lines, with_lf
from .rewriting import MAX_EDITED_CHARS, Splice

_MAX_EXTRA_CHARS = 500
_LISTED_PLACES = 20

Span = tuple[int, int]


class Edited(NamedTuple):
    text: str
    replacements: int
    splices: Iterable[Splice]
    # Set when the match was tolerant.
    warning: str | None = None


def apply_edit(text: str, old: str, new: str, replace_all: bool, path: str, check: Callable[[], None]) -> Edited:
    if not old:
        raise ToolError("invalid_input", "old_string is empty. To create a file, use write_file.", path=path)
    if old == new:
        raise ToolError("invalid_input", "old_string and new_string are the same, so nothing would change.", path=path)
    new = with_lf(new)
    if replace_all and (count := text.count(old)):
        if len(text) + count * (len(new) - len(old)) > MAX_EDITED_CHARS:
            raise ToolError("too_large", f"The edit would take {path} over {MAX_EDITED_CHARS} characters.", path=path)
        return Edited(text.replace(old, new), count, _every_splice(text, old, new))
    spans = list(islice(_occurrences(text, old), _LISTED_PLACES + 1))
    if tolerant := not spans and not replace_all:
        spans = _tolerant_spans(text, with_lf(old), check)
    if not spans:
        raise ToolError("no_match", f"old_string is not in {path}. {_hint(text, old)}", path=path)
    if len(spans) > 1:
        lines = ", ".join(str(_line_of(text, start)) for start, _ in spans[:_LISTED_PLACES])
        more = " and more" if len(spans) > _LISTED_PLACES else ""
        advice = "Give more of the text around it" + ("." if tolerant else ", or set replace_all.")
        raise ToolError("ambiguous_match", f"old_string matches {path} at lines {lines}{more}. {advice}", path=path)
    start, end = spans[0]
    return Edited(
        text[:start] + new + text[end:], 1, [(start, end, new)], _warning(text, start, new) if tolerant else None
    )


def _every_splice(text: str, old: str, new: str) -> Iterator[Splice]:
    end = 0
    while (start := text.find(old, end)) >= 0:
        yield start, (end := start + len(old)), new


def _occurrences(text: str, part: str) -> Iterator[Span]:
    """Those that overlap included."""
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start, start + len(part)


def _tolerant_spans(text: str, old: str, check: Callable[[], None]) -> list[Span]:
    lines, wanted = split_lines(text), split_lines(old.rstrip("\n"))
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    loose, loose_wanted = _collapsed(lines), _collapsed(wanted)
    # Whatever a stricter tier accepts, the loosest accepts too.
    regions: list[tuple[slice, Span]] = []
    for first in range(len(lines) if wanted else 0):
        if loose[first] == loose_wanted[0]:
            check()
            if loose[first : (last := first + len(wanted))] == loose_wanted:
                end = min(len(text), starts[last] - (not old.endswith("\n")))
                if end - starts[first] - len(old) < _MAX_EXTRA_CHARS:
                    regions.append((slice(first, last), (starts[first], end)))
    for form in (_dedented, _trimmed, _collapsed):
        target, spans = form(wanted), list[Span]()
        for region, span in regions:
            check()
            if len(spans) <= _LISTED_PLACES and form(lines[region]) == target:
                spans.append(span)
        if spans:
            return spans
    if (trimmed := old.strip()) in ("", old):
        return []
    whole_words = (span for span in _occurrences(text, trimmed) if not any(_inside_word(text, at) for at in span))
    return list(islice(whole_words, _LISTED_PLACES + 1))


def _dedented(lines: Sequence[str]) -> list[str]:
    indent = min((len(_indent(line)) for line in lines if line.strip()), default=0)
    return [line[indent:] if line.strip() else "" for line in lines]


def _trimmed(lines: Sequence[str]) -> list[str]:
    return [line.strip() for line in lines]


def _collapsed(lines: Sequence[str]) -> list[str]:
    return [" ".join(line.split()) for line in lines]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and bool(re.fullmatch(r"\w\w", text[at - 1 : at + 1]))


def _line_of(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _warning(text: str, start: int, new: str) -> str:
    warning = (
        f"a tolerant match was used at line {_line_of(text, start)}, where the whitespace differs from old_string."
    )
    had, has = _indent(text[start:].lstrip("\n")), _indent(new.lstrip("\n"))
    if new.strip() and had != has:
        return f"{warning} The indentation changed from {had!r} to {has!r}, as new_string is not re-indented. Check it."
    return f"{warning} Check the result."


def _hint(text: str, old: str) -> str:
    if re.search(r"^ *\d+\t", old, re.MULTILINE):
        return "It seems to hold read_file's line number prefixes. Leave out each number and the tab after it."
    if "\ufffd" in old:
        return "It holds \ufffd, which stands for bytes that are not UTF-8. Match the text beside them instead."
    if (squeezed := "".join(old.split())) and squeezed in "".join(text.split()):
        return "The file has text that differs from it only in whitespace. Copy that exactly, with LF line endings."
    return "Read the file again and copy the text exactly."
