"""Where file tools may go. Every path that a tool touches passes through `Workspace.confine`."""

import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from attrs import field, frozen

from ...config.workspace import WorkspaceOptions
from ...text import valid_unicode
from ..result import ToolError
from .attachments import ATTACHMENTS_DIRECTORY, AttachmentCopy
from .sensitive import credential_matcher

STATE_DIRECTORY = ".ethos-state"
# In the state directory: the new and the old contents of files. No tool may look at them.
CHANGES_FOLDER = "changes"
TEMP_PREFIX = ".ethos-tmp-"
_TENANT_PREFIX = "tenant-"
_HOME_VARIABLE = re.compile(r"^\$(?:HOME|\{HOME\})(?=/|$)")
_MAX_PATH_CHARS = 4096
# From this many bytes on, the system cannot say whether a path is a link, though it follows links that lead there.
_PATH_MAX = 4096 if sys.platform == "linux" else 1024
_CODES = {errno.ENOENT: "not_found", errno.EISDIR: "not_a_file", errno.ENOTDIR: "not_a_file"}


class _Rule(NamedTuple):
    """Where reading or writing may go. `outside` is the refusal for a path that is in no allowed folder."""

    allowed: tuple[str, ...]
    private: tuple[str, ...]
    outside: str


class Entry(Protocol):
    """A name in a folder, as `os.scandir` gives it."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str: ...

    def is_dir(self, *, follow_symlinks: bool = True) -> bool: ...

    def is_file(self, *, follow_symlinks: bool = True) -> bool: ...

    def is_symlink(self) -> bool: ...


class Overlay(Protocol):
    """A running script's changes, which are not applied yet. It is false while there are none."""

    def locate(self, absolute: str, *, follow: bool) -> str: ...

    def entries(self, folder: str) -> Sequence[Entry]: ...


