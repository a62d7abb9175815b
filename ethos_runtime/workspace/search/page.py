"""Collects one page of grep's results, as rows for a model and as data for a script."""

import sys
from collections.abc import Iterable, Iterator
from itertools import takewhile

from ...text import bound_bytes, head_bytes
from ...tools import ToolResult
from ..arguments import Context
from ..content import split_lines
from ..phrases import counted
from .findings import GrepResult, Match, Mode, Skipped
from .lines import Span
from .regexes import Regex

# A script does not read the text, so the output limit is not its limit. This one only bounds the memory.
_SCRIPT_BYTES = 2_000_000
_LONG_LINE_CHARS = 1000
_CHARS_BEFORE_MATCH, _CUT_LINE_CHARS = 150, 500


class Page:
    def __init__(
        self, ctx: Context, regex: Regex, mode: Mode, offset: int, limit: int, before: int, after: int
    ) -> None:
        self._ctx, self._mode, self._before, self._after = ctx, mode, before, after
        self._first, self._end = offset, offset + limit if limit else sys.maxsize
        self._room = self._budget = ctx.files.options.max_output_bytes if ctx.parent_id is None else _SCRIPT_BYTES
        self._regex = regex
        self._total = 0
        self._rows: list[str] = []
        self._counts: dict[str, int] = {}
        self._matches: list[Match] = []
        self.stopped = False
        self.lossy: list[str] = []
        self.hint: str | None = None

    @property
    def is_empty(self) -> bool:
        return not self._total

    def add(self, path: str, text: str, spans: Iterator[Span]) -> None:
        """Take one file's results. Those that are not on the page are only counted."""
        if self._mode == "content":
            self._add_lines(path, text, spans)
        elif next(spans, None):
            self.add_name(path, spans)

    def add_name(self, path: str, further_spans: Iterable[Span] = ()) -> None:
        if self._first <= self._total < self._end:
            self._counts[path] = count = 1 + (sum(1 for _ in further_spans) if self._mode == "count" else 0)
            self._rows.append(f"{path}:{count}" if self._mode == "count" else path)
        self._total += 1

    def shows_replacements(self, path: str) -> bool:
        """Whether a line on the page from this file, the last one added, holds U+FFFD."""
        return any(
            "\ufffd" in line
            for match in takewhile(lambda match: match["path"] == path, reversed(self._matches))
            for line in (match["text"], *match.get("before", ()), *match.get("after", ()))
        )

    def _add_lines(self, path: str, text: str, spans: Iterator[Span]) -> None:
        lines: list[str] = []
        # `shown` is the first line not yet printed, and `owed` where the last match's context ends.
        shown = owed = 0
        for first, last in spans:
            if self._first <= self._total < self._end:
                if self._room < 0:
                    self.stopped = True
                    break
                is_first, lines = not lines, lines or split_lines(text)
                start = max(0, first - self._before)
                self._add_context(path, lines, shown, min(owed, first))
                shown = max(shown, min(owed, first))
                if (self._before or self._after) and self._rows and (is_first or start > shown):
                    self._add_row("--")
                self._add_context(path, lines, max(start, shown), first)
                matched = lines[first : last + 1]
                match = Match(path=path, line=first + 1, text="\n".join(self._cut_around_match(matched)))
                self._add_row(f"{path}:{first + 1}:{match['text']}")
                shown, owed = last + 1, min(len(lines), last + 1 + self._after)
                if self._before or self._after:
                    match["before"] = [self._cut(line) for line in lines[start:first]]
                    match["after"] = [self._cut(line) for line in lines[shown:owed]]
                if any(map(self._is_long, lines[start:owed])):
                    match["truncated"] = True
                self._matches.append(match)
                self._counts[path] = 1
            self._total += 1
        self._add_context(path, lines, shown, owed)

    def _add_context(self, path: str, lines: list[str], start: int, end: int) -> None:
        for at in range(start, end):
            self._add_row(f"{path}-{at + 1}-{self._cut(lines[at])}")

    def _is_long(self, line: str) -> bool:
        return len(line) > _LONG_LINE_CHARS and self._ctx.parent_id is None

    def _cut_around_match(self, lines: list[str]) -> list[str]:
        if not any(map(self._is_long, lines)):
            return lines
        # The match starts in the first line. It is looked for after masking, which moves it.
        masked = self._ctx.mask("\n".join(lines))
        found, (first, *rest) = self._regex.search(masked), masked.split("\n")
        return [self._cut(first, min(found.start(), len(first)) if found else 0), *map(self._cut, rest)]

    def _cut(self, line: str, around: int = 0) -> str:
        if not self._is_long(line):
            return line
        line = self._ctx.mask(line)  # or the cut could leave half a key
        start = max(0, around - _CHARS_BEFORE_MATCH)
        end = start + _CUT_LINE_CHARS
        head = f"[... {start} characters cut ...]" if start else ""
        tail = f"[... {len(line) - end} characters cut ...]" if end < len(line) else ""
        return head + line[start:end] + tail

    def _add_row(self, row: str) -> None:
        self._rows.append(row)
        self._room -= len(row.encode()) + bool(len(self._rows) > 1)

    def result(self, why_not_searched: str | None, skipped: Skipped) -> ToolResult:
        more = not self.stopped and self._end < self._total
        data = GrepResult(
            paths=list(self._counts),
            total=None if self.stopped else self._total,
            next_offset=self._end if more else None,
        )
        if self._mode == "content":
            data["matches"] = self._matches
        elif self._mode == "count":
            data["counts"] = self._counts
        value = "\n".join(self._rows)
        text = self._text(self._ctx.mask(value), more)
        if left_out := skipped.paths:
            data["skipped_paths"] = left_out
        if why_not_searched:
            data["skipped"] = why_not_searched
            text += f"\n[the path was skipped: {why_not_searched}]"
        else:
            text += skipped.footer
        if self.hint:
            text += f"\n[{self.hint}]"
        if self.lossy:
            data["lossy"] = self.lossy
            text += f"\n[\ufffd stands for bytes that are not valid UTF-8, in {counted(len(self.lossy), 'file')}]"
        return ToolResult(text=text, value=value, data=data)

    def _text(self, rows: str, more: bool) -> str:
        if not self._total:
            return "(no matches)"
        if not rows:
            return f"(no results at offset {self._first}; {counted(self._total, 'result')} in total)"
        if self.stopped or len(rows.encode()) > self._budget:
            # A path or a count that is cut short would read as another one.
            whole_rows = head_bytes(rows, self._budget + 1).rpartition("\n")[0]
            kept = self._budget if self._mode == "content" else len(whole_rows.encode())
            cause = "the search is incomplete" if self.stopped else "the page is over the output limit"
            return f"{bound_bytes(rows, kept)}\n[{cause}: lower head_limit, or narrow the pattern, path or glob]"
        if more:
            return f"{rows}\n[results {self._first + 1}-{self._end} of {self._total}; continue with offset={self._end}]"
        return rows
