"""Where file tools may go. Every path that a tool touches passes through `Workspace.resolve`."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from attrs import frozen

from ..text import valid_unicode
from ..tools.result import ToolError
from .options import WorkspaceOptions

STATE_DIRECTORY = ".ethos-state"
TEMP_PREFIX = ".ethos-tmp-"
_MAX_PATH_CHARS = 4096
_CODES = {errno.ENOENT: "not_found", errno.EISDIR: "not_a_file", errno.ENOTDIR: "not_a_file"}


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

    @cached_property
    def real_root(self) -> str:
        return os.path.realpath(self.root)

    @cached_property
    def _root_prefixes(self) -> tuple[str, str]:
        return os.path.join(self.root, ""), os.path.join(self.real_root, "")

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
        absolute = os.path.normpath(os.path.join(self.root, path))
        return absolute[1:] if absolute.startswith("//") else absolute

    def real(self, absolute: str) -> str:
        """As `real_path`, but in the usual case it looks only at the part below the root."""
        root = str(self.root)
        if not within(absolute, root):
            return real_path(absolute)
        real = self.real_root.rstrip("/")
        for name in filter(None, absolute[len(root) :].split("/")):
            real = f"{real}/{name}"
            if os.path.islink(real):
                return real_path(absolute)
        return real or "/"

    def confine(self, path: str, *, write: bool = False, from_script: bool = False) -> str:
        """The absolute path, or `path_escape` if the rules forbid it."""
        absolute = self.absolute(path)
        if refusal := self.refusal(self.real(absolute), write=write, from_script=from_script):
            raise ToolError("path_escape", f"{path} {refusal}.", path=path)
        return absolute

    def resolve(self, path: str, *, write: bool = False, from_script: bool = False) -> str:
        """As `confine`, and a write may not go to a link."""
        absolute = self.confine(path, write=write, from_script=from_script)
        if write:
            refuse_link(absolute, path)
        return absolute

    def refusal(self, real: str, *, write: bool = False, from_script: bool = False) -> str | None:
        """Why a path whose links are resolved is out of bounds, or None."""
        roots = self.write_roots if write else self.read_roots
        if roots is not None:
            if not any(within(real, root) for root in roots):
                return f"is outside the folders that this personality may {'write' if write else 'read'}"
        elif self.options.confine_to_workspace and not within(real, self.real_root):
            return "is outside the workspace"
        # Folded, because on a file system that ignores case another spelling reaches the same file.
        folded = real.casefold()
        private = (*self.unreadable, *self.unwritable) if write else self.unreadable
        if any(within(folded, path.casefold()) for path in private):
            return "belongs to the runtime's own settings or data"
        if (write or from_script) and within(folded, self.state_directory.casefold()):
            return "is in the state directory, which holds shell output"
        return None

    def display(self, absolute: str) -> str:
        for prefix in self._root_prefixes:
            if f"{absolute}/".startswith(prefix):
                return valid_unicode(absolute[len(prefix) :] or ".")
        return valid_unicode(absolute)


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def real_path(absolute: str) -> str:
    """The longest prefix that exists, with its links resolved, and then the rest."""
    existing, rest = absolute, ""
    while not os.path.exists(existing):
        existing, name = os.path.split(existing)
        rest = f"/{name}{rest}"
    return os.path.normpath(os.path.realpath(existing).rstrip("/") + rest or "/")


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
