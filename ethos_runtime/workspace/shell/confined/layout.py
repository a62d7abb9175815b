"""The file system that one confined command sees.

It starts empty, and each rule gives a path an access that holds down to the next rule. So whatever no rule names,
such as /run, /var or another user's home, is not there.
"""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Literal

from ....tools import ToolError
from ....tools.files.confinement import STATE_DIRECTORY, within
from ....tools.files.sensitive import importable_in, is_named_to_run_later
from ...arguments import Context
from ...content import read_bytes
from ..state import state_folder
from .scan import GIT, closed_to_others, guarded_paths
from .toolchains import toolchain_paths

# "scratch" is an empty folder in memory, which ends with the command.
Access = Literal["read", "write", "hidden", "scratch"]

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")
_SYSTEM_SETTINGS = ("/etc", "/usr/local/etc")
_PROGRAMS_DATA = "/usr/src"  # where many container images keep an application and its files
_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
_SHOWN_SPILLS = 20


class Layout:
    """The rules and links for one command. Making them reads the disk, so do it in a thread."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._files = ctx, ctx.files
        self.rules: dict[str, Access] = dict.fromkeys(_SCRATCH, "scratch")
        # Links to make, since a path may be known by a name that leads to it through one.
        self.links: dict[str, str] = {}
        # The guarded paths that were there before the command.
        self.found: list[str] = []
        # Guarded paths that are missing from a write root. A mount there would leave an empty file on the host.
        self.missing: list[str] = []
        self._homes = _homes()
        self.home = self._homes[0] if self._homes else "/tmp"
        if self._files.real_root in ("/", *self._homes):
            raise ToolError(
                "confinement_failed",
                f"The workspace is {self._files.real_root}, which a confined command may not see. "
                "Use a project's folder as the workspace.",
            )
        self._read_roots, self._write_roots = self._roots()

        self._show_system()
        self._show_roots()
        for path in toolchain_paths(ctx.environment(), self.home):
            if not self.is_open_to_tools(path):
                self._show(path)
        self._guard_named_paths()
        self._guard_found_paths()
        self._show_own_output()
        self._pin_parents()
        self.links = {path: real for path, real in self.links.items() if self._needs_link(path)}

    def access(self, path: str) -> Access | None:
        while path not in self.rules and path != "/":
            path = os.path.dirname(path)
        return self.rules.get(path)

    def is_open_to_tools(self, path: str) -> bool:
        """Whether a model could have put something at this path, or made it lead elsewhere."""
        return any(
            within(place, root) and not (within(place, self.home) and within(self.home, root))
            for place in (os.path.realpath(path), *_links_on_the_way(path))
            for root in (self._files.real_root, *self._write_roots)
        )

    def scan(self, *accesses: Access) -> list[str]:
        """The guarded paths that are now in the roots with such access."""
        roots = {*self._read_roots, *self._write_roots}
        # The scan passes through the folders that were only pinned.
        leave_out = roots | {path for path, access in self.rules.items() if access != "write"}
        chosen = [root for root in roots if self.rules.get(root) in accesses]
        credentials = self._files.credentials
        found = [path for root in chosen for path in guarded_paths(root, leave_out, credentials) if path not in roots]
        return found if credentials is None else [*found, *importable_in(chosen)]

    def is_protected(self, path: str) -> bool:
        """Whether a command may not make this guarded path. It may make credentials, such as a test's key."""
        if is_named_to_run_later(path):
            return True
        is_closed = os.path.basename(path).casefold() == STATE_DIRECTORY or not os.access(path, os.R_OK)
        return not (is_closed or self._files.is_credential(path))

    def _roots(self) -> tuple[list[str], list[str]]:
        files = self._files

        def usable(roots: tuple[str, ...] | None) -> list[str]:
            # A reach of "anywhere" is for the file tools. A command gets the workspace.
            named = [files.real_root if root == "/" else root for root in (("/",) if roots is None else roots)]
            return [root for root in named if root not in self._homes and not self._is_private(root)]

        read, write = usable(files.read_roots), usable(files.write_roots)
        if files.write_roots is None:  # what a command can write it can read, and nobody asked for more reading
            write = [max(a, b, key=len) for a in read for b in write if within(a, b) or within(b, a)]
        return read, write if "write_file" in self._ctx.policy.builtin_tools else []

    def _is_private(self, path: str) -> bool:
        closed = (*self._files.unreadable, "/proc", "/sys")
        return STATE_DIRECTORY in path.casefold().split("/") or any(within(path, folder) for folder in closed)

    def _is_shown(self, path: str) -> bool:
        return self.access(path) in ("read", "write")

    def _needs_link(self, path: str) -> bool:
        return not self._is_shown(path) and not any(within(path, other) for other in self.links if other != path)

    def _show(self, path: str) -> None:
        real = os.path.realpath(path)
        if self._is_private(real) or any(within(closed, real) for closed in (*self._homes, *_SCRATCH)):
            return
        if not self._is_shown(real):
            self.rules[real] = "read"
        if real != path:
            self.links[path] = real

    def _show_system(self) -> None:
        for path in filter(os.path.isdir, _SYSTEM):
            self.rules[real := os.path.realpath(path)] = "read"
            if real != path:
                self.links[path] = real
        for path in (_PROGRAMS_DATA, *(path for folder in _SYSTEM_SETTINGS for path in closed_to_others(folder))):
            if os.path.exists(path):
                self.rules[os.path.realpath(path)] = "hidden"
        self.rules |= dict.fromkeys(self._homes, "scratch")

    def _show_roots(self) -> None:
        files = self._files
        for root in sorted({*self._read_roots, *self._write_roots}):
            writable = root in self._write_roots or self.access(root) == "write"
            if GIT in root.casefold().split("/") or any(within(root, closed) for closed in files.unwritable):
                writable = False
            if writable and root in self._write_roots:
                with suppress(OSError):
                    os.makedirs(root, exist_ok=True)  # as write_file would
            if os.path.exists(root):
                self.rules[root] = "write" if writable else "read"
        if str(files.root) != files.real_root:
            self.links[os.path.normpath(files.root)] = files.real_root

    def _guard_named_paths(self) -> None:
        files = self._files
        for path in files.unreadable:
            # SQLite makes and removes these files while a command runs, so a new one says nothing about the command.
            if os.path.lexists(path) or not path.endswith(_SQLITE_SUFFIXES):
                self._guard(path, "hidden")
        for path in files.unwritable:
            self._guard(path, "read")
        if self._is_shown(files.real_root):
            # It must be there to be hidden: another tenant's call could make it while this command runs.
            with suppress(ToolError):
                state_folder(files, self._ctx.tenant, create=True)

    def _guard_found_paths(self) -> None:
        for path in self.scan("read", "write"):
            self.found.append(path)
            if os.path.basename(path).casefold() == GIT:
                self._guard_repository(path)
            elif self._files.is_credential(path) and os.path.isfile(path):
                self._guard(os.path.realpath(path), "hidden")
            elif os.path.basename(path).casefold() != STATE_DIRECTORY and os.access(path, os.R_OK):
                self._guard(os.path.realpath(path), "read")
            elif not os.path.islink(path):
                self._guard(path, "hidden")
            elif path == self._files.state_directory:  # a command could put a folder of its own in the link's place
                raise ToolError("io_error", f"{STATE_DIRECTORY} is a symbolic link. Remove it.", path=STATE_DIRECTORY)

    def _guard_repository(self, git: str) -> None:
        folder = _named_in(git, "gitdir:") or os.path.realpath(git)
        common = _named_in(os.path.join(folder, "commondir")) or folder
        for path in (os.path.realpath(git), folder, common):
            self._guard(path, "read")
        # A worktree's repository is elsewhere. A command could write a `.git` that names any repository, so this
        # one is shown only if it names the worktree in turn.
        if within(folder, os.path.join(common, "worktrees")) and _named_in(os.path.join(folder, "gitdir")) == git:
            self._show(common)

    def _guard(self, path: str, access: Access) -> None:
        """Lower a path's access. This never shows what was not shown."""
        now = self.access(path)
        if not os.path.lexists(path):
            if now == "write":
                self.missing.append(path)
        elif now == "write" or (now == "read" and access == "hidden"):
            self.rules[path] = access

    def _show_own_output(self) -> None:
        if self.rules.get(self._files.state_directory) == "hidden":
            with suppress(OSError):  # a sweep has just removed one
                saved = state_folder(self._files, self._ctx.tenant).glob("spill-*.log")
                newest = sorted(saved, key=os.path.getmtime)[-_SHOWN_SPILLS:]
                ignore_rules = Path(self._files.state_directory).glob(".gitignore")
                self.rules |= {str(path): "read" for path in (*newest, *ignore_rules) if not path.is_symlink()}

    def _pin_parents(self) -> None:
        """A mount point cannot be renamed. Without this, a command could move a guarded path away from its guard."""
        for path in list(self.rules):
            for parent in map(str, PurePath(path).parents):
                if self.access(parent) == "write":
                    self.rules[parent] = "write"


def _homes() -> list[str]:
    """$HOME, and the account's home. A service's account may name `/` or a system folder, which is no home."""
    named = [os.path.expanduser("~")]
    with suppress(KeyError):
        named.append(pwd.getpwuid(os.geteuid()).pw_dir)
    system = ("/", "/usr/bin", "/usr/sbin", *_SYSTEM)
    return [home for home in map(os.path.realpath, named) if os.path.isdir(home) and home not in system]


def _links_on_the_way(path: str) -> Iterator[str]:
    """Where each link is that an existing path leads through."""
    for step in (PurePath(path), *PurePath(path).parents):
        if os.path.islink(step):
            folder = os.path.realpath(step.parent)
            yield os.path.join(folder, step.name)
            yield from _links_on_the_way(os.path.join(folder, os.readlink(step)))


def _named_in(file: str, prefix: str = "") -> str | None:
    """The real path that one of git's one-line files names."""
    with suppress(ToolError, ValueError):
        text = os.fsdecode(read_bytes(file, file, 8192))
        if text.startswith(prefix):
            return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix).strip()))
    return None
