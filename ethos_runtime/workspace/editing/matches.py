"""Finds the text that an edit means: exactly if possible, or else with ever less regard for whitespace."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from ...tools import ToolError
from ..content import split_lines, with_lf
from ..lookalikes import text_hint
from .edited_text import MAX_EDITED_CHARS, Splice
from .indentation import indent_of, reindented

_MAX_EXTRA_CHARS = 500
_LISTED_PLACES = 20
_LINE_END = re.compile(r"[ \t]*(?:\n|\Z)")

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
    tolerant, whole_lines = not spans and not replace_all, list[Span]()
    if tolerant:
        whole_lines = _line_spans(text, with_lf(old), check)
        spans = whole_lines or _fragment_spans(text, with_lf(old))
    if not spans:
        raise ToolError("no_match", f"old_string is not in {path}. {_hint(text, old)}", path=path)
    if len(spans) > 1:
        lines = ", ".join(str(_line_of(text, start)) for start, _ in spans[:_LISTED_PLACES])
        more = " and more" if len(spans) > _LISTED_PLACES else ""
        advice = "Give more of the text around it" + ("." if tolerant else ", or set replace_all.")
        raise ToolError("ambiguous_match", f"old_string matches {path} at lines {lines}{more}. {advice}", path=path)
    start, end = spans[0]
    warning = None
    if tolerant:
        old, line = with_lf(old), _line_of(text, start)
        fitted = _fit_lines(text[start:end], old, new, path) if whole_lines else _fit_fragment(old, new)
        if fitted is None:
            raise ToolError(
                "no_match",
                f"old_string differs in whitespace from line {line} of {path}, and the whitespace that new_string "
                "should have there is unclear. Copy the file's text exactly, with its tabs and line breaks.",
                path=path,
            )
        fitting = "" if fitted == new else " new_string was given the file's whitespace."
        warning = f"a tolerant match was used at line {line}, where the whitespace differs from old_string."
        new, warning = fitted, f"{warning}{fitting} Check the result."
    return Edited(text[:start] + new + text[end:], 1, [(start, end, new)], warning)


def _every_splice(text: str, old: str, new: str) -> Iterator[Splice]:
    end = 0
    while (start := text.find(old, end)) >= 0:
        yield start, (end := start + len(old)), new


def _occurrences(text: str, part: str) -> Iterator[Span]:
    """Those that overlap included."""
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start, start + len(part)


def _line_spans(text: str, old: str, check: Callable[[], None]) -> list[Span]:
    """Runs of whole lines that differ from `old` only in whitespace."""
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
    return []


def _fragment_spans(text: str, old: str) -> list[Span]:
    """Where `old` is without the whitespace around it. A line break there must be one in the file too."""
    if (trimmed := old.strip()) in ("", old):
        return []
    leading, trailing = _edges(old)
    spans = (
        (start, end)
        for start, end in _occurrences(text, trimmed)
        if not (_inside_word(text, start) or _inside_word(text, end))
        and ("\n" not in leading or _starts_line(text, start))
        and ("\n" not in trailing or _ends_line(text, end))
    )
    return list(islice(spans, _LISTED_PLACES + 1))


def _fit_lines(found: str, old: str, new: str, path: str) -> str | None:
    """What should replace whole lines that matched tolerantly, or None if that is in doubt."""
    if path.lower().endswith((".tsv", ".tab")) and found.count("\t") != old.count("\t"):
        return None  # its tabs are data
    quoted = old.rstrip("\n")
    # Of the line breaks that end `old`, only the first was matched, and the file keeps the others.
    new = new.removesuffix(old[len(quoted) + 1 :])
    wanted = split_lines(quoted)
    return reindented(new, wanted, found.split("\n")[: len(wanted)])


def _fit_fragment(old: str, new: str) -> str | None:
    """`new` without the edges that `old` had to lose, since the file keeps its own. None if that is in doubt."""
    if not new.strip():
        return ""
    if any(ours not in (theirs, "") for ours, theirs in zip(_edges(new), _edges(old), strict=True)):
        return None
    splits_a_line = new.strip().count("\n") > old.strip().count("\n")
    return None if splits_a_line else new.strip()


def _edges(text: str) -> tuple[str, str]:
    return text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]


def _starts_line(text: str, at: int) -> bool:
    while at and text[at - 1] in " \t":
        at -= 1
    return not at or text[at - 1] == "\n"


def _ends_line(text: str, at: int) -> bool:
    return bool(_LINE_END.match(text, at))


def _dedented(lines: Sequence[str]) -> list[str]:
    indent = min((len(indent_of(line)) for line in lines if line.strip()), default=0)
    return [line[indent:] if line.strip() else "" for line in lines]


def _trimmed(lines: Sequence[str]) -> list[str]:
    return [line.strip() for line in lines]


def _collapsed(lines: Sequence[str]) -> list[str]:
    return [" ".join(line.split()) for line in lines]


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and bool(re.fullmatch(r"\w\w", text[at - 1 : at + 1]))


def _line_of(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _hint(text: str, old: str) -> str:
    if re.search(r"^ *\d+\t", old, re.MULTILINE):
        return "It seems to hold read_file's line number prefixes. Leave out each number and the tab after it."
    if "\ufffd" in old:
        return "It holds \ufffd, which stands for bytes that are not UTF-8. Match the text beside them instead."
    if hint := text_hint(text, with_lf(old)):
        return hint
    if (squeezed := "".join(old.split())) and squeezed in "".join(text.split()):
        return "The file has text that differs from it only in whitespace. Copy that exactly, with LF line endings."
    if hint := text_hint(text, with_lf(old).strip()):
        return hint
    return "Read the file again and copy the text exactly."
