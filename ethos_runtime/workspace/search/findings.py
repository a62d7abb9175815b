"""What a search gives back: its matches, and the files that it had to skip."""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict

from ...text import clip
from ...tools.context import refused_reads
from ..arguments import Context

Reason = Literal["too_large", "unreadable", "encoding", "link", "ignored", "credentials", "guarded"]

_NAMED_IN_TEXT = 20
_NAME_CHARS = 200
_EXPLANATIONS: dict[Reason, str] = {
    "too_large": "over the size limit of {limit} bytes (read_file with offset and limit reads any size)",
    "unreadable": "could not be read",
    "encoding": "not plain UTF-8 (it may be UTF-16 or Windows-1252, or hold NUL bytes; convert it first)",
    "link": "a symbolic link (name its target instead)",
    "credentials": "may hold credentials (name it in a call of its own, which is put to the user)",
    "guarded": "a rule forbids reading it, or wants approval for that",
    "ignored": "excluded by ignore rules",
}


class SkippedPath(TypedDict):
    path: str
    reason: Reason


class Skipped:
    """The files and folders that one call left out. Those that the rules forbid it to see are never among them."""

    def __init__(self, ctx: Context) -> None:
        self._files = ctx.files
        self._reasons: dict[str, Reason] = {}

    def add(self, absolute: str, reason: Reason) -> None:
        self._reasons[self._files.display(absolute)] = reason

    @property
    def paths(self) -> list[SkippedPath]:
        return [SkippedPath(path=path, reason=reason) for path, reason in sorted(self._reasons.items())]

    @property
    def notes(self) -> list[str]:
        """One sentence for each reason."""
        notes = []
        for reason, explanation in _EXPLANATIONS.items():
            if paths := [one["path"] for one in self.paths if one["reason"] == reason]:
                names = ", ".join(clip(path, _NAME_CHARS) for path in paths[:_NAMED_IN_TEXT])
                more = f" and {len(paths) - _NAMED_IN_TEXT} more" if len(paths) > _NAMED_IN_TEXT else ""
                notes.append(f"{names}{more} skipped: {explanation.format(limit=self._files.options.max_file_bytes)}")
        return notes

    @property
    def footer(self) -> str:
        return "".join(f"\n[{note}]" for note in self.notes)


def without_guarded(ctx: Context, paths: list[str], skipped: Skipped, links: Iterable[str] = ()) -> list[str]:
    """Those of a search's files that may be read unasked. It blocks.

    The others are named whether or not they match, or a search could spell a secret out letter by letter.
    """
    is_credential = ctx.files.is_credential
    left_out: dict[str, Reason] = {path: "credentials" for path in paths if is_credential(path)}
    left_out |= {link: "credentials" for link in links if is_credential(ctx.files.real(link))}
    left_out |= dict.fromkeys(refused_reads(ctx, [path for path in paths if path not in left_out]), "guarded")
    for path, reason in left_out.items():
        skipped.add(path, reason)
    return [path for path in paths if path not in left_out] if left_out else paths


Mode = Literal["files_with_matches", "content", "count"]


class Match(TypedDict):
    path: str
    line: int
    text: str
    before: NotRequired[list[str]]
    after: NotRequired[list[str]]
    # Present when a long line was cut, which is never so for a script.
    truncated: NotRequired[bool]


class GrepResult(TypedDict):
    paths: list[str]
    matches: NotRequired[list[Match]]
    counts: NotRequired[dict[str, int]]
    # None when the search stopped early.
    total: int | None
    next_offset: int | None
    # Why the path that the call named was not searched.
    skipped: NotRequired[str]
    skipped_paths: NotRequired[list[SkippedPath]]
    # The files that were read with U+FFFD for invalid bytes, if that may show in the result.
    lossy: NotRequired[list[str]]
