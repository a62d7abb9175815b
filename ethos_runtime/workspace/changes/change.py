"""A change to one path, and the identity of what it expects to find there."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ...tools import ToolError
from ..descriptors import opened
from ..phrases import first_few

Kind = Literal["file", "folder", "link", "other"]
Action = Literal["write", "move", "folder", "remove"]

# A larger file is known by its size and time, so that moving or deleting it does not mean reading it.
HASHED_BYTES = 20_000_000
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Version(NamedTuple):
    """What is known of the thing at a path. None in the place of a Version means that nothing is there.

    With a digest, the content decides whether a file is still this version. Without one, its size and times do.
    Versions are stored as arrays, so a new field goes last.
    """

    kind: Kind
    size: int | None = None
    mtime_ns: int | None = None
    mode: int | None = None
    digest: str | None = None
    # These two change at a rename or a copy, so they serve only while a file stays where it was seen.
    inode: int | None = None
    ctime_ns: int | None = None

    @property
    def portable(self) -> "Version":
        return self._replace(inode=None, ctime_ns=None)


FOLDER = Version("folder")


class Attributes(NamedTuple):
    """Whose a file or folder is, and who may use it. The values of `extended` are bytes, spelled in Latin-1."""

    owner: int
    group: int
    mode: int
    extended: dict[str, str]


class Change(NamedTuple):
    """What is to become of one real path, provided that it still holds `expect`.

    The changes of one commit act at once, so a `source` or an `origin` names a path as it was before any of them.
    A move needs a second change, which removes or replaces its source.
    """

    path: str
    action: Action
    expect: Version | None
    # A write has `content`, or else takes the bytes of `source`. A move takes `source` itself.
    content: bytes | None = None
    source: str | None = None
    # The former name of a folder, or of a file that is rewritten as it moves. It passes its attributes on.
    origin: str | None = None
    # None keeps the mode of what is replaced, and gives anything new the usual one.
    mode: int | None = None
    # The time of modification for a write, if its author has set one.
    mtime_ns: int | None = None
    # For a folder that an undo makes again.
    attributes: Attributes | None = None
    # True if it replaces a whole file that its author did not read in order to make it.
    is_blind: bool = False
    # The tool under whose right it is made.
    tool: str = ""

    @property
    def brings_file(self) -> bool:
        return self.action in ("write", "move")

    @property
    def former(self) -> str | None:
        """The name that what comes has had so far, if that is another."""
        return self.source if self.action == "move" else self.origin


def version_of(status: os.stat_result) -> Version:
    if (kind := _KINDS.get(stat.S_IFMT(status.st_mode), "other")) == "folder":
        return FOLDER
    mode = stat.S_IMODE(status.st_mode)
    return Version(kind, status.st_size, status.st_mtime_ns, mode, None, status.st_ino, status.st_ctime_ns)


def version_at(path: str) -> Version | None:
    """What is at a path now. A link is not followed, and no file is read."""
    try:
        return version_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def hashed_version_at(path: str, largest: float = HASHED_BYTES) -> Version | None:
    """As `version_at`, with the digest of a file that can be read and is no larger than `largest`."""
    found = version_at(path)
    if found and found.kind == "file" and (found.size or 0) <= largest and os.access(path, os.R_OK):
        return found._replace(digest=digest_of(path))
    return found


def version_with(content: bytes) -> Version:
    return Version("file", size=len(content), digest=hashlib.sha256(content).hexdigest())


def digest_of(path: str) -> str:
    digest = hashlib.sha256()
    with opened(path) as descriptor:
        while block := os.read(descriptor, 1 << 16):
            digest.update(block)
    return digest.hexdigest()


def holds(path: str, expected: Version | None) -> bool:
    """Whether the path holds that version."""
    return is_version(path, version_at(path), expected)


def is_version(path: str, found: Version | None, expected: Version | None) -> bool:
    """As `holds`, for a caller that has just looked at the path."""
    if found is None or expected is None:
        return found is expected
    if found.kind != expected.kind or expected.size not in (None, found.size):
        return False
    if expected.mode not in (None, found.mode):
        return False
    if expected.digest:
        return digest_of(path) == expected.digest
    return (
        expected.mtime_ns in (None, found.mtime_ns)
        and expected.inode in (None, found.inode)
        and expected.ctime_ns in (None, found.ctime_ns)
    )


def with_parents(changes: Iterable[Change], look: Callable[[str], Version | None]) -> dict[str, Change]:
    """The changes by path, with one more for each folder that they need. `look` says what is at a path."""
    by_path = {change.path: change for change in changes}
    # For each folder that has been dealt with, whether these changes make it.
    is_new = {"/": False}
    for change in [change for change in by_path.values() if change.action != "remove"]:
        above, folder = [], os.path.dirname(change.path)
        while folder not in is_new:
            above.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(above):
            listed = by_path.get(folder)
            found = None if is_new[os.path.dirname(folder)] else look(folder)
            if listed and listed.action == "folder":
                is_new[folder] = True
            elif found == FOLDER and (listed is None or listed.action == "remove"):
                is_new[folder] = False
                by_path.pop(folder, None)
            elif listed.action == "remove" if listed else found is None:
                is_new[folder] = True
                by_path[folder] = Change(folder, "folder", listed.expect if listed else None, tool=change.tool)
            else:
                raise ToolError("not_a_file", f"{os.path.basename(folder)} is in the way, and is not a directory.")
    return by_path


class Conflict(ToolError):
    """These real paths no longer hold what their changes expected."""

    def __init__(self, paths: Iterable[str], display: Callable[[str], str]) -> None:
        self.names = first_few([display(path) for path in paths])
        message = f"{self.names} changed on the host meanwhile, so nothing was changed. Look again, and then retry."
        super().__init__("conflict", message)
