"""Installs wheels into a folder on the host that a sandbox can copy or bind."""

import asyncio
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import signal
import sys
import sysconfig
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from attrs import frozen

from ..threads import in_thread
from .contract import InstallError
from .requirements import check_requirements, fingerprint

Report = Callable[[str], None]

# Where a sandbox has the folder.
PACKAGES_PATH = "/ethos/packages"

_INSTALL_SECONDS = 900
# The lines of pip and uv that tell a person how far they are. The others name the host's folders and indexes.
_PROGRESS = ("Collecting", "Installing collected", "Resolved", "Prepared")
# Pip, but unable to start a program. That is how it builds a source package, which it does even with --only-binary
# when a wheel names one by URL. Pip also tests markers against the host, so it is given the sandbox's values.
_CAREFUL_PIP = """
import json, runpy, sys
from pip._vendor.packaging import markers
environment = markers.default_environment() | json.loads(sys.argv.pop(1))
markers.default_environment = environment.copy
def refuse_programs(event, _):
    if event == "subprocess.Popen":
        raise PermissionError("a package that is not a wheel would have to be built")
sys.addaudithook(refuse_programs)
runpy.run_module("pip", run_name="__main__")
"""


@frozen(kw_only=True)
class Python:
    """An interpreter to install for. One in a container has no `executable` here, and names its own C library."""

    abi: str
    executable: str = ""
    machine: str = ""
    # The version of glibc, or "musl".
    libc: str = ""

    @property
    def version(self) -> str:
        found = re.search(r"-3(\d+)", self.abi)
        return f"3.{found[1]}" if found else sysconfig.get_python_version()

    @property
    def compiler(self) -> str:
        """A program of this machine that makes bytecode for it, if there is one."""
        return self.executable or (sys.executable if self.version == sysconfig.get_python_version() else "")

    @property
    def platforms(self) -> list[str]:
        """The tags of the wheels that it can load, best first. None are needed for an interpreter of this machine."""
        if not self.libc:
            return []
        if self.libc == "musl":
            return [f"{tag}_{self.machine}" for tag in ("musllinux_1_2", "musllinux_1_1", "linux")]
        tags = [f"manylinux_2_{minor}" for minor in range(int(self.libc.split(".")[1]), 4, -1)]
        return [f"{tag}_{self.machine}" for tag in (*tags, "manylinux2014", "linux")]


OUR_PYTHON = Python(executable=sys.executable, abi=sysconfig.get_config_var("SOABI"))


def cache_folder() -> Path:
    # Root's sandboxes run as another user, who cannot enter root's home.
    default = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or default, "ethos-runtime", "packages").resolve()


def make_cache_folder() -> None:
    """Whatever the umask, the user of a sandbox can enter it."""
    for folder in (cache_folder().parent, cache_folder()):
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)


def packages_folder(packages: Iterable[str], python: Python) -> Path:
    return cache_folder() / "-".join(filter(None, (python.abi, python.libc, fingerprint(packages))))


async def install_packages(
    packages: Iterable[str], report: Report, python: Python = OUR_PYTHON, *, may_copy: bool = True
) -> Path:
    """A folder that holds the packages for `python`, readable by all. It is filled once, and kept.

    With `may_copy`, packages that cannot be downloaded are taken from our own Python. Raises InstallError.
    """
    requirements = check_requirements(packages)
    folder = packages_folder(requirements, python)
    if folder.is_dir():
        return folder
    python = OUR_PYTHON if python.executable and python.abi == OUR_PYTHON.abi else python
    try:
        make_cache_folder()
        scratch = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            staged = scratch / "packages"
            async with asyncio.timeout(_INSTALL_SECONDS):
                await _fill(staged, requirements, report, python, may_copy)
                await _compile(staged, report, python)
            await in_thread(partial(_publish, staged, folder))
        finally:
            await asyncio.shield(in_thread(partial(shutil.rmtree, scratch, ignore_errors=True)))
    except TimeoutError:
        raise InstallError(f"Installing {', '.join(requirements)} took over {_INSTALL_SECONDS} s. Try again.") from None
    except OSError as error:
        raise InstallError(
            f"Cannot install the packages in {folder.parent}: {error}. XDG_CACHE_HOME chooses another place."
        ) from None
    return folder


async def _fill(folder: Path, requirements: list[str], report: Report, python: Python, may_copy: bool) -> None:
    report(f"Installing {', '.join(requirements)}")
    folder.mkdir()
    if (failure := await _install_wheels(folder, requirements, report, python)) is None:
        return
    problem = f"Cannot install {', '.join(requirements)}: {failure}\n"
    advice = (
        "Check the names and pip's index. Only wheels are installed, "
        "so for a package that has none, the operator must run `pip wheel` and set PIP_FIND_LINKS."
    )
    if not may_copy or python != OUR_PYTHON:
        raise InstallError(problem + advice)
    try:
        distributions = await in_thread(partial(_find_installed, requirements))
    except LookupError as lacking:
        raise InstallError(
            f"{problem}They cannot be copied from {sys.executable} either, because {lacking}. {advice}"
        ) from None
    report(f"The packages could not be downloaded: {failure}")
    for distribution in distributions:
        report(f"Copying {distribution.name} {distribution.version}, which is installed here")
        await in_thread(partial(_copy, distribution, folder))


