"""The sandbox's own copy of the workspace: what has been put there, and in what state.

A file that is known but not fetched is a placeholder: it has the right size and its owner may not read it, so a
program that passes our hooks by is refused, and never reads zeros. A folder that is not listed may not be read
either, so nobody gets a short listing. Under traps nothing can pass by, and then both have their true modes.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
from typing import Any, Callable, Iterable, Iterator, NamedTuple

MAX_CHANGED_FILES = 50_000
# Once a script has opened that many files for writing, its changes are counted this often.
OPENS_PER_TALLY = 1_000
_OWNER_ACCESS = 0o600
UNLISTED, FOLDER, PLACEHOLDER, FILE, LINK = "unlisted", "folder", "placeholder", "file", "link"

_FOLDER_MODE = 0o755
# No placeholder may be written, so this bit marks one whose file may not be either. Only Linux lets a file have it.
_READ_ONLY = stat.S_ISVTX if sys.platform == "linux" else 0
# A fetched file up to this size waits in memory until it is put in place.
SMALL_BYTES = 1 << 18


class Placed(NamedTuple):
    """What we put at a path. The script has changed it if its fingerprint is no longer this one."""

    state: str
    fingerprint: tuple[int, ...]


def shown_mode(mode: int) -> int:
    """The mode of the file or folder that a closed one stands for."""
    if mode & stat.S_IRUSR:
        return mode
    return mode & ~_READ_ONLY | stat.S_IRUSR if mode & _READ_ONLY else mode | _OWNER_ACCESS


class Incoming:
    """A file's bytes on their way from the host: in `data` while they are few, and then in a file with no name."""

    def __init__(self, open_spare: Callable[[], int]) -> None:
        self._open_spare = open_spare
        self.data = b""
        self.spare: int | None = None
        self.failure: OSError | None = None

    def receive(self, more: bytes) -> None:
        self.data += more
        if self.spare is not None or len(self.data) > SMALL_BYTES:
            data, self.data = self.data, b""
            try:
                self.spare = self._open_spare() if self.spare is None else self.spare
                _write_at(self.spare, data, os.fstat(self.spare).st_size)
            except OSError as error:
                self.failure = error

    def move_to(self, descriptor: int) -> None:
        """From its end backwards, so that a large file never takes its room twice."""
        _write_at(descriptor, self.data, 0)
        if self.spare is not None:
            for offset in reversed(range(0, os.fstat(self.spare).st_size, SMALL_BYTES)):
                piece = os.pread(self.spare, SMALL_BYTES, offset)
                os.ftruncate(self.spare, offset)
                _write_at(descriptor, piece, offset)

    def close(self) -> None:
        if self.spare is not None:
            os.close(self.spare)
            self.spare = None


