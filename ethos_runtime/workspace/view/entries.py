"""Describes and reads the host's files for a view. It blocks, so all but a small read runs in a thread."""

import errno
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import Literal, NamedTuple

from ...tools import ToolError
from ...tools.files.confinement import Entry as DirectoryEntry
from ...tools.files.confinement import Workspace, as_relative, real_path, within
from ..arguments import Context, draft_of, readable
from ..changes.change import Version, version_of
from ..changes.names import Names
from ..content import is_binary, not_a_file, text_encoding
from ..descriptors import opened
from ..search.globs import Matcher
from ..search.walk import Folder, Walker

# Reading a file of this size that has just been used costs less than waking a thread.
QUICK_BYTES = 1 << 18


class ViewEntry(NamedTuple):
    """One name as the mirror places it. `content` is a file's size, or the name that a link leads to."""

    name: str
    kind: Literal["file", "folder", "link"]
    content: int | str = 0
    mtime_ns: int = 0
    mode: int = 0
    # A link's own text, if that is just another spelling of the direct way there. To git, any other is a change.
    text: str = ""


class FoundEntry(NamedTuple):
    entry: ViewEntry
    version: Version | None


class FilePiece(NamedTuple):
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


def absolute(files: Workspace, name: str) -> str:
    return files.located(f"{files.real_root.rstrip('/')}/{name}")


def on_disk(files: Workspace, name: str, *, follow: bool = True) -> str:
    return files.on_disk(absolute(files, name), follow=follow)


def version_shown(path: str) -> Version | None:
    """What is at a path, or where its link leads if that is anywhere."""
    for look in (os.stat, os.lstat):
        with suppress(OSError):
            return version_of(look(path))
    return None


def changed_since(found: Version | None, moment_ns: int) -> bool:
    """A time in the future comes from a file server's clock, and says nothing."""
    return found is not None and moment_ns < (found.ctime_ns or 0) <= time.time_ns()


def trail(ctx: Context, name: str, names: Names, *, follow: bool = True) -> list[FoundEntry]:
    """Each step of a path that exists, up to the first link. The mirror follows that, and asks again.

    Without `follow`, the path may end in a link that leads out of reach, so that a script can remove it.
    """
    if follow or ctx.files.refusal(names.of(absolute(ctx.files, name)), from_script=True):
        readable(ctx, as_path(name))
    steps, step = [], ""
    for part in name.split("/"):
        step = f"{step}/{part}" if step else part
        if (found := _describe(ctx.files, step)) is None:
            break
        folder, _, last = absolute(ctx.files, step).rpartition("/")
        if (spelling := os.path.basename(names.spelled(folder or "/", last))) != last:
            # The sandbox tells case apart, so there the disk's other spellings are links to its own.
            found = found._replace(entry=ViewEntry(step, "link", step[: -len(last)] + spelling))
        steps.append(found)
        if found.entry.kind != "folder":
            break
    return steps


def listing(ctx: Context, name: str) -> list[FoundEntry]:
    return described(ctx.files, name, names_in(ctx, name))


def described(files: Workspace, folder: str, names: Iterable[str]) -> list[FoundEntry]:
    """Those of the names in a folder that are still there."""
    return [found for name in names if (found := _describe(files, f"{folder}/{name}" if folder else name))]


def folders_on_the_way(files: Workspace, folder: str) -> list[FoundEntry]:
    """The trail of a folder with no link in its name."""
    return described(files, "", accumulate(folder.split("/"), os.path.join))


class ScriptWalker(Walker):
    """Leaves out the files with credentials that the script does not name, so that a sweep passes them by."""

    # Whether the latest folder had any, so that another script might be shown other names there.
    met_credentials = False

    def read(self, folder: Folder, wanted: Matcher | None = None) -> tuple[list[Folder], list[DirectoryEntry]]:
        folders, others = super().read(folder, wanted)
        if (draft := draft_of(self._ctx)) is None or (files := self._files).credentials is None:
            return folders, others
        secret = [
            entry
            for entry in others
            if files.is_credential(entry.path) or (entry.is_symlink() and files.is_credential(files.real(entry.path)))
        ]
        self.met_credentials = bool(secret)
        if not secret:
            return folders, others
        withheld = {
            entry.path
            for entry in secret
            if entry.name not in draft.source and files.real(entry.path) not in draft.changes
        }
        draft.withheld |= withheld
        return folders, [entry for entry in others if entry.path not in withheld]


def names_in(ctx: Context, name: str) -> list[str]:
    """What list_dir would show a script."""
    path = readable(ctx, as_path(name))
    try:
        os.scandir(ctx.files.on_disk(path)).close()
    except FileNotFoundError:  # the script has made this folder, unseen, on its way to a file
        return []
    folders, others = ScriptWalker(ctx).read(Folder(path, ctx.files.real(path)))
    return sorted([*(os.path.basename(folder.path) for folder in folders), *(entry.name for entry in others)])


def read_piece(path: str, offset: int, size: int, *, most: int, inode: int | None, encoding: str | None) -> FilePiece:
    """At most `most` of the file's first `size` bytes. A piece that is not the last ends with a line if it can."""
    with opened(path) as descriptor:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise not_a_file(os.path.basename(path), status.st_mode)
        raw = os.pread(descriptor, wanted := min(most, size - offset), offset)
    if len(raw) != wanted or inode not in (None, status.st_ino):
        raise OSError(errno.EIO, "The file changed while it was being read")
    # Latin-1 shows a guard whatever text a binary file holds.
    encoding = encoding or ("latin-1" if is_binary(raw) else text_encoding(raw, path))
    if offset + wanted < size and encoding == "utf-8":
        raw = raw[: raw.rfind(b"\n") + 1] or raw
    return FilePiece(raw, raw.decode(encoding, "replace"), encoding)


def _describe(files: Workspace, name: str) -> FoundEntry | None:
    path = on_disk(files, name, follow=False)
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            target = real_path(os.path.realpath(path))
            if files.refusal(target, from_script=True):  # it shows as an empty file that cannot be read
                return FoundEntry(ViewEntry(name, "file"), version_shown(path))
            if within(target, files.real_root):
                leads_to, text = target[len(files.real_root) :].lstrip("/"), os.readlink(path)
                direct = os.path.relpath(f"/{leads_to}", os.path.dirname(f"/{name}"))
                is_direct = text.removeprefix("./").rstrip("/") == direct
                return FoundEntry(
                    ViewEntry(name, "link", leads_to, text=text if is_direct else ""), version_shown(path)
                )
            status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found_as(name, status)


def found_as(name: str, status: os.stat_result) -> FoundEntry:
    kind: Literal["file", "folder"] = "folder" if stat.S_ISDIR(status.st_mode) else "file"
    return FoundEntry(
        ViewEntry(name, kind, status.st_size, status.st_mtime_ns, status.st_mode & 0o777), version_of(status)
    )
