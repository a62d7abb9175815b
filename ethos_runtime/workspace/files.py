"""Where file tools may go. Every path that a tool touches passes through `Workspace.resolve`."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from attrs import frozen

from ..tools.result import ToolError
from .options import WorkspaceOptions

STATE_DIRECTORY = ".ethos-state"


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
    def state_directory(self) -> str:
        return os.path.join(self.real_root, STATE_DIRECTORY)

    def absolute(self, path: str) -> str:
        if "\0" in path:
            raise ToolError("invalid_input", "A path cannot hold a NUL character.")
        return os.path.normpath(os.path.join(self.root, path))

    def resolve(self, path: str, *, write: bool = False, from_script: bool = False) -> str:
        """The absolute path, or `path_escape` if the rules forbid it. A write may not go to a link."""
        absolute = self.absolute(path)
        if refusal := self.refusal(real_path(absolute), write=write, from_script=from_script):
            raise ToolError("path_escape", f"{path} {refusal}.", path=path)
        if write and os.path.islink(absolute):
            raise ToolError("invalid_input", f"{path} is a symbolic link. Name its target instead.", path=path)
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
        for root in (str(self.root), self.real_root):
            if within(absolute, root):
                return absolute[len(root) :].lstrip("/") or "."
        return absolute


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def real_path(absolute: str) -> str:
    """The longest prefix that exists, with its links resolved, and then the rest."""
    existing, rest = absolute, ""
    while not os.path.exists(existing):
        existing, name = os.path.split(existing)
        rest = f"/{name}{rest}"
    return os.path.normpath(os.path.realpath(existing).rstrip("/") + rest or "/")


@contextmanager
def os_errors(path: str) -> Iterator[None]:
    """Report an OSError under the tools' own codes."""
    try:
        yield
    except OSError as error:
        codes = {errno.ENOENT: "not_found", errno.EISDIR: "not_a_file", errno.ENOTDIR: "not_a_file"}
        raise ToolError(codes.get(error.errno or 0, "io_error"), f"{path}: {error.strerror}.", path=path) from None


def require_directory(absolute: str, path: str) -> None:
    with os_errors(path):
        os.scandir(absolute).close()