class LocalTree:
    """Its methods take names, which are paths below the root with no link in them. The root's own name is empty."""

    def __init__(self, root: str, *, is_on_host: bool) -> None:
        """`root` is an empty folder. In a sandbox it is also the working folder."""
        self._is_on_host = is_on_host
        self.has_true_modes = False
        self.root = root
        self.placed: dict[str, Placed] = {}
        # Files that the script opened to add to. Once dropped, each is kept open here, with its fingerprint.
        self.appended: set[str] = set()
        self._dropped: list[tuple[str, int, tuple[int, ...]]] = []
        # The name that each inode was placed under. Where inodes are used again, a freed one must be taken out.
        self.placed_as: dict[int, str] = {}
        self._adopt_folder("", _FOLDER_MODE)

    def place(self, entries: Iterable[list[Any]]) -> set[str]:
        """Put the host's entries in place, and give the names of the new ones. What the script has made stays."""
        by_folder: dict[str, list[list[Any]]] = {}
        for entry in entries:
            if entry[0] not in self.placed:
                by_folder.setdefault(entry[0].rpartition("/")[0], []).append(entry)
        new = set()
        for folder, inside in by_folder.items():
            with self._times_kept(folder):
                new.update([entry[0] for entry in inside if self._place(*entry)])
        return new

    def show_true_modes(self) -> None:
        """From now on, every process of the script is under traps."""
        self.has_true_modes = True
        for name, status in list(self.walk("")):
            if origin := self.placeholder_at(name):
                os.chmod(self.local(name), stat.S_IMODE(shown_mode(status.st_mode)))
                self._note(origin, PLACEHOLDER, fingerprint_of(os.lstat(self.local(name))))
            elif self.state(name) == UNLISTED:
                self.mark(name, UNLISTED)

    def fill(self, entry: list[Any], incoming: Incoming, at: str) -> None:
        """Turn a placeholder into the file that has been fetched. The script may have moved it to another name."""
        name, _, size, mtime_ns, mode = entry[:5]
        _, old_size, old_mtime_ns, _, old_mode = self.placed[name].fingerprint
        descriptor = self._open_placeholder(at)
        try:
            incoming.move_to(descriptor)
            if size < old_size:
                os.ftruncate(descriptor, size)
            self._note(name, FILE, _stamp(descriptor, mode | stat.S_IRUSR, mtime_ns))
        except OSError as error:
            os.ftruncate(descriptor, 0)
            os.ftruncate(descriptor, old_size)
            self._note(name, PLACEHOLDER, _stamp(descriptor, stat.S_IMODE(old_mode), old_mtime_ns - 1))
            raise no_room(error) from None
        finally:
            os.close(descriptor)

    def add(self, entry: list[Any], data: bytes) -> bool:
        """Place a fetched file that has no placeholder, which is the quicker way. False if that did not work."""
        name, _, _, mtime_ns, mode = entry[:5]
        try:
            with self._times_kept(name.rpartition("/")[0]):
                descriptor = os.open(self.local(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IWUSR)
        except OSError:
            return False
        try:
            _write_at(descriptor, data, 0)
            self._note(name, FILE, _stamp(descriptor, mode | stat.S_IRUSR, mtime_ns))
        except OSError:
            os.unlink(self.local(name))
            return False
        finally:
            os.close(descriptor)
        return True

    def truncate(self, name: str, at: str) -> None:
        """Make a placeholder an empty file, which counts as changed."""
        mode = stat.S_IMODE(shown_mode(os.lstat(self.local(at)).st_mode))
        if not mode & stat.S_IWUSR:
            raise OSError(errno.EACCES, "This file is read-only")
        descriptor = self._open_placeholder(at)
        os.ftruncate(descriptor, 0)
        os.fchmod(descriptor, mode)
        self._note(name, FILE, (os.fstat(descriptor).st_ino,))
        os.close(descriptor)

    def drop(self, name: str) -> None:
        self._forget_inode(name)
        self.placed.pop(name, None)
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(os.lstat(self.local(name)).st_mode):
                os.rmdir(self.local(name))
            elif name in self.appended:
                self.appended.remove(name)
                descriptor = os.open(self.local(name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                os.unlink(self.local(name))
                self._dropped.append((name, descriptor, fingerprint_of(os.fstat(descriptor))))
            else:
                os.unlink(self.local(name))

    def open_spare(self) -> int:
        """A file with no name, on the tree's file system."""
        with self._times_kept(""):
            descriptor = os.open(path := self.local(os.urandom(8).hex()), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(path)
        return descriptor

    def close(self) -> None:
        while self._dropped:
            os.close(self._dropped.pop()[1])

    def refuse_lost_writes(self) -> None:
        """Raises OSError if some of what the script wrote may not be in the tree."""
        for name, descriptor, fingerprint in self._dropped:
            if fingerprint_of(os.fstat(descriptor)) != fingerprint:
                raise OSError(errno.EIO, f"{name} changed on the host while it was open. Close it before a tool's call")
        # A write that fails as its file is closed raises nothing, and leaves the file short.
        if not os.statvfs(self.root).f_bavail:
            raise OSError(errno.ENOSPC, "The sandbox's disk is full. Raise view_mb under [docker]")

    def mark(self, folder: str, state: str) -> None:
        """Open a folder that has been listed, or close one that must be listed again."""
        status = os.lstat(self.local(folder))
        if not stat.S_ISDIR(status.st_mode):
            return
        closed = stat.S_IMODE(status.st_mode) & ~stat.S_IRUSR
        os.chmod(self.local(folder), closed | stat.S_IRUSR if state == FOLDER or self.has_true_modes else closed)
        inode, mode = self.placed[folder].fingerprint
        self._note(folder, state, (status.st_ino, mode if inode == status.st_ino else closed | 0o700))

    def watch(self, folder: str) -> None:
        """From now on, the time of access tells whether a program has looked in this folder."""
        os.utime(self.local(folder), ns=(0, os.stat(self.local(folder)).st_mtime_ns))

    def withheld(self, code: str) -> list[str]:
        """What a program without hooks may have tried to read in vain: it knew the name, or looked in the folder."""
        closed = [name for name, placed in self.placed.items() if name and placed.state in (PLACEHOLDER, UNLISTED)]
        looked_in = set()
        for folder in set(map(os.path.dirname, closed)):
            with contextlib.suppress(OSError):
                if os.stat(self.local(folder)).st_atime_ns:
                    looked_in.add(folder)
        start = code[:20_000]
        named = sorted((name for name in closed if _mentions(start, os.path.basename(name))), key=len, reverse=True)
        return list(dict.fromkeys([*named, *(name for name in closed if os.path.dirname(name) in looked_in)]))

    def is_bare(self) -> bool:
        """Whether nothing has been placed here, and nothing made."""
        return len(self.placed) == 1 and not (self._dropped or _names_in(self.root, os.lstat(self.root).st_mode))

    def is_ready(self, need: str, path: str) -> bool:
        """Whether a look at an absolute path, or a read of it, would find all that it should. False if in doubt."""
        try:
            local = self.local(path[len(self.root) + 1 :].lstrip("/")) if path.startswith(f"{self.root}/") else path
            inode = os.stat(local, follow_symlinks=need != "lstat").st_ino
        except OSError:
            return False
        is_filled = inode not in self.placed_as or self.state(self.placed_as[inode]) in (FILE, FOLDER)
        return need in ("stat", "lstat") or (need in ("read", "list") and is_filled)

    def is_unknown(self, name: str) -> bool:
        """Whether the host may have something here: we have placed nothing, and the script has made nothing."""
        if name in self.placed or os.path.lexists(self.local(name)):
            return False
        nearest = next(folder for folder in reversed(folders_above(name)) if folder in self.placed)
        return os.path.isdir(self.local(nearest)) or self.is_placeholder(nearest)  # a link out of reach is one

    def is_placeholder(self, name: str) -> bool:
        return self.state(name) == PLACEHOLDER and self.placeholder_at(name) == name

    def placeholder_at(self, name: str) -> str | None:
        """The host's name for the file that a placeholder stands for, which is another if the script has moved it."""
        try:
            status = os.lstat(self.local(name))
            origin = self.placed_as[status.st_ino]
        except (KeyError, OSError):
            return None
        placed = self.placed[origin]
        return origin if placed.state == PLACEHOLDER and was_only_moved(placed, status) else None

    def status_if_untouched(self, name: str) -> os.stat_result | None:
        """The status of a file or placeholder that is still as we placed it."""
        try:
            placed, status = self.placed[name], os.lstat(self.local(name))
        except (KeyError, OSError):
            return None
        return status if placed.state != LINK and placed.fingerprint == fingerprint_of(status) else None

    def state(self, name: str) -> str | None:
        return self.placed[name].state if name in self.placed else None

    def name(self, path: str, *, follow: bool = True) -> str | None:
        """The path below the root, with links resolved. None if it is elsewhere."""
        if path.startswith(f"{self.root}/") and self._is_plain(name := path[len(self.root) + 1 :]):
            return name
        folder, last = os.path.split(path)
        real = os.path.realpath(path) if follow or last in ("", ".", "..") else f"{os.path.realpath(folder)}/{last}"
        return real[len(self.root) + 1 :] if f"{real}/".startswith(f"{self.root}/") else None

    def path(self, name: str) -> str:
        """The absolute path, as a script may give it."""
        return f"{self.root}/{name}" if name else self.root

    def local(self, name: str) -> str:
        """The path for our own calls. A way through an image's root costs several times as much as a relative one."""
        return self.path(name) if self._is_on_host else name or "."

    def walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        pending = [top]
        while pending:
            name = pending.pop()
            try:
                status = os.lstat(self.local(name))
                if stat.S_ISDIR(status.st_mode):
                    pending += (join(name, inner) for inner in _names_in(self.local(name), status.st_mode))
            except (FileNotFoundError, NotADirectoryError):
                continue
            yield name, status

    def _is_plain(self, name: str) -> bool:
        """Whether a name has no link and no dots in it. Most have none, and this is far quicker than resolving it."""
        local = self.local("")
        for part in (parts := name.split("/")):
            try:
                if stat.S_ISLNK(os.lstat(local := f"{local}/{part}").st_mode):
                    return False
            except OSError:
                break
        return {"", ".", ".."}.isdisjoint(parts)

    def _open_placeholder(self, name: str) -> int:
        os.chmod(self.local(name), stat.S_IWUSR)  # nobody can read it until it is whole
        return os.open(self.local(name), os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def _place(
        self, name: str, kind: str, content: Any = 0, mtime_ns: int = 0, mode: int = _FOLDER_MODE, text: str = ""
    ) -> bool:
        """`content` is a file's size, or the name that a link leads to."""
        local = self.local(name)
        try:
            if kind == "folder":
                os.mkdir(local)
                self._adopt_folder(name, mode)
                os.utime(local, ns=(mtime_ns, mtime_ns))
            elif kind == "link":
                os.symlink(self._link_text(name, content, text), local)
                self._note(name, LINK, fingerprint_of(os.lstat(local)))
            else:
                closed = mode & ~_OWNER_ACCESS | (0 if mode & stat.S_IWUSR else _READ_ONLY)
                mode = shown_mode(closed) if self.has_true_modes else closed
                descriptor = os.open(local, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
                try:
                    os.ftruncate(descriptor, content)
                    self._note(name, PLACEHOLDER, _stamp(descriptor, mode, mtime_ns))
                finally:
                    os.close(descriptor)
        except (FileExistsError, FileNotFoundError, NotADirectoryError):
            return False
        return True

    def _note(self, name: str, state: str, fingerprint: tuple[int, ...]) -> None:
        self._forget_inode(name)
        self.placed[name] = Placed(state, fingerprint)
        self.placed_as[fingerprint[0]] = name

    def _forget_inode(self, name: str) -> None:
        if name in self.placed and self.placed_as.get(inode := self.placed[name].fingerprint[0]) == name:
            del self.placed_as[inode]

    def _link_text(self, name: str, target: str, text: str) -> str:
        """Relative, so that it works in an archive. Not in a tree on the host, where it could be moved to lead out."""
        if self._is_on_host:
            return self.path(target)
        return text or os.path.relpath(self.path(target), os.path.dirname(self.path(name)))

    def _adopt_folder(self, name: str, mode: int) -> None:
        os.chmod(self.local(name), mode & 0o077 | (0o700 if self.has_true_modes else 0o300))
        self._note(name, UNLISTED, (os.lstat(self.local(name)).st_ino, mode | 0o700))

    @contextlib.contextmanager
    def _times_kept(self, folder: str) -> Iterator[None]:
        """Filling a folder in is no change to it."""
        try:
            before = os.lstat(self.local(folder))
        except OSError:
            before = None
        yield
        if before and stat.S_ISDIR(before.st_mode):
            os.utime(self.local(folder), ns=(before.st_atime_ns, before.st_mtime_ns))


def no_room(error: OSError) -> OSError:
    return OSError(error.errno, "The sandbox has no room for this file. Raise view_mb under [docker]")


def folders_above(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _mentions(code: str, name: str) -> bool:
    return name in code and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", code))


def was_only_moved(placed: Placed, status: os.stat_result) -> bool:
    """A rename changes nothing of a fingerprint but the time of the last change."""
    return placed.fingerprint[:3] == fingerprint_of(status)[:3] and placed.fingerprint[4] == status.st_mode


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def _stamp(descriptor: int, mode: int, mtime_ns: int) -> tuple[int, ...]:
    """Give a file its mode and time, and return its fingerprint."""
    # One nanosecond off, so that a write within the same tick of the kernel's clock still shows.
    os.utime(descriptor, ns=(mtime_ns, mtime_ns + 1))
    if stat.S_IMODE((status := os.fstat(descriptor)).st_mode) != mode:
        os.fchmod(descriptor, mode)
        status = os.fstat(descriptor)
    return fingerprint_of(status)


def fingerprint_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode


def _names_in(folder: str, mode: int) -> list[str]:
    if mode & 0o500 == 0o500:
        return os.listdir(folder)
    os.chmod(folder, mode | 0o500)
    try:
        return os.listdir(folder)
    finally:
        os.chmod(folder, mode | 0o100)
