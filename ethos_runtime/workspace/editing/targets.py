"""The files that an editing tool is about to change: their real paths, their locks, and what is there now."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from ...tools import ToolError
from ...tools.files.confinement import os_errors, refuse_link
from ..arguments import Context, draft_of, readable, refuse_lookalike
from ..changes.change import Change, Version, version_at, version_with
from ..changes.names import Names, folded
from ..content import TextFile

# Process-wide on purpose: two runtimes in one process may share a folder.
_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_registry = threading.Lock()


def writable(ctx: Context, path: str, names: Names | None = None, *, may_be_link: bool = False) -> str:
    """The real path, if this caller may write there."""
    files, absolute = ctx.files, ctx.files.absolute(path)
    real = (names or names_for(ctx)).of(absolute)
    if refusal := files.refusal(real, write=True):
        raise ToolError("path_escape", f"{path} {refusal}.", path=path)
    if not may_be_link:
        files.confine(path, write=True)
        refuse_link(files.on_disk(real, follow=False), path)
    return real


def editable(ctx: Context, path: str, names: Names | None = None) -> str:
    """The real path, if this caller may both read and write there."""
    readable(ctx, path)
    return writable(ctx, path, names)


def names_for(ctx: Context) -> Names:
    return Names(draft.changes if (draft := draft_of(ctx)) else ())


@contextmanager
def locked(ctx: Context, *paths: str) -> Iterator[None]:
    """Have this process's other calls on these real paths wait their turn, where they would else be conflicts.

    The locks are taken in sorted order, so two calls cannot deadlock.
    """
    with _registry:
        locks = [_locks.setdefault(path, threading.Lock()) for path in sorted(set(map(folded, paths)))]
    with ExitStack() as held:
        for lock in locks:
            while not lock.acquire(timeout=0.25):
                ctx.check_cancelled()
            held.callback(lock.release)
        yield


def found_at(ctx: Context, real: str, path: str) -> Version | None:
    with os_errors(path):
        return version_at(ctx.files.on_disk(real, follow=False))


def file_at(ctx: Context, real: str, path: str) -> Version | None:
    """The regular file that is there, if any. Anything else in its place is `not_a_file`."""
    if (found := found_at(ctx, real, path)) and found.kind != "file":
        what = "a directory" if found.kind == "folder" else "not a regular file"
        raise ToolError("not_a_file", f"{path} is {what}.", path=path)
    return found


def require_file(ctx: Context, real: str, path: str) -> Version:
    if (found := file_at(ctx, real, path)) is None:
        refuse_lookalike(ctx, real, path)
        raise ToolError("not_found", f"{path} does not exist.", path=path)
    return found


def as_loaded(file: TextFile) -> Version:
    """The version of a file that was loaded for editing."""
    return version_with(file.text.encode(errors="surrogateescape"))


def apply(ctx: Context, changes: Sequence[Change]) -> list[str]:
    """Make the changes, and give remarks for the result. A runtime that changes no file never loads the commit."""
    from ..changes import turn_commit

    return turn_commit.apply(ctx, changes)