@frozen(kw_only=True)
class Workspace:
    """A root and its rules. Every path here but `root` has its links resolved."""

    root: Path
    options: WorkspaceOptions = WorkspaceOptions()
    # None means the root alone.
    read_roots: tuple[str, ...] | None = None
    write_roots: tuple[str, ...] | None = None
    unreadable: tuple[str, ...] = ()
    unwritable: tuple[str, ...] = ()
    # Patterns of the files that hold credentials. Tools that work alone have None, and take no file for sensitive.
    credentials: tuple[str, ...] | None = field(default=None, repr=False)
    # What stands in the place of `.ethos-attachments` in a session's turn. It is no part of the rules.
    attachments: AttachmentCopy | None = field(default=None, eq=False, repr=False)
    # For the calls of a script.
    overlay: Overlay | None = field(default=None, eq=False, repr=False)
    # Where changes are prepared and kept if the state directory cannot be written.
    spare_state: str | None = field(default=None, eq=False, repr=False)

    @cached_property
    def real_root(self) -> str:
        return os.path.realpath(self.root)

    # The rules are put to every file of a search, so each is kept in the form that one `startswith` can test.
    @cached_property
    def _root_prefixes(self) -> tuple[str, ...]:
        return _prefixes((str(self.root), self.real_root))

    @cached_property
    def _reading(self) -> _Rule:
        return self._rule(self.read_roots, self.unreadable, "read")

    @cached_property
    def _writing(self) -> _Rule:
        return self._rule(self.write_roots, (*self.unreadable, *self.unwritable), "write")

    def _rule(self, roots: tuple[str, ...] | None, private: tuple[str, ...], verb: str) -> _Rule:
        outside = f"is outside the folders that this personality may {verb}"
        if roots is None:
            roots, outside = (self.real_root if self.options.confine_to_workspace else "/",), "is outside the workspace"
        # Folded, because on a file system that ignores case another spelling reaches the same file.
        return _Rule(_prefixes(roots), _prefixes(map(str.casefold, private)), outside)

    @cached_property
    def is_credential(self) -> Callable[[str], bool]:
        """Whether a path, by its name, is that of a file with credentials."""
        return credential_matcher(self.credentials or ())

    @cached_property
    def state_directory(self) -> str:
        return os.path.join(self.real_root, STATE_DIRECTORY)

    @cached_property
    def ripgrep(self) -> str | None:
        """Where `rg` is. It runs unasked, so one where a tool could have put it, such as .venv/bin, does not count."""
        import shutil

        writable = (self.real_root, *(self.write_roots or ()))
        for folder in filter(os.path.isabs, os.get_exec_path()):
            if found := shutil.which("rg", path=folder):
                places = (os.path.realpath(folder), os.path.realpath(found))
                if not any(within(place, root) for place in places for root in writable):
                    return found
        return None

    def absolute(self, path: str) -> str:
        if "\0" in path or len(path) > _MAX_PATH_CHARS:
            raise ToolError("invalid_input", f"A path cannot hold a NUL or be over {_MAX_PATH_CHARS} characters.")
        path = with_home(path)
        absolute = os.path.normpath(path if path.startswith("/") else self._root_prefixes[0] + path)
        return self.located(absolute[1:] if absolute.startswith("//") else absolute)

    def located(self, absolute: str) -> str:
        """Where a path is on the disk. Only those of attachments are anywhere else than they say."""
        if self.attachments and ATTACHMENTS_DIRECTORY in absolute:
            for prefix in self._root_prefixes:
                if within(absolute, named := prefix + ATTACHMENTS_DIRECTORY):
                    return self.attachments.directory + absolute[len(named) :]
        return absolute

    def on_disk(self, absolute: str, *, follow: bool = True) -> str:
        """The path to open, which is another if the calling script has changed the file. `follow` is about a link."""
        return self.overlay.locate(absolute, follow=follow) if self.overlay else absolute

    def entries(self, folder: str) -> Sequence[Entry]:
        """What is in a folder, with the calling script's changes."""
        if self.overlay:
            return self.overlay.entries(folder)
        with os.scandir(folder) as entries:
            return list(entries)

    def _among_attachments(self, absolute: str) -> str | None:
        return self.attachments.inner(absolute) if self.attachments else None

    def real(self, absolute: str) -> str:
        """As `real_path`, but in the usual case it looks only at the part below the root."""
        root, real_root = self._root_prefixes
        if not f"{absolute}/".startswith(root):
            return real_path(absolute)
        real = real_root[:-1]
        is_there = True
        for name in filter(None, absolute[len(root) :].split("/")):
            real = f"{real}/{name}"
            try:
                if is_there and stat.S_ISLNK(os.lstat(real).st_mode):
                    return real_path(absolute)
            except (OSError, ValueError):
                is_there = False
        return real or "/"

    def confine(self, path: str, *, write: bool = False, from_script: bool = False, tenant: str | None = None) -> str:
        """The absolute path, or `path_escape` if the rules forbid it."""
        absolute = self.absolute(path)
        if refusal := self.refusal(self.real(absolute), write=write, from_script=from_script, tenant=tenant):
            raise ToolError("path_escape", f"{path} {refusal}.", path=path)
        if self.attachments and (inner := self.attachments.inner(absolute)) is not None:
            self.attachments.wait_for(inner)
        return absolute

    def resolve(self, path: str, *, write: bool = False, from_script: bool = False) -> str:
        """The path for a tool of your own to open. It is confined, and a write may not go to a link."""
        absolute = self.confine(path, write=write, from_script=from_script)
        if write:
            refuse_link(absolute, path)
        return absolute if write else self.on_disk(absolute)

    def refusal(
        self, real: str, *, write: bool = False, from_script: bool = False, tenant: str | None = None
    ) -> str | None:
        """Why a path whose links are resolved is out of bounds, or None."""
        if len(real.encode(errors="replace")) >= _PATH_MAX:
            return "leads to a path that is too long to check"
        if self._among_attachments(real) is not None:
            return "is among the attachments, which cannot be changed. Work on a copy" if write else None
        rule, spelled = self._writing if write else self._reading, f"{real}/"
        if not spelled.startswith(rule.allowed):
            return rule.outside
        if (folded := spelled.casefold()).startswith(rule.private):
            return "belongs to the runtime's own settings or data"
        # Another session's copy, or a folder that would pass for the attachments.
        if f"/{ATTACHMENTS_DIRECTORY}/" in folded:
            return f"is not among this session's attachments, for which the name {ATTACHMENTS_DIRECTORY} is kept"
        # Any state directory counts, since another workspace may be within reach of this one.
        _, in_state, inner = folded.partition(f"/{STATE_DIRECTORY}/")
        if in_state and (write or from_script or inner.startswith(f"{CHANGES_FOLDER}/")):
            return "is in the state directory, which holds shell output and the old contents of files"
        owner = inner.partition("/")[0] if inner.startswith(_TENANT_PREFIX) else ""
        if inner and owner != tenant_folder(tenant):
            return "is in the state directory, and is not this tenant's shell output"
        return None

    def display(self, absolute: str) -> str:
        if (inner := self._among_attachments(absolute)) is not None:
            return f"{ATTACHMENTS_DIRECTORY}/{inner}".rstrip("/")
        for prefix in self._root_prefixes:
            if f"{absolute}/".startswith(prefix):
                return as_relative(valid_unicode(absolute[len(prefix) :] or "."))
        return valid_unicode(absolute)


