"""Describes and reads the host's files for a view. It blocks, so all but a small read runs in a thread."""

import errno
import os
import stat
import time
from typing import Literal, NamedTuple

from ...tools import ToolError
from ...tools.confinement import Workspace, as_relative, real_path, within
from ..arguments import Context, readable
from ..content import is_binary, not_a_file, text_encoding
from ..search.walk import Folder, Walker

# Reading a file of this size that has just been used costs less than waking a thread.
QUICK_BYTES = 1 << 18


class FileState(NamedTuple):
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


# Equal fingerprints mean that what has a name has not changed. None stands for nothing.
Fingerprint = FileState | Literal["folder", "broken link"] | None


class Entry(NamedTuple):
    """One name as the mirror places it. `content` is a file's size, or the name that a link leads to."""

    name: str
    kind: Literal["file", "folder", "link"]
    content: int | str = 0
    mtime_ns: int = 0
    mode: int = 0


class Found(NamedTuple):
    entry: Entry
    fingerprint: Fingerprint


class Piece(NamedTuple):
    """Part of a file, and the text that guards are shown for it."""

    raw: bytes
    text: str
    encoding: str


def check_name(name: str) -> str:
    """A name in a view is a plain path below the root. The root's own name is empty."""
    if name and (len(name) > 4096 or "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/"))):
        raise ToolError("path_escape", f"{name[:200]!r} is not a path within the workspace.")
    return name


def as_path(name: str) -> str:
    """The name as a file tool would be given it."""
    return as_relative(name or ".")


def on_disk(files: Workspace, name: str) -> str:
    return files.located(f"{files.real_root.rstrip('/')}/{name}")


def fingerprint(absolute: str) -> Fingerprint:
    try:
        status = os.stat(absolute)
    except OSError:
        return "broken link" if os.path.islink(absolute) else None
    return fingerprint_of(status)


def fingerprint_of(status: os.stat_result) -> Fingerprint:
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def changed_since(found: Fingerprint, moment_ns: int) -> bool:
    """A time in the future comes from a file server's clock, and says nothing."""
    return isinstance(found, FileState) and moment_ns < found.ctime_ns <= time.time_ns()


def trail(ctx: Context, name: str) -> list[Found]:
    """Each step of a path that exists, up to the first link. The mirror follows that, and asks again."""
    readable(ctx, as_path(name))
    steps, step = [], ""
    for part in name.split("/"):
        step = f"{step}/{part}" if step else part
        if (found := _describe(ctx.files, step)) is None:
            break
        steps.append(found)
        if found.entry.kind != "folder":
            break
    return steps


def listing(ctx: Context, name: str) -> list[Found]:
    described = (_describe(ctx.files, f"{name}/{inner}" if name else inner) for inner in names_in(ctx, name))
    return [found for found in described if found]


def names_in(ctx: Context, name: str) -> list[str]:
    """What list_dir would show a script."""
    absolute = readable(ctx, as_path(name))
    try:
        os.scandir(absolute).close()
    except FileNotFoundError:  # the script has made this folder, unseen, on its way to a file
        return []
    folders, others = Walker(ctx).read(Folder(absolute, ctx.files.real(absolute)))
    return sorted([*(os.path.basename(folder.path) for folder in folders), *(entry.name for entry in others)])


def read_piece(absolute: str, offset: int, size: int, *, most: int, inode: int | None, encoding: str | None) -> Piece:
    """At most `most` of the file's first `size` bytes. A piece that is not the last ends with a line if it can."""
    descriptor = os.open(absolute, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise not_a_file(os.path.basename(absolute), status.st_mode)
        raw = os.pread(descriptor, wanted := min(most, size - offset), offset)
    finally:
        os.close(descriptor)
    if len(raw) != wanted or inode not in (None, status.st_ino):
        raise OSError(errno.EIO, "The file changed while it was being read")
    # Latin-1 shows a guard whatever text a binary file holds.
    encoding = encoding or ("latin-1" if is_binary(raw) else text_encoding(raw, absolute))
    if offset + wanted < size and encoding == "utf-8":
        raw = raw[: raw.rfind(b"\n") + 1] or raw
    return Piece(raw, raw.decode(encoding, "replace"), encoding)


def _describe(files: Workspace, name: str) -> Found | None:
    absolute = on_disk(files, name)
    try:
        status = os.lstat(absolute)
        if stat.S_ISLNK(status.st_mode):
            target = real_path(os.path.realpath(absolute))
            if files.refusal(target, from_script=True):  # it shows as an empty file that cannot be read
                return Found(Entry(name, "file"), fingerprint(absolute))
            if within(target, files.real_root):
                link = Entry(name, "link", target[len(files.real_root) :].lstrip("/"))
                return Found(link, fingerprint(absolute))
            status = os.stat(absolute)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found_as(name, status)


def found_as(name: str, status: os.stat_result) -> Found:
    kind: Literal["file", "folder"] = "folder" if stat.S_ISDIR(status.st_mode) else "file"
    return Found(Entry(name, kind, status.st_size, status.st_mtime_ns, status.st_mode & 0o777), fingerprint_of(status))