async def _install_wheels(folder: Path, requirements: list[str], report: Report, python: Python) -> str | None:
    """Returns why it failed, if it did. Only wheels are taken, since building a source package runs its code here."""
    # The last patch release stands for them all, since a wheel may rule out the first.
    version = [] if python == OUR_PYTHON else ["--python-version", f"{python.version}.99"]
    if importlib.util.find_spec("pip"):
        markers = {"python_version": python.version, "python_full_version": version[1]} if version else {}
        if python.libc:
            markers |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": python.machine}
        installer = [sys.executable, "-c", _CAREFUL_PIP, json.dumps(markers), "install", *version]
        installer += [f"--platform={tag}" for tag in python.platforms]
        installer += ["--no-compile", "--no-input", "--no-user", "--progress-bar=off"]
        installer += ["--disable-pip-version-check", "--no-warn-conflicts"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", python.executable or sys.executable, "--link-mode=copy"]
        if python.libc:
            installer += [*version, f"--python-platform={python.machine}-{_uv_system(python.libc)}"]
    else:
        return "this Python has no pip, and uv is not on the PATH. Install one of them."
    command = [*installer, "--only-binary=:all:", "--target", str(folder), "--", *requirements]
    # In an empty folder, no requirement can be taken for the name of a file.
    status, last_lines = await _run(command, folder.parent, report)
    errors = [line for line in last_lines if line.lower().startswith("error")] or list(last_lines)[-3:]
    return (" ".join(errors)[-1000:] or "the installer gave no reason.") if status else None


def _uv_system(libc: str) -> str:
    return "unknown-linux-musl" if libc == "musl" else f"manylinux_2_{28 if int(libc.split('.')[1]) >= 28 else 17}"


async def _compile(folder: Path, report: Report, python: Python) -> None:
    """A sandbox's root is read-only, so whatever is not compiled beforehand is compiled again by every script."""
    if python.compiler:
        report("Compiling the packages")
        await _run([python.compiler, *compile_arguments(".")], folder, report)


def compile_arguments(folder: str) -> list[str]:
    """Python's arguments to compile a folder. That fails on the templates in some wheels, which nothing imports."""
    return ["-I", "-S", "-m", "compileall", "-qq", "-j0", "--invalidation-mode=unchecked-hash", "-x", "/tests/", folder]


async def _run(command: Sequence[str], folder: Path, report: Report) -> tuple[int, Sequence[str]]:
    """Its status and its last lines. A cancel kills it."""
    last_lines: deque[str] = deque(maxlen=30)
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, limit=1 << 22, start_new_session=True
    )
    try:
        while process.stdout and (output := await process.stdout.readline()):
            if line := output.decode(errors="replace").strip():
                last_lines.append(line)
                if line.startswith(_PROGRESS):
                    report(line.partition(" (from ")[0])
        return await process.wait(), last_lines
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
        raise


def _publish(staged: Path, folder: Path) -> None:
    for path in (staged, *staged.rglob("*")):
        path.chmod(0o755)
    try:
        staged.rename(folder)
    except OSError:
        if not folder.is_dir():  # another process may have finished first
            raise


def _copy(distribution: importlib.metadata.Distribution, folder: Path) -> None:
    for file in distribution.files or ():
        # Commands lie outside the site folder, and bytecode is made anew.
        if ".." not in file.parts and not file.is_absolute() and "__pycache__" not in file.parts:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.locate(), folder / file)


def _find_installed(requirements: list[str]) -> list[importlib.metadata.Distribution]:
    """This Python's own copies of the packages and of all that they need. Raises LookupError if one will not do."""
    from packaging.requirements import Requirement

    found: dict[str, importlib.metadata.Distribution] = {}
    # Each requirement goes with the extra that asked for it, which its marker may test.
    pending = [(requirement, "") for requirement in requirements]
    seen = set(pending)
    while pending:
        text, asking_extra = pending.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": asking_extra}):
            continue
        try:
            distribution = importlib.metadata.distribution(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            raise LookupError(f"{requirement.name} is not installed there") from None
        if requirement.url or not requirement.specifier.contains(distribution.version, prereleases=True):
            raise LookupError(f"it has {requirement.name} {distribution.version}, and not {text}")
        editable = '"editable": true' in (distribution.read_text("direct_url.json") or "")
        if editable or not distribution.read_text("RECORD"):
            raise LookupError(f"its {requirement.name} is editable, or has no list of its files")
        found[distribution.name] = distribution
        needs = {(need, extra) for need in distribution.requires or () for extra in ("", *requirement.extras)}
        pending += needs - seen
        seen |= needs
    return list(found.values())
