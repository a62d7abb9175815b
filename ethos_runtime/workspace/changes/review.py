"""A turn's changes as a person reviews them: a summary, and then a unified diff."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...tools import ToolError
from ...tools.files.confinement import Workspace, within
from ..content import is_binary, read_bytes
from ..diffs import unified_diff
from ..phrases import counted
from .change import FOLDER, Version, holds, version_at
from .history import History, PathHistory, real_changes

_SUMMARY_ROWS = 40
_LARGEST_BYTES = 20_000_000


class _Item(NamedTuple):
    """One file, link or folder. `name` and `old_name` are as they are shown."""

    verb: str
    name: str
    old_name: str
    remark: str = ""
    diff: str = ""


def review(files: Workspace, history: History, under: str | None = None) -> str:
    """The text for a reviewer. With the real path `under`, it has only what is or was at or below that. It blocks."""
    changes = dict(real_changes(history))
    moved_away = {entry.origin for entry in changes.values()}
    parents = set(map(os.path.dirname, changes))
    items = []
    for path, entry in sorted(changes.items()):
        if under and not (within(path, under) or within(entry.origin or path, under)):
            continue
        # What was here before is told of under its new name, if it has one.
        source = history[entry.origin] if entry.origin else None if path in moved_away else entry
        if entry.after is None and source is None:
            continue
        if FOLDER in (entry.before, entry.after) and path in parents and not _is_file(entry.before, entry.after):
            continue  # what is in the folder tells of it
        items.append(_item(files, path, entry, source, was_moved_away=path in moved_away))
    if not items:
        return ""
    rows = list(_summary_rows(items))
    if len(rows) > _SUMMARY_ROWS:
        rows[_SUMMARY_ROWS:] = [f"and {len(rows) - _SUMMARY_ROWS:,} more"]
    # Whatever has no diff is in the rows alone, so all of those are listed again if the rows were cut.
    unlisted = list(_summary_rows([item for item in items if not item.diff])) if len(rows) > _SUMMARY_ROWS else []
    sections = ["".join(f"{line}\n" for line in [_totals(items), *(f"  {row}" for row in rows)])]
    sections += ["".join(item.diff for item in items), "".join(f"{row}\n" for row in unlisted)]
    return "\n".join(filter(None, sections))


def _item(
    files: Workspace, path: str, entry: PathHistory, source: PathHistory | None, *, was_moved_away: bool
) -> _Item:
    before, after = source.before if source else None, entry.after
    verb = "moved" if entry.origin else "created" if before is None else "removed" if after is None else "changed"
    name, old_name = files.display(path), files.display(entry.origin or path)
    remarks = []
    if entry.origin and entry.before and not was_moved_away:
        remarks.append("over another")
    if not _is_file(before, after):
        slash = "/" * (FOLDER in (before, after))
        return _Item(verb, name + slash, old_name + slash, "" if slash else "a link")
    if FOLDER in (before, after):
        remarks.append("was a folder" if before == FOLDER else "is now a folder")
    elif before and after and before.mode != after.mode:
        remarks.append(f"mode {before.mode or 0:o} to {after.mode or 0:o}")
    if before and entry.has_set_time:
        remarks.append("time set")
    if after and not holds(path, after):
        remarks.append("has changed since, and is shown as it is now")
        after = version_at(path)
    elif source and source.old_path == path:
        return _Item(verb, name, old_name, ", ".join(remarks))

    old = _content(source.old_content, source.old_path) if source and _is_file(before) else b""
    new = _content(None, path) if _is_file(after) else b""
    diff = ""
    if old is None or new is None:
        remarks.append("too large to show, or not readable")
    elif is_binary(old) or is_binary(new):
        remarks.append("binary")
    else:
        names = f"a/{old_name}" if _is_file(before) else "/dev/null", f"b/{name}" if _is_file(after) else "/dev/null"
        diff = unified_diff(old.decode(errors="backslashreplace"), new.decode(errors="backslashreplace"), *names)
        if diff:
            remarks.insert(0, "+{} -{}".format(*_lines_in(diff)))
    return _Item(verb, name, old_name, ", ".join(remarks), diff)


def _is_file(*versions: Version | None) -> bool:
    return any(version and version.kind == "file" for version in versions)


def _content(content: bytes | None, path: str | None) -> bytes | None:
    if content is not None or path is None:
        return content
    try:
        return read_bytes(path, path, _LARGEST_BYTES)
    except ToolError:
        return None


def _lines_in(diff: str) -> tuple[int, int]:
    """How many are added and how many removed. The second line of the heading looks like an added one."""
    return diff.count("\n+") - 1, diff.count("\n-")


def _totals(items: list[_Item]) -> str:
    verbs = Counter(item.verb for item in items)
    counts = [_lines_in(item.diff) for item in items if item.diff]
    lines = (
        f"; {counted(sum(added for added, _ in counts), 'line')} added and {sum(gone for _, gone in counts):,} removed"
    )
    what = ", ".join(f"{number:,} {verb}" for verb, number in verbs.most_common())
    return f"{counted(len(items), 'path')}: {what}{lines if counts else ''}."


def _summary_rows(items: list[_Item]) -> Iterator[str]:
    """Files that only went from one folder to another share a row."""
    folders = [_folders_of_move(item) if item.verb == "moved" and not item.remark else None for item in items]
    together = Counter(filter(None, folders))
    for item, pair in zip(items, folders, strict=True):
        if pair and together[pair] != 1:
            if number := together.pop(pair, 0):
                yield f"moved    {pair[0]}/ -> {pair[1]}/ ({number:,} unchanged)"
        else:
            name = f"{item.old_name} -> {item.name}" if item.verb == "moved" else item.name
            yield f"{item.verb:<8} {name}{f' ({item.remark})' if item.remark else ''}"


def _folders_of_move(item: _Item) -> tuple[str, str] | None:
    """The old and the new path without the end that they have in common. None if the file got another name."""
    old, new = item.old_name.rstrip("/").split("/"), item.name.rstrip("/").split("/")
    if old[-1] != new[-1]:
        return None
    while old and new and old[-1] == new[-1]:
        old.pop(), new.pop()
    return "/".join(old) or ".", "/".join(new) or "."
