"""Changes that happen whole or not at all, and the locks that cover them."""

import errno
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from ...tools import ToolError
from ...tools.confinement import TEMP_PREFIX, os_errors
from ...tools.context import scope_of
from ..arguments import Context
from ..content import not_a_file

# Process-wide on purpose: two runtimes in one process may share a folder.
_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_registry = threading.Lock()


class Change(NamedTuple):
    """`path` gets `content`, or else the bytes of `source`. With neither, it is deleted.

    Its permission bits are `mode`, or else those of `source`, or else those that it had.
    """

    path: str
    content: bytes | None = None
    source: str | None = None
    mode: int | None = None


@contextmanager
def locked(ctx: Context, *paths: str) -> Iterator[None]:
    """Hold the locks of these absolute paths. They are taken in sorted order, so two calls cannot deadlock."""
    reals = sorted({ctx.files.real(path) for path in paths})
    with _registry:
        locks = [_locks.setdefault(real, threading.Lock()) for real in reals]
    with ExitStack() as held:
        for lock in locks:
            while not lock.acquire(timeout=0.25):
                ctx.check_cancelled()
            held.callback(lock.release)
        yield


def file_exists(absolute: str, path: str) -> bool:
    """Whether a regular file is there. Anything else in its place is `not_a_file`."""
    with os_errors(path):
        try:
            mode = os.lstat(absolute).st_mode
        except FileNotFoundError:
            return False
    if not stat.S_ISREG(mode):
        raise not_a_file(path, mode)
    return True


def commit(ctx: Context, changes: Sequence[Change]) -> None:
    """Stage every file, then swap them in. The caller holds the locks."""
    staged: dict[str, str] = {}
    backups: dict[str, str] = {}
    swapped: list[str] = []
    with recorded(ctx, *(change.path for change in changes)), ExitStack() as undo:
        try:
            for change in changes:
                ctx.check_cancelled()
                with os_errors(ctx.files.display(change.path)):
                    if change.content is not None or change.source:
                        undo.enter_context(made_folder(os.path.dirname(change.path)))
                        _stage(change, staged.setdefault(change.path, _beside(change.path)))
                    if len(changes) > 1 and os.path.lexists(change.path):
                        _back_up(change.path, backups.setdefault(change.path, _beside(change.path)))
            ctx.check_cancelled()
            for change in changes:
                with os_errors(ctx.files.display(change.path)):
                    if change.path in staged:
                        os.replace(staged[change.path], change.path)
                        del staged[change.path]
                    else:
                        os.unlink(change.path)
                swapped.append(change.path)
        except BaseException:
            _roll_back(ctx, swapped, backups)
            raise
        finally:
            for leftover in (*staged.values(), *backups.values()):
                with suppress(OSError):
                    os.unlink(leftover)
    _sync_folders(swapped)


def rename(ctx: Context, source: str, destination: str) -> None:
    """Move one file. The caller holds the locks."""
    with os_errors(ctx.files.display(destination)):
        ctx.check_cancelled()
        try:
            with recorded(ctx, source, destination), made_folder(os.path.dirname(destination)):
                os.replace(source, destination)
                # Between two hard links to one file, a rename does nothing.
                if os.path.lexists(source) and os.path.basename(source) in os.listdir(os.path.dirname(source)):
                    os.unlink(source)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            commit(ctx, [Change(destination, source=source), Change(source)])
    _sync_folders([source, destination])


def recorded(ctx: Context, *paths: str) -> AbstractContextManager[None]:
    """Keep what the block does to these absolute paths, so that the turn can be undone."""
    log = scope_of(ctx).shared.changes
    return log.watching(map(ctx.files.real, paths)) if log else nullcontext()


@contextmanager
def made_folder(folder: str) -> Iterator[None]:
    """Create the folder and its parents, and remove the new ones again if the block fails."""
    missing, parent = [], folder
    while not os.path.lexists(parent):
        missing.append(parent)
        parent = os.path.dirname(parent)
    if not os.path.isdir(parent):
        raise NotADirectoryError(errno.ENOTDIR, f"{os.path.basename(parent)} is in the way, and is not a directory")
    try:
        for path in reversed(missing):
            os.makedirs(path, exist_ok=True)  # a level at a time, since it recurses
        yield
    except BaseException:
        for made in missing:
            with suppress(OSError):
                os.rmdir(made)
        raise


@contextmanager
def cleared(ctx: Context, top: str, paths: Sequence[str]) -> Iterator[None]:
    """Remove a file, or a folder and the `paths` in it, to free its name. They come back if the block fails."""
    asides, undo = [], ExitStack()
    try:
        with recorded(ctx, *paths), os_errors(ctx.files.display(top)):
            for path in sorted(paths, reverse=True):
                mode = os.lstat(path).st_mode
                if stat.S_ISDIR(mode):
                    os.rmdir(path)
                    undo.callback(os.mkdir, path, stat.S_IMODE(mode))
                else:
                    os.rename(path, aside := _beside(top))
                    undo.callback(os.rename, aside, path)
                    asides.append(aside)
        yield
    except BaseException:
        with recorded(ctx, *paths):
            undo.close()
        raise
    for aside in asides:
        with suppress(OSError):
            os.unlink(aside)


def _beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), TEMP_PREFIX + os.urandom(8).hex())


def _stage(change: Change, temporary: str) -> None:
    mode = change.mode
    if mode is None:
        with suppress(FileNotFoundError):
            mode = stat.S_IMODE(os.stat(change.source or change.path).st_mode)
    # Private until it has its mode, in case the file that it replaces is private.
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600), "wb") as file:
        if change.content is not None:
            file.write(change.content)
        elif change.source:
            with open(change.source, "rb") as source:
                while chunk := source.read(1 << 20):
                    file.write(chunk)
        file.flush()
        if mode is not None:
            os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())


def _back_up(path: str, backup: str) -> None:
    """The file keeps its own name too, so a crash never leaves it missing."""
    try:
        os.link(path, backup)
    except OSError:  # not every file system has hard links
        _stage(Change(backup, source=path), backup)


def _roll_back(ctx: Context, swapped: list[str], backups: dict[str, str]) -> None:
    stuck = []
    for path in reversed(swapped):
        backup = backups.pop(path, None)
        try:
            if backup:
                os.replace(backup, path)
            else:
                os.unlink(path)
        except OSError:
            shown = ctx.files.display(path)
            stuck.append(f"the original {shown} is in {ctx.files.display(backup)}" if backup else f"{shown} is new")
    if stuck:
        raise ToolError("io_error", f"The change failed and could not be fully undone: {'; '.join(stuck)}.")


def _sync_folders(paths: Sequence[str]) -> None:
    for folder in set(map(os.path.dirname, paths)):
        with suppress(OSError):  # not every file system can sync a directory
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
