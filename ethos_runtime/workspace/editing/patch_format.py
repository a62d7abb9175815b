"""Reads a patch: a unified diff, git's extensions included, or a `*** Begin Patch` envelope. There is no I/O here.

Every line that could be part of a change either ends up in a hunk or fails the whole patch.
"""

import codecs
import re
from collections import deque
from itertools import islice

from attrs import Factory, define

from ...tools import ToolError
from ..arguments import require_size
from ..content import BOM, split_lines

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(r"(rename from|rename to|copy from|copy to|new file mode|deleted file mode|new mode) (.+)")
_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_ENVELOPE_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: *(\S.*)")
_BINARY = ("GIT binary patch", "Binary files ")
_NO_BINARY = "A change to a binary file cannot be applied. Take it out of the patch."
_COMMIT = re.compile(r"(From|commit) [0-9a-f]{7,64}\b")
# What may follow a hunk that has no counts to say where it ends.
_AFTER_HUNK = ("@@", "diff ", "Index: ", "*** ", "```")
# A list item or a rule in the prose before a patch is not among these.
_LIKE_CHANGE = re.compile(
    r"\+|-[^- ]|\s+(@@|--- |\+\+\+ )|\s*\*\*\* |(rename|copy) (from|to) |Only in .*: |Files .* differ$"
)


@define(kw_only=True)
class Hunk:
    # The 0-based line at which the old side starts. None if the header gives none, or is not to be trusted.
    start: int | None = None
    # The text after each bare `@@`, such as the first line of the function that the hunk is in.
    headings: list[str] = Factory(list)
    old: list[str] = Factory(list)
    new: list[str] = Factory(list)
    old_lacks_newline: bool = False
    new_lacks_newline: bool = False
    ends_file: bool = False

    @property
    def marks_newline(self) -> bool:
        return self.old_lacks_newline or self.new_lacks_newline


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
    # An envelope deletes a file without listing its lines.
    deletes_unlisted: bool = False
    warnings: list[str] = Factory(list)


def parse_patch(patch: str) -> list[Block]:
    require_size("The patch", len(patch))
    lines = deque(line.removesuffix("\r") for line in split_lines(patch.removeprefix(BOM)))
    total = len(lines)
    blocks: list[Block] = []
    in_envelope = in_commit_message = False
    while lines:
        line, number = lines[0], total - len(lines) + 1
        if line.startswith("diff --git "):
            blocks.append(_git_block(lines))
            in_commit_message = False
        elif _at_names(lines):
            blocks.append(_named_block(lines))
            in_commit_message = False
        elif _COMMIT.match(line) or (in_commit_message and not line.startswith(("@@", _BEGIN))):
            in_commit_message = True
            lines.popleft()
        elif line.strip() in (_BEGIN, _END):
            in_envelope = lines.popleft().strip() == _BEGIN
        elif header := _ENVELOPE_FILE.match(line):
            lines.popleft()
            blocks.append(_envelope_block(header[1], header[2].strip(), lines))
        elif line.startswith("@@"):
            if not blocks:
                raise _invalid("A hunk comes before any `--- old` and `+++ new` lines.")
            _read_hunk(lines, blocks[-1])
        else:
            _pass_over(lines, number, blocks[-1] if blocks else None, in_envelope)
    if in_envelope:
        raise _invalid(f"The patch has no `{_END}` line, so it may have been cut short. Send all of it.")
    _check(blocks)
    return blocks


def _pass_over(lines: deque[str], number: int, previous: Block | None, in_envelope: bool) -> None:
    """Drop a line that is outside every hunk, unless that could lose a change."""
    line = lines.popleft()
    if line.startswith(_BINARY):
        raise _invalid(_NO_BINARY)
    if line == "-- " and previous and _is_version(lines):
        lines.popleft()
    elif not line.strip() or line.startswith(("```", "diff ", "index ", "Index: ", "====")):
        return
    elif in_envelope or _LIKE_CHANGE.match(line) or (previous and line.startswith("-")):
        raise _invalid(
            f"Line {number} of the patch is outside every hunk, so nothing was applied. Start each hunk with `@@`, "
            "and each line in it with a space, `-` or `+`. Leave out `...` and other remarks."
        )
    elif previous and not previous.warnings:
        previous.warnings.append(f"text that is not part of a diff was ignored, from line {number} of the patch.")


def _is_version(lines: deque[str], at: int = 0) -> bool:
    """Whether git's version is there, as it is after the `-- ` that ends a mailed patch."""
    return len(lines) > at and lines[at][:1].isalnum() and not lines[at].startswith(_AFTER_HUNK)


def _check(blocks: list[Block]) -> None:
    if not blocks:
        raise _invalid("There is nothing to apply. Send a unified diff: `--- a/x`, `+++ b/x`, then `@@` hunks.")
    for block in blocks:
        if block.old is None and block.new is None:
            raise _invalid("Both names of a file are /dev/null.")
        if block.old == block.new and not block.hunks and block.executable is None:
            raise _invalid(f"The patch names {block.old} but has no hunk for it. Add its hunks, or take it out.")


def _invalid(message: str) -> ToolError:
    return ToolError("invalid_input", message)


def _at_names(lines: deque[str], at: int = 0) -> bool:
    return len(lines) > at + 1 and lines[at].startswith("--- ") and lines[at + 1].startswith("+++ ")


