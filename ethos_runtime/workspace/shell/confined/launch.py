"""Starts a command under bubblewrap, and looks at what it left."""

import ctypes
import fcntl
import os
import select
import shutil
import sys
from contextlib import ExitStack, suppress

from ....sandbox import SandboxError
from ....sandbox.seccomp import seccomp_filter
from ....text import clip
from ....tools import ToolError
from ...arguments import Context
from ..launch import SHELL, UNATTENDED, Launch
from . import toolchains
from .layout import Layout

_ISOLATION = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --proc /proc --dev /dev"
_SCRATCH_BYTES = 2 * 1024**3
_START_SECONDS = 30
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)
# The host's PATH may lead into the workspace, so what runs outside the confinement is not looked for there.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
# Any other variable could hold a token that the runtime does not know of.
_KEPT_VARIABLES = ("PATH", "LANG", "LANGUAGE", "TZ", "TERM", "USER", "LOGNAME", "CI", *toolchains.VARIABLES)
# Standard input is a pipe that tells the host that the confinement stands, since bwrap's own exit code could be the
# command's. The new session begins here, and not in bwrap, so that the namespace's first process stays in the group
# that the host kills. When that process dies, so does every other.
_INSIDE = 'echo >&0; exec "$@" < /dev/null'
# Root owns the host's device files, and could change their modes through bwrap's writable mounts of them.
_READ_ONLY_DEVICES = 'mount -n -o remount,bind,ro /dev && exec "$@"'


