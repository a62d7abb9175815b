"""The bubblewrap sandbox: a pool of processes that see this machine's programs and nothing else of it."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...config.sandbox import DockerSettings
from ...threads import in_thread
from ..bundle import ENVIRONMENT, python_arguments, writable_folders
from ..contract import InstallError, Setup
from ..packages import PACKAGES_PATH, Report, install_packages, packages_folder
from ..pool import PooledSandbox
from ..queue import host_memory
from ..requirements import package_names
from .process import Process
from .programs import NOBODY, SYSTEM_PATH, Programs, find_programs, is_reachable

log = logging.getLogger("ethos_runtime")

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1", "--die-with-parent", "--new-session"),
    *("--clearenv", "--cap-drop", "ALL", "--uid", str(NOBODY), "--gid", str(NOBODY), "--hostname", "sandbox"),
)
# Not the whole of /usr, because applications and their secrets often live in /usr/src or /usr/local/etc.
_SYSTEM = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/usr/local/bin", "/usr/local/lib"),
    *("/usr/local/libexec", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache"),
)
_COMMANDS = "/ethos/bin"
_SHARED_MEMORY_MB = 16


class BubblewrapSandbox(PooledSandbox):
    name = "bubblewrap"

    def __init__(self, programs: Programs, settings: DockerSettings, packages: Sequence[str]) -> None:
        folder = packages_folder(packages, programs.python) if packages else None
        self.shortfall = _describe_lack(folder) if folder else None
        if self.shortfall:
            folder = None
        super().__init__(settings, package_names(packages) if folder else (), host_memory())
        found = {"python": programs.python, "js": programs.others.get("node"), "bash": programs.bash}
        self.runtimes = tuple(runtime for runtime, program in found.items() if program)
        self._programs, self._configured, self._configured_folder = programs, packages, folder

    def new_box(self, setup: Setup) -> Process:
        programs, settings = self._programs, self.settings
        packages = Path(setup.packages.place) if setup.packages else self._configured_folder
        arguments = list(_arguments(programs, settings, packages, setup.folder))
        guest_options = {
            "limits": {"memory_mb": settings.memory_mb, "max_processes": settings.max_processes},
            "packages": PACKAGES_PATH if packages else None,
        }
        return Process(programs.bwrap, arguments, guest_options)

    async def place_packages(self, requirements: list[str], report: Report) -> str:
        is_configured = package_names(requirements) == package_names(self._configured)
        folder = await install_packages(requirements, report, self._programs.python, may_copy=is_configured)
        if not is_reachable(folder):
            raise InstallError(f"Scripts cannot have the packages, since {_out_of_reach(folder)}")
        return str(folder)


async def open_bubblewrap(
    settings: DockerSettings, packages: Sequence[str], folder: str, *, build: bool
) -> BubblewrapSandbox:
    """A sandbox that has proved that it starts. With `build`, missing packages are installed."""
    programs = await in_thread(find_programs)
    if build and packages and not packages_folder(packages, programs.python).is_dir():
        log.warning("Installing the packages for scripts. This happens once, and takes a minute or two.")
        await install_packages(packages, log.info, programs.python)
    sandbox = BubblewrapSandbox(programs, settings, packages)
    try:
        await sandbox.prove(Setup(folder=folder))
    except BaseException:
        await sandbox.aclose()
        raise
    return sandbox


def _describe_lack(folder: Path) -> str | None:
    lack = "Scripts have none of the `packages` under [scripts]"
    if not folder.is_dir():
        return f"{lack} yet. Run `ethos sandbox build --sandbox bubblewrap` to install them."
    if not is_reachable(folder):
        return f"{lack}, since {_out_of_reach(folder)}"
    return None


def _out_of_reach(folder: Path) -> str:
    return f"user {NOBODY} cannot enter {folder}. Set XDG_CACHE_HOME to a folder that all can enter."


def _arguments(programs: Programs, settings: DockerSettings, packages: Path | None, view: str) -> Iterator[str]:
    yield from _ISOLATION
    yield from ("--proc", "/proc", "--dev", "/dev", "--mqueue", "/dev/mqueue")
    # The supervisor empties every writable mount after each script, so no folder of the host's may be one.
    for folder, size in (writable_folders(settings, view) | {"/dev/shm": _SHARED_MEMORY_MB}).items():
        yield from ("--size", str(min(size, settings.memory_mb) << 20), "--tmpfs", folder)
    yield from _program_mounts(programs, view)
    environment = ENVIRONMENT | {"PATH": f"{_COMMANDS}:{SYSTEM_PATH}"}
    if packages:
        yield from ("--ro-bind", str(packages), PACKAGES_PATH)
        environment["PYTHONPATH"] = PACKAGES_PATH  # for a Python that a script starts
    for folder in ("/proc", "/dev/pts", "/dev", "/"):
        yield from ("--remount-ro", folder)
    for name, value in environment.items():
        yield from ("--setenv", name, value)
    yield from ("--chdir", view, "--", _inside(programs.python.executable, view), *python_arguments())


def _program_mounts(programs: Programs, view: str) -> Iterator[str]:
    for path in _SYSTEM:
        if os.path.islink(path):
            yield from ("--symlink", os.readlink(path), path)
        elif os.path.exists(path):
            yield from ("--ro-bind", path, path)
    commands = dict.fromkeys(("python3", "python"), programs.python.executable) | programs.others
    for path in dict.fromkeys([*programs.python_folders, *commands.values()]):
        if not any(Path(path).is_relative_to(shown) for shown in _SYSTEM):
            yield from ("--ro-bind", path, _inside(path, view))
    for name, path in commands.items():
        yield from ("--symlink", _inside(path, view), f"{_COMMANDS}/{name}")
    # Scripts get the same libraries on every machine, and none of the host's private ones.
    for folder in (_inside(folder, view) for folder in programs.site_folders):
        yield from ("--tmpfs", folder, "--remount-ro", folder)


def _inside(path: str, view: str) -> str:
    """A program keeps its path, unless that lies in a folder which is emptied after each script."""
    return f"/ethos{path}" if path.startswith(("/tmp/", "/sandbox/", "/dev/", f"{view}/")) else path
