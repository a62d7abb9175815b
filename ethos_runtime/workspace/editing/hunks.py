"""Finds where each hunk of a patch belongs in a text, and applies it there."""

from collections.abc import Callable

from ...tools import ToolError
from ..content import split_lines
from ..lookalikes import text_hint
from .indentation import indent_of
from .patch_format import Block, Hunk

_LISTED_PLACES = 20
_REMAKE = "Read the file again and remake the patch."


def apply_hunks(text: str, block: Block, check: Callable[[], None]) -> str:
    lines, result, done = split_lines(text), [], 0
    had_newline = has_newline = text[-1:] in ("\n", "")
    for start, number, hunk in sorted(_starts(lines, block, check), key=lambda one: one[:2]):
        if hunk.start is None:
            if start < done:
                raise _failed(block, number, "it overlaps another hunk", "Join the two into one.")
            at = start
        elif (nearest := _nearest(lines, hunk, start, done, check)) is not None:
            at = nearest
        else:
            raise _missing(lines, block, number)
        if hunk.marks_newline:
            if had_newline == hunk.old_lacks_newline:
                raise _failed(block, number, "the final newline differs", _REMAKE)
            has_newline = not hunk.new_lacks_newline
        result += lines[done:at] + hunk.new
        done = at + len(hunk.old)
    result += lines[done:]
    return "\n".join(result) + ("\n" if result and has_newline else "")


def _starts(lines: list[str], block: Block, check: Callable[[], None]) -> list[tuple[int, int, Hunk]]:
    """Each hunk with its line and its number. One that states no line must fit in just one place."""
    starts, previous_end = [], 0
    for number, hunk in enumerate(block.hunks, 1):
        if (start := hunk.start) is None:
            places = _places(lines, hunk, previous_end, check)
            if not places:
                raise _missing(lines, block, number)
            if len(places) > 1:
                listed = ", ".join(str(at + 1) for at in places[:_LISTED_PLACES])
                cause = f"it fits in {len(places)} places, such as lines {listed}"
                raise _failed(block, number, cause, "Give more context, or a header with the right line and counts.")
            start = places[0]
            previous_end = start + len(hunk.old)
        starts.append((start, number, hunk))
    return starts


def _places(lines: list[str], hunk: Hunk, previous_end: int, check: Callable[[], None]) -> list[int]:
    """Where the hunk fits. Its headings, and then the hunk before it, narrow the choice if they leave any."""
    places = [at for at in _possible_starts(lines, hunk, 0) if _fits(lines, hunk, at, check)]
    for heading in hunk.headings:
        if len(places) > 1:
            under = _lines_under(lines, heading, check)
            places = [at for at in places if at in under] or places
    return [at for at in places if at >= previous_end] or places


def _lines_under(lines: list[str], heading: str, check: Callable[[], None]) -> set[int]:
    """Each line that is the heading, or else starts with it, and the deeper lines that follow it."""
    exact = [at for at, line in enumerate(lines) if line.strip() == heading]
    under = set[int]()
    for first in exact or [at for at, line in enumerate(lines) if line.lstrip().startswith(heading)]:
        check()
        depth, end = len(indent_of(lines[first])), first + 1
        while end < len(lines) and (not lines[end].strip() or len(indent_of(lines[end])) > depth):
            end += 1
        under.update(range(first, max(end, first + 2)))
    return under


def _nearest(lines: list[str], hunk: Hunk, stated: int, done: int, check: Callable[[], None]) -> int | None:
    """The place from `done` on that is nearest to the stated one, the later on a tie."""
    possible = _possible_starts(lines, hunk, done)
    stated = min(max(stated, possible.start), possible.stop - 1)
    for distance in range(len(possible)):
        for at in (stated + distance, stated - distance):
            if at in possible and _fits(lines, hunk, at, check):
                return at
    return None


def _possible_starts(lines: list[str], hunk: Hunk, first: int) -> range:
    last = len(lines) - len(hunk.old)
    return range(max(first, last) if hunk.marks_newline or hunk.ends_file else first, last + 1)


def _fits(lines: list[str], hunk: Hunk, at: int, check: Callable[[], None]) -> bool:
    check()
    return all(lines[at + n] == line for n, line in enumerate(hunk.old))


def _missing(lines: list[str], block: Block, number: int) -> ToolError:
    hint = text_hint("\n".join(lines), "\n".join(block.hunks[number - 1].old))
    return _failed(block, number, "its context and removed lines are not there", hint or _REMAKE)


def _failed(block: Block, number: int, cause: str, advice: str) -> ToolError:
    name = block.old or block.new
    return ToolError(
        "patch_failed", f"Hunk {number} does not apply to {name}: {cause}. {advice}", file=name, hunk=number
    )
