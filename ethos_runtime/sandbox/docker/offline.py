"""A build context that needs no registry: this machine's Python, its other programs and their libraries."""

import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zoneinfo
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from ..contract import SandboxError

_DOCKERFILE = b"""FROM scratch
COPY root/ /
ENV PATH=/usr/local/bin:/usr/bin:/bin LD_LIBRARY_PATH=/usr/lib
USER 65534:65534
"""
# The packages have a layer of their own, so that the images of all lists share the one below it.
_PACKAGES_STEP = b"COPY packages/ /\n"
_COMMANDS = """node bash git rg jq awk base64 basename cat chmod comm cp cut date diff dirname du env expr find grep
gzip head id ln ls mkdir mktemp mv od paste rm rmdir sed seq sha256sum sleep sort stat tail tar tee touch tr uname uniq
wc xargs yes"""
# Third-party packages and site hooks may hold private data; the rest is only weight.
_LEFT_OUT = re.compile(
    r"(site|dist)-packages|sitecustomize.*|config-.*|test|idlelib|_?tkinter.*|turtledemo|ensurepip|.*\.opt-\d\.pyc"
)
# Debian's node loads these from disk when it starts.
_NODE_PARTS = ("acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici")
# The libraries that a compiled wheel may count on. A script can ask for one after the image is built.
_FOR_WHEELS = ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libdl.so.2", "libpthread.so.0", "librt.so.1")
_PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def write_offline_context(context: IO[bytes], report: Callable[[str], None], packages: Path | None) -> None:
    """`packages` is the folder in which they are installed."""
    if sys.platform != "linux" or not shutil.which("ldd"):
        raise SandboxError("--offline copies this machine's programs, so it needs Linux and ldd. Build without it.")
    files = dict(_python())
    report(f"Copying Python {sysconfig.get_python_version()} and its standard library")
    if time_zones := dict(_time_zones()):
        files.update(time_zones)
    else:
        report("This machine has no time zone data. For zoneinfo, add tzdata to `packages` under [scripts]")
    for name in _COMMANDS.split():
        if path := _find_program(name):
            files[f"usr/bin/{name}"] = path
        elif name in ("node", "bash", "git", "rg", "jq"):
            report(f"{name} is not installed here, so the image will not have it")
    for part in _NODE_PARTS:
        files.update(_tree(Path("/usr/share/nodejs", part), f"usr/share/nodejs/{part}"))
    report("Copying programs and their shared libraries")
    files.update(_libraries([path for name, path in files.items() if "/bin/" in name or path.suffix == ".so"]))
    if libc := files.get("usr/lib/libc.so.6"):
        files.update({f"usr/lib/{name}": path for name in _FOR_WHEELS if (path := libc.with_name(name)).is_file()})
    entries, steps = {f"root/{name}": path for name, path in files.items()}, _DOCKERFILE
    if packages:
        report("Copying the packages and their shared libraries")
        if added := {f"packages/{name}": path for name, path in _packages(packages) if name not in files}:
            entries, steps = entries | added, steps + _PACKAGES_STEP

    with tarfile.open(fileobj=context, mode="w") as archive:
        _add(archive, "Dockerfile", io.BytesIO(steps), len(steps))
        for name, path in entries.items():
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                _add(archive, name, file, status.st_size, int(status.st_mtime))
        for name, target in (("bin", "usr/bin"), ("usr/bin/sh", "bash"), ("usr/local/bin/python", "python3")):
            link = tarfile.TarInfo(f"root/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes], size: int, mtime: int = 0) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = size, 0o755, mtime  # compiled modules are checked against the mtime
    archive.addfile(entry, content)


def _find_program(name: str) -> Path | None:
    if (path := shutil.which(name)) and name == "node":  # it may be a version manager's shim
        asked = subprocess.run([path, "-p", "process.execPath"], capture_output=True, text=True, check=False)
        path = asked.stdout.strip()
    return Path(path).resolve() if path else None


def _python() -> Iterator[tuple[str, Path]]:
    """Moved under /usr/local: Python finds its library relative to its executable."""
    yield "usr/local/bin/python3", _PYTHON
    library = Path(os.__file__).parent
    yield from _tree(library, f"usr/local/{sys.platlibdir}/{library.name}")


def _time_zones() -> Iterator[tuple[str, Path]]:
    """Python looks for them at the paths that it was compiled with."""
    for folder in map(Path, zoneinfo.TZPATH):
        for zone in sorted(zoneinfo.available_timezones() - {"localtime"}):
            if (path := folder / zone).is_file():
                yield str(path).lstrip("/"), path


def _packages(folder: Path) -> Iterator[tuple[str, Path]]:
    # Debian's Python has site folders of its own, so ask the interpreter that goes into the image.
    question = "import site; print(site.getsitepackages(['/usr/local'])[0])"
    site = subprocess.run([_PYTHON, "-I", "-c", question], capture_output=True, text=True, check=True).stdout.strip()
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    for path in paths:
        yield f"{site.lstrip('/')}/{path.relative_to(folder)}", path
    for name, path in _libraries([path for path in paths if ".so" in path.suffixes]):
        # A wheel finds the libraries that it brings along by itself.
        if not path.resolve().is_relative_to(folder):
            yield name, path


def _tree(folder: Path, inside: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if _LEFT_OUT.fullmatch(path.name):
            continue
        if path.is_file():
            yield f"{inside}/{path.name}", path
        elif not path.is_symlink():
            yield from _tree(path, f"{inside}/{path.name}")


def _libraries(binaries: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    for name, path in re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE):
        # The loader is named by its full path, and must stay there.
        inside = f"usr/lib/{name}" if name and "/" not in name else (name or path).lstrip("/")
        yield inside, Path(path)
