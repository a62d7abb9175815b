"""Reads a unified diff, git's extensions included, and applies one file's hunks to text. There is no I/O here."""

import codecs
import re
from collections import deque
from collections.abc import Callable

from attrs import Factory, define

from ...tools import ToolError
from ..arguments import require_size
from ..content import BOM, split_lines

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(r"(rename from|rename to|copy from|copy to|new file mode|deleted file mode|new mode) (.+)")


@define(kw_only=True)
class Hunk:
    # The 0-based line at which the old side starts.
    start: int
    old: list[str] = Factory(list)
    new: list[str] = Factory(list)
    old_lacks_newline: bool = False
    new_lacks_newline: bool = False


@define(kw_only=True)
class Block:
    """What a patch does to one file. A name is None for /dev/null."""

    old: str | None
    new: str | None
    copies: bool = False
    executable: bool | None = None
    hunks: list[Hunk] = Factory(list)
    added: int = 0
    removed: int = 0


def parse_patch(patch: str) -> list[Block]:
    require_size("The patch", len(patch))
    lines = deque(line.removesuffix("\r") for line in split_lines(patch.removeprefix(BOM)))
    blocks: list[Block] = []
    while lines:
        if lines[0].startswith("diff --git "):
            blocks += _git_block(lines)
        elif _at_names(lines):
            blocks.append(_named_block(lines))
        elif lines[0].startswith("@@"):
            if not blocks:
                raise _invalid("A hunk comes before any `--- old` and `+++ new` lines.")
            _read_hunk(lines, blocks[-1])
        elif lines.popleft().startswith(("GIT binary patch", "Binary files ")):
            raise _invalid("A change to a binary file cannot be applied. Take it out of the patch.")
    blocks = [block for block in blocks if block.hunks or block.old != block.new or block.executable is not None]
    if not blocks:
        raise _invalid("There is nothing to apply. Send a unified diff: `--- a/x`, `+++ b/x`, then `@@` hunks.")
    if any(block.old is None and block.new is None for block in blocks):
        raise _invalid("Both names of a file are /dev/null.")
    return blocks


def _invalid(message: str) -> ToolError:
    return ToolError("invalid_input", message)


def _at_names(lines: deque[str]) -> bool:
    return len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ ")


def _named_block(lines: deque[str]) -> Block:
    return Block(old=_name(lines.popleft()[4:]), new=_name(lines.popleft()[4:]))


def _git_block(lines: deque[str]) -> list[Block]:
    """Git leaves the `---` and `+++` lines out when no line changes, as for a plain rename or an empty file."""
    names, headers = lines.popleft().removeprefix("diff --git "), {}
    while lines and lines[0].startswith(
        ("index ", "old ", "new ", "deleted ", "rename ", "copy ", "similar", "dissim")
    ):
        if header := _GIT_HEADER.fullmatch(lines.popleft()):
            headers[header[1]] = header[2]
    verb = "copy" if "copy from" in headers else "rename"
    if _at_names(lines):
        block = _named_block(lines)
    elif f"{verb} from" in headers and f"{verb} to" in headers:
        block = Block(old=_unquoted(headers[f"{verb} from"]), new=_unquoted(headers[f"{verb} to"]))
    elif lines and lines[0].startswith("@@"):
        raise _invalid(f"The hunks of {names} have no `--- old` and `+++ new` lines.")
    elif headers:
        name = _name(names[: len(names) // 2])  # the same name twice, and it may hold spaces
        block = Block(
            old=None if "new file mode" in headers else name, new=None if "deleted file mode" in headers else name
        )
    else:
        return []
    block.copies = verb == "copy"
    if mode := headers.get("new file mode") or headers.get("new mode"):
        if not mode.startswith("100"):
            raise _invalid(f"{block.new} would be a link or a submodule. Only regular files can be patched.")
        block.executable = mode.endswith("755")
    return [block]


def _name(field: str) -> str | None:
    name = re.sub("^[ab]/", "", given := _unquoted(field.partition("\t")[0].strip()))
    if not name:
        raise _invalid("A `---` or `+++` line names no file.")
    return None if given == "/dev/null" else name


def _unquoted(name: str) -> str:
    """Git writes an unusual name as a C string, with its UTF-8 in octal."""
    if not re.fullmatch(r'"(?:[^\\"]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})+"', name):
        return name
    return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="replace")


def _read_hunk(lines: deque[str], block: Block) -> None:
    where = f"Hunk {len(block.hunks) + 1} of {block.new or block.old}"
    if not (header := _HUNK.match(lines.popleft())):
        raise _invalid(f"{where} needs a header such as `@@ -12,3 +12,4 @@`.")
    counts = old_left, new_left = int(header[2] or 1), int(header[3] or 1)
    hunk, sign = Hunk(start=max(0, int(header[1]) - bool(old_left))), ""
    while lines and (old_left > 0 or new_left > 0 or lines[0].startswith("\\")):
        line = lines.popleft() or " "
        if line[0] == "\\":
            hunk.old_lacks_newline |= sign in (" ", "-")
            hunk.new_lacks_newline |= sign in (" ", "+")
            continue
        if (sign := line[0]) not in " +-":
            break
        parts = line[1:].split("\r")  # git does not end a line at a lone CR, but the file's text does
        if sign != "+":
            hunk.old += parts
            old_left -= 1
        if sign != "-":
            hunk.new += parts
            new_left -= 1
        block.added += sign == "+"
        block.removed += sign == "-"
    while lines and not lines[0].strip():
        lines.popleft()
    # "-- " starts the signature of a mailed patch.
    runs_on = lines and lines[0][0] in " +-" and lines[0] != "-- " and not _at_names(lines)
    if old_left or new_left or runs_on:
        raise _invalid(f"{where} does not have the {counts[0]} old and {counts[1]} new lines that its header counts.")
    if block.old and hunk.start == 0:  # git shows the byte-order mark, which the file's text leaves out
        for side in (hunk.old, hunk.new):
            side[:1] = [line.removeprefix(BOM) for line in side[:1]]
    block.hunks.append(hunk)


def apply_hunks(text: str, block: Block, check: Callable[[], None]) -> str:
    lines, result, done = split_lines(text), [], 0
    had_newline = has_newline = text[-1:] in ("\n", "")
    for number, hunk in sorted(enumerate(block.hunks, 1), key=lambda pair: pair[1].start):
        last = len(lines) - len(hunk.old)
        marked = hunk.old_lacks_newline or hunk.new_lacks_newline
        at = _nearest(lines, hunk, max(done, last) if marked else done, last, check)
        if at is None or (marked and had_newline == hunk.old_lacks_newline):
            name = block.old or block.new
            cause = "its context and removed lines are not there" if at is None else "the final newline differs"
            message = f"Hunk {number} does not apply to {name}: {cause}. Read the file again and remake the patch."
            raise ToolError("patch_failed", message, file=name, hunk=number)
        result += lines[done:at] + hunk.new
        done = at + len(hunk.old)
        if marked:
            has_newline = not hunk.new_lacks_newline
    result += lines[done:]
    return "\n".join(result) + ("\n" if result and has_newline else "")


def _nearest(lines: list[str], hunk: Hunk, first: int, last: int, check: Callable[[], None]) -> int | None:
    """The place from `first` to `last` that is nearest to the stated one, the later on a tie."""
    stated = min(max(hunk.start, first), last)
    for distance in range(last - first + 1):
        check()
        for at in (stated + distance, stated - distance):
            if first <= at <= last and all(lines[at + n] == line for n, line in enumerate(hunk.old)):
                return at
    return None
