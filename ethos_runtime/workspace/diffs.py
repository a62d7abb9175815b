"""Line diffs, by Myers' method. difflib takes minutes over a long file of similar lines, and cannot be cancelled."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..text import valid_unicode
from .content import lines_with_endings

_CONTEXT = 3
# After this many edits the best path so far is kept. The diff stays right, but may not be the shortest.
_EDITS_PER_ROUND = 200

Pairs = list[tuple[int, int]]


class _Gap(NamedTuple):
    """Old lines that give way to new ones, as two ranges."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def common_lines(old: Sequence[str], new: Sequence[str], check: Callable[[], None]) -> Pairs:
    """The positions of the lines that both sides keep, in order. `check` is called now and then, and may raise."""
    head, tail, shorter = 0, 0, min(len(old), len(new))
    while head < shorter and old[head] == new[head]:
        head += 1
    while tail < shorter - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    # A line that only one side has cannot be kept, and most changed lines are of that kind.
    shared = set(old[head : len(old) - tail]).intersection(new[head : len(new) - tail])
    old_at, new_at = ([at for at in range(head, len(side) - tail) if side[at] in shared] for side in (old, new))
    left, right = [old[at] for at in old_at], [new[at] for at in new_at]

    pairs, x, y = [(at, at) for at in range(head)], 0, 0
    while x < len(left) and y < len(right):
        check()
        found, x, y = _advance(left, right, x, y)
        pairs += ((old_at[i], new_at[j]) for i, j in found)
    return pairs + [(len(old) - back, len(new) - back) for back in range(tail, 0, -1)]


# A path through the edit graph: where its last run of equal lines ends, that run's length, and the path before it.
_Path = tuple[int, int, int, "_Path | None"]


def _advance(left: list[str], right: list[str], x: int, y: int) -> tuple[Pairs, int, int]:
    """One round from (x, y): the equal lines on the path that gets furthest, and where it ends."""

    def slide(x: int, y: int, before: _Path | None) -> _Path:
        start = x
        while x < len(left) and y < len(right) and left[x] == right[y]:
            x, y = x + 1, y + 1
        return x, y, x - start, before

    paths = [best := slide(x, y, None)]
    for _ in range(_EDITS_PER_ROUND):
        if best[0] >= len(left) and best[1] >= len(right):
            break
        # Each diagonal is reached by a removal from one neighbour or an addition from the other.
        paths = [
            slide(removal[0] + 1, removal[1], removal)
            if removal and (not addition or removal[0] >= addition[0])
            else slide(addition[0], addition[1] + 1, addition)  # type: ignore[index]
            for removal, addition in zip([None, *paths], [*paths, None], strict=True)
        ]
        best = max(paths, key=lambda path: min(path[0], len(left)) + min(path[1], len(right)))
    pairs: Pairs = []
    step: _Path | None = best
    while step:
        x, y, run, step = step
        pairs += ((x - back, y - back) for back in range(1, run + 1))
    return pairs[::-1], best[0], best[1]


def unified_diff(
    old_text: str, new_text: str, old_name: str, new_name: str, check: Callable[[], None] = lambda: None
) -> str:
    """Empty when the texts, which must have LF endings, are equal."""
    if old_text == new_text:
        return ""
    old, new = lines_with_endings(old_text), lines_with_endings(new_text)
    rows = [f"--- {old_name}\n", f"+++ {new_name}\n"]
    for gaps in _hunks([*common_lines(old, new, check), (len(old), len(new))]):
        before, after = min(_CONTEXT, gaps[0].old_start), min(_CONTEXT, len(old) - gaps[-1].old_end)
        at, end = gaps[0].old_start - before, gaps[-1].old_end + after
        rows.append(f"@@ -{_span(at, end)} +{_span(gaps[0].new_start - before, gaps[-1].new_end + after)} @@\n")
        for gap in gaps:
            rows += (f" {line}" for line in old[at : gap.old_start])
            rows += (f"-{line}" for line in old[gap.old_start : gap.old_end])
            rows += (f"+{line}" for line in new[gap.new_start : gap.new_end])
            at = gap.old_end
        rows += (f" {line}" for line in old[at:end])
    return valid_unicode("".join(row if row[-1] == "\n" else f"{row}\n\\ No newline at end of file\n" for row in rows))


def _hunks(pairs: Pairs) -> Iterator[list[_Gap]]:
    gaps: list[_Gap] = []
    old_at = new_at = 0
    for old_kept, new_kept in pairs:
        if old_kept > old_at or new_kept > new_at:
            if gaps and old_at - gaps[-1].old_end > 2 * _CONTEXT:
                yield gaps
                gaps = []
            gaps.append(_Gap(old_at, old_kept, new_at, new_kept))
        old_at, new_at = old_kept + 1, new_kept + 1
    yield gaps


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