class Confinement:
    """How one command is confined. Making it reads the disk, so do that in a thread. `stack` closes what it opens."""

    def __init__(self, ctx: Context, command: str, folder: str, variables: dict[str, str], stack: ExitStack) -> None:
        if sys.platform != "linux":
            raise _failure('bubblewrap needs Linux. Set shell = "host" under [workspace]')
        self._files, self._stack = ctx.files, stack
        self._descriptors: list[int] = []
        self._layout = layout = Layout(ctx)
        self._found = {path: _identity(path) for path in layout.found}
        if layout.access(folder := os.path.realpath(folder)) not in ("read", "write"):
            raise _failure(f"it may not see {ctx.files.display(folder)}. Give another cwd")

        self._started, announce = os.pipe()
        stack.callback(os.close, self._started)
        self._announce = stack.enter_context(open(announce, "wb"))  # noqa: SIM115
        options = [*_ISOLATION.split(), *self._mounts(), "--chdir", folder, "--seccomp", self._passed_filter()]
        for name, value in (_environment(ctx, layout.home) | variables).items():
            options += ["--setenv", name, value]
        packed = self._passed_data(b"".join(os.fsencode(option) + b"\0" for option in options))
        inside = ["/bin/sh", "-c", _INSIDE, "sh", _system_program("setsid"), SHELL, "-c", command]
        arguments = [self._bwrap(), "--args", packed, *inside]
        if os.geteuid() == 0:
            own_mounts = [_system_program("unshare"), "--map-root-user", "--mount"]
            arguments[:0] = [*own_mounts, "/bin/sh", "-c", _READ_ONLY_DEVICES, "sh"]
        outside = {"stdin": announce, "cwd": "/", "env": {"PATH": _SYSTEM_PATH}, "pass_fds": self._descriptors}
        self.launch = Launch(arguments, outside)

    def has_started(self) -> bool:
        """Once the launch is under way: wait until the command has begun, or bubblewrap has failed."""
        self._announce.close()
        pipe = select.poll()
        pipe.register(self._started, select.POLLIN)
        return any(events & select.POLLIN for _, events in pipe.poll(_START_SECONDS * 1000))

    def failure(self, output: bytes) -> ToolError:
        said = clip(output.decode(errors="replace").strip().rstrip("."), 500) or "no reason given"
        return _failure(f"bubblewrap failed to start ({said}). `ethos doctor` says how to mend that")

    def require_lasting_guards(self) -> None:
        """For a background command, after which nobody calls `set_aside`."""
        if missing := self._layout.missing:
            raise _failure(f"a background command could make {missing[0]}, which is guarded and missing. Create it")

    def set_aside(self) -> str:
        """No mount can guard a name that is not there yet. Rename what has taken one, and give a note on each."""
        layout = self._layout
        found = filter(layout.is_protected, layout.scan("write"))
        made = [path for path in found if _identity(path) != self._found.get(path)]
        return "".join(map(self._renamed, sorted({*made, *filter(os.path.lexists, layout.missing)})))

    def _renamed(self, path: str) -> str:
        parent, name = os.path.split(path)
        new_name = f"{name}-set-aside-{os.urandom(2).hex()}"
        try:
            folder = self._open_exactly(parent)
            os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
            outcome = f"It was renamed to {new_name}"
        except OSError as error:
            outcome = f"It could not be renamed ({error.strerror}), so tell the user not to trust it"
        return f"\n[A confined command may not make {self._files.display(path)}. {outcome}.]"

    def _mounts(self) -> list[str]:
        options, emptied = [], []
        for path, access in sorted(self._layout.rules.items()):
            if access == "scratch":
                options += ["--size", str(_SCRATCH_BYTES), "--tmpfs", path]
            elif access != "hidden":
                try:
                    source = self._passed(self._open_exactly(path))
                except OSError as error:
                    raise _failure(f"{clip(path, 300)} could not be opened ({error.strerror}). Try again") from None
                options += ["--bind-fd" if access == "write" else "--ro-bind-fd", source, path]
            elif os.path.isdir(path):
                options += ["--tmpfs", path]
                emptied.append(path)
            else:  # a device that is mounted in this way cannot be opened
                options += ["--ro-bind", os.devnull, path]
        for path, real in self._layout.links.items():
            options += ["--symlink", real, path]
        for path in (*emptied, "/proc", "/dev", "/"):
            options += ["--remount-ro", path]
        return options

    def _open_exactly(self, path: str) -> int:
        """Another command could swap a path for a link at any time. A descriptor stays what it was when checked."""
        descriptor = os.open(path, os.O_PATH)
        self._stack.callback(os.close, descriptor)
        if os.readlink(f"/proc/self/fd/{descriptor}") != path:
            raise OSError(0, "it has just been moved")
        return descriptor

    def _passed_filter(self) -> str:
        try:
            return self._passed_data(seccomp_filter(refuse_unix_sockets=True))
        except SandboxError as error:
            raise _failure(str(error).rstrip(".")) from None

    def _passed_data(self, data: bytes) -> str:
        with open(_memory_file(), "wb") as file:
            file.write(data)
            file.seek(0)
            return self._passed(file.fileno())

    def _passed(self, descriptor: int) -> str:
        """The number by which bwrap gets it. Those under 10 are left to the shells in between."""
        self._descriptors.append(copy := fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10))
        self._stack.callback(os.close, copy)
        return str(copy)

    def _bwrap(self) -> str:
        for folder in filter(os.path.isabs, os.get_exec_path()):
            if (found := shutil.which("bwrap", path=folder)) and not self._layout.is_open_to_tools(found):
                return found
        raise _failure("bubblewrap is not installed. Install it, as with `apt install bubblewrap`")


def _environment(ctx: Context, home: str) -> dict[str, str]:
    host = ctx.environment()
    kept = {name: value for name, value in host.items() if name in _KEPT_VARIABLES or name.startswith("LC_")}
    return kept | UNATTENDED | {"HOME": home}


def _system_program(name: str) -> str:
    if found := shutil.which(name, path=_SYSTEM_PATH):
        return found
    raise _failure(f"`{name}` is not installed. Install util-linux")


def _identity(path: str) -> tuple[int, int, str] | None:
    """What is at a path. No mount holds a link in place, so its number could pass to its replacement."""
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_dev, status.st_ino, os.readlink(path) if os.path.islink(path) else ""
    return None


def _memory_file() -> int:
    """A file that no other command can open. conda's builds of Python have no `os.memfd_create`."""
    descriptor: int = _libc.memfd_create(b"bwrap", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor


def _failure(cause: str) -> ToolError:
    return ToolError("confinement_failed", f"The command was not run, since it could not be confined: {cause}.")