def with_home(path: str) -> str:
    """The path with a leading `~`, `~user/` or `$HOME` expanded. A name such as `~$draft.docx` is only a name."""
    if not path.startswith(("~", "$")):
        return path
    path = _HOME_VARIABLE.sub("~", path)
    return os.path.expanduser(path) if path == "~" or (path.startswith("~") and "/" in path) else path


def as_relative(path: str) -> str:
    """A relative path, spelled so that it is not taken for the home when it is given back."""
    return f"./{path}" if with_home(path) != path else path


def tenant_folder(tenant: str | None) -> str:
    """The tenant's folder in the state directory. Calls with no tenant use the directory itself."""
    if tenant is None:
        return ""
    import hashlib

    return _TENANT_PREFIX + hashlib.sha256(tenant.encode(errors="surrogatepass")).hexdigest()[:32]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    """A path is within one of the folders if, with a slash added, it starts with one of these."""
    return tuple(folder.rstrip("/") + "/" for folder in folders)


def real_path(absolute: str) -> str:
    """The longest prefix that exists, with its links resolved, and then the rest.

    If the links lead somewhere too deep to follow, this gives that place, which `Workspace.refusal` refuses.
    """
    existing, rest = absolute, ""
    while not os.path.exists(existing):
        existing, name = os.path.split(existing)
        rest = f"/{name}{rest}"
    try:
        real = os.path.realpath(existing, strict=True)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return str(error.filename)
        real = os.path.realpath(existing)  # it has just gone, or is a link to something with no name, as in /proc
    return os.path.normpath(real.rstrip("/") + rest or "/")


def refuse_link(absolute: str, path: str) -> None:
    if os.path.islink(absolute):
        raise ToolError("invalid_input", f"{path} is a symbolic link. Name its target instead.", path=path)


def tool_error(error: OSError, path: str) -> ToolError:
    return ToolError(_CODES.get(error.errno or 0, "io_error"), f"{path}: {error.strerror or error}.", path=path)


@contextmanager
def os_errors(path: str) -> Iterator[None]:
    """Report an OSError under the tools' own codes."""
    try:
        yield
    except OSError as error:
        raise tool_error(error, path) from None


def require_directory(absolute: str, path: str) -> None:
    with os_errors(path):
        os.scandir(absolute).close()
