"""Loads a file for editing, and turns its edited text back into bytes in the file's own style."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ...tools import ToolError
from ..arguments import Context
from ..content import BOM, TextFile, lines_with_endings, load_text, with_lf
from ..diffs import common_lines

# How much edited text one call may hold in memory.
MAX_EDITED_CHARS = 200_000_000
_ENDING = r"\r\n|\r|\n"
_VALID_NON_ASCII = "[^\x00-\x7f\udc80-\udcff]"

# Where a span of the normalised text starts and ends, and what replaces it.
Splice = tuple[int, int, str]


def load_for_editing(ctx: Context, absolute: str, path: str) -> TextFile:
    """Bytes that are not UTF-8 are held as lone surrogates, so they are written back as they were."""
    file = load_text(ctx.files.on_disk(absolute), path, ctx.files.options.max_file_bytes, "surrogateescape")
    if file.encoding != "utf-8":
        message = f"{path} is UTF-16, which cannot be edited. Convert it to UTF-8, or replace it with write_file."
        raise ToolError("is_binary", message, path=path)
    return file


class Endings:
    """Follows the endings of a file that mixes them through its edits, so that those outside every span are kept.

    A line diff could not do that: it does not pair a changed line with its old self, nor tell equal lines apart.
    """

    def __init__(self, file: TextFile) -> None:
        found: list[str | None] = re.findall(_ENDING, file.text) if "\r" in file.text else []
        # One for each newline of the edited text, or None where the line is new. Empty unless the file mixes them.
        self.kept = found if len(set(found)) > 1 else []

    def follow(self, text: str, splices: Iterable[Splice]) -> None:
        """Note changes to `text`, which are in order and do not overlap."""
        if not self.kept:
            return
        old, kept, done, line = self.kept, list[str | None](), 0, 0
        for start, end, new in splices:
            first = line + text.count("\n", done, start)
            kept += old[line:first] + [None] * new.count("\n")
            done, line = end, first + text.count("\n", start, end)
            # A line that is replaced whole is a new line, and its ending goes with it.
            ends_line = start < end and text[end - 1] != "\n" and text.startswith("\n", end)
            if ends_line and (line > first or start == 0 or text[start - 1] == "\n"):
                old[line] = None
        self.kept = kept + old[line:]


def encode_edited(ctx: Context, file: TextFile, edited: str, path: str, endings: Endings | None = None) -> bytes:
    """`edited` is the file's normalised text after a change."""
    if file.lossy and re.search(_VALID_NON_ASCII, edited) and not re.search(_VALID_NON_ASCII, file.text):
        raise ToolError(
            "invalid_input",
            f"{path} is not UTF-8 (it may be Windows-1252), so adding non-ASCII text would mix two encodings. "
            "Add only ASCII, or convert the file to UTF-8 first.",
            path=path,
        )
    mark = BOM if file.text.startswith(BOM) else ""
    text = _with_endings(ctx, file.text[len(mark) :], edited, endings.kept if endings else ())
    return (mark + text).encode(errors="surrogateescape")


def _with_endings(ctx: Context, original: str, edited: str, kept: Sequence[str | None]) -> str:
    if "\r" not in original:
        return edited
    (usual, _), *others = Counter(re.findall(_ENDING, original)).most_common()
    if not others:
        return edited.replace("\n", usual)
    old, new = lines_with_endings(original), lines_with_endings(edited)
    lines = [line.replace("\n", usual) for line in new]
    for old_at, new_at in common_lines([with_lf(line) for line in old], new, ctx.check_cancelled):
        lines[new_at] = old[old_at]
    for at, ending in enumerate(kept):
        if ending:
            lines[at] = new[at][:-1] + ending
    for at in range(1, len(lines)):
        if lines[at] == "\n" and lines[at - 1].endswith("\r"):
            lines[at] = "\r\n"  # or else the two endings would read as one
    return "".join(lines)