def _envelope_block(verb: str, name: str, lines: deque[str]) -> Block:
    if verb == "Delete":
        return Block(old=name, new=None, deletes_unlisted=True)
    block = Block(old=None if verb == "Add" else name, new=name)
    if block.old and lines and lines[0].startswith("*** Move to:"):
        block.new = lines.popleft().partition(":")[2].strip() or name
    if lines and lines[0].startswith((" ", "+", "-")) and not _at_names(lines):
        _read_hunk(lines, block)  # the first needs no `@@`
    return block


def _named_block(lines: deque[str]) -> Block:
    return Block(old=_name(lines.popleft()[4:]), new=_name(lines.popleft()[4:]))


def _git_block(lines: deque[str]) -> Block:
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
    elif lines and lines[0].startswith(_BINARY):
        raise _invalid(_NO_BINARY)
    elif headers:
        name = _name(names[: len(names) // 2])  # the same name twice, and it may hold spaces
        block = Block(
            old=None if "new file mode" in headers else name, new=None if "deleted file mode" in headers else name
        )
    else:
        raise _invalid(f"Nothing to apply follows `diff --git {names}`. Add its hunks, or take it out.")
    block.copies = verb == "copy"
    if mode := headers.get("new file mode") or headers.get("new mode"):
        if not mode.startswith("100"):
            raise _invalid(f"{block.new} would be a link or a submodule. Only regular files can be patched.")
        block.executable = mode.endswith("755")
    return block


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
    """A header's line is trusted only if its counts are right. Otherwise the hunk is placed by its context."""
    where, hunk = f"Hunk {len(block.hunks) + 1} of {block.new or block.old}", Hunk()
    length = None
    if header := _HUNK.match(lines[0]):
        lines.popleft()
        old_count, new_count = int(header[2] or 1), int(header[3] or 1)
        if (length := _counted_length(lines, old_count, new_count)) is not None:
            hunk.start = max(0, int(header[1]) - bool(old_count))
        else:
            block.warnings.append(f"{where} has other lines than its header counts. Check that none is missing.")
    else:
        while lines and lines[0].startswith("@@") and not _HUNK.match(lines[0]):
            if heading := lines.popleft().strip("@ \t"):
                hunk.headings.append(heading)
    if length is None:
        length = _uncounted_length(lines, where)
    _fill(hunk, block, [lines.popleft() for _ in range(length)])
    if lines and lines[0].strip() == _END_OF_FILE:
        lines.popleft()
        hunk.ends_file = True
    if block.old and not hunk.start:  # git shows the byte-order mark, which the file's text leaves out
        for side in (hunk.old, hunk.new):
            side[:1] = [line.removeprefix(BOM) for line in side[:1]]
    block.hunks.append(hunk)


def _counted_length(lines: deque[str], old_left: int, new_left: int) -> int | None:
    """How many lines of the patch the hunk takes, or None if the counts are wrong."""
    length, previous = 0, ""
    for line in lines:
        sign = line[:1] or " "
        if old_left <= 0 and new_left <= 0 and sign != "\\":
            break
        if sign not in " +-\\" or _are_headers(previous, line):
            return None
        old_left -= sign in " -"
        new_left -= sign in " +"
        length, previous = length + 1, line
    if old_left or new_left:
        return None
    after = next((at for at, line in enumerate(islice(lines, length, None), length) if line.strip()), None)
    runs_on = after is not None and lines[after][0] in " +-" and not _ends_hunk(lines, after, lines[after])
    return None if runs_on else length


def _are_headers(first: str, second: str) -> bool:
    """Whether two lines are surely the next file's names, and not a removed `-- x` and an added `++ y`."""
    return first.startswith(("--- a/", "--- /dev/null")) and second.startswith(("+++ b/", "+++ /dev/null"))


def _ends_hunk(lines: deque[str], at: int, line: str) -> bool:
    is_signature = line == "-- " and _is_version(lines, at + 1)
    return line.startswith(_AFTER_HUNK) or is_signature or (line.startswith("--- ") and _at_names(lines, at))


def _uncounted_length(lines: deque[str], where: str) -> int:
    """How many lines there are before the next header, less the empty ones at the end."""
    length = 0
    for at, line in enumerate(lines):
        if _ends_hunk(lines, at, line):
            break
        if line[:1] not in " +-\\":
            raise _invalid(
                f"Line {at + 1} in {where.replace('Hunk', 'hunk', 1)} does not start with a space, `-` or `+`. "
                "Leave out `...` and other remarks, and start each hunk with `@@`."
            )
        if line:
            length = at + 1
    if not length:
        raise _invalid(f"{where} has no lines.")
    return length


def _fill(hunk: Hunk, block: Block, body: list[str]) -> None:
    sign = ""
    for line in body:
        if line.startswith("\\"):
            if not line.startswith("\\ "):
                raise _invalid(f"A line in a hunk of {block.new or block.old} does not start with a space, `-` or `+`.")
            hunk.old_lacks_newline |= sign in (" ", "-")
            hunk.new_lacks_newline |= sign in (" ", "+")
            continue
        # An empty line has lost its sign. A new file has no context, so there it was added.
        sign = line[:1] or (" " if block.old else "+")
        parts = line[1:].split("\r")  # git does not end a line at a lone CR, but the file's text does
        if sign != "+":
            hunk.old += parts
        if sign != "-":
            hunk.new += parts
        block.added += sign == "+"
        block.removed += sign == "-"
