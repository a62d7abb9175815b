"""Finds the programs of this machine that a sandbox can run, and the user to run them as."""

import json
import os
import platform
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from ..contract import SandboxError
from ..packages import Python

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# Before this, the limit on processes counted all of a user's, and not those of one sandbox.
_OLDEST_KERNEL = (5, 14)
_DESCRIBE_YOURSELF = """
import _ctypes, json, site, sys, sysconfig
assert sys.version_info >= (3, 8), "it is older than 3.8"
prefixes = [sys.base_prefix, sys.base_exec_prefix]
print(json.dumps([sysconfig.get_config_var("SOABI"), prefixes, site.getsitepackages(prefixes)]))
"""


@frozen(kw_only=True)
class Programs:
    # The command that starts bubblewrap, as an unprivileged user.
    bwrap: list[str]
    python: Python
    # The folders that hold Python's library, and those within them that hold the host's own packages.
    python_folders: list[str]
    site_folders: list[str]
    bash: str | None
    # By name, those that the machine has of node, git, rg and jq. They may be outside the system's folders.
    others: dict[str, str]


def find_programs() -> Programs:
    """Blocks for a moment. Raises SandboxError, with the command that mends the fault."""
    if sys.platform != "linux":
        raise SandboxError("Bubblewrap runs only on Linux. For full Python here, install Docker.")
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
        raise SandboxError(f"Bubblewrap needs Linux 5.14 or later, and this is {platform.release()}. Use Docker.")
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxError("Bubblewrap is not installed. Run `sudo apt install bubblewrap` on Debian or Ubuntu.")
    unprivileged, faults = _unprivileged(), []
    for executable in _pythons():
        command = [*unprivileged, executable, "-I", "-S", "-c", _DESCRIBE_YOURSELF]
        try:
            asked = subprocess.run(command, capture_output=True, text=True, cwd="/", env={}, timeout=30, check=False)
            abi, prefixes, sites = json.loads(asked.stdout)
        except (OSError, subprocess.TimeoutExpired) as error:
            faults.append(f"{executable}: {error}")
        except ValueError:
            faults.append(f"{executable}: {(asked.stderr.strip().splitlines() or ['it gave no answer'])[-1]}")
        else:
            libraries = {os.path.join(prefix, name) for prefix in prefixes for name in ("lib", "lib64")}
            return Programs(
                bwrap=[*unprivileged, bwrap],
                python=Python(executable=executable, abi=abi),
                python_folders=sorted(filter(os.path.isdir, libraries)),
                site_folders=sorted({os.path.realpath(folder) for folder in sites if os.path.isdir(folder)}),
                others={name: path for name in ("node", "git", "rg", "jq") if (path := _find_binary(name))},
                bash=shutil.which("bash", path=SYSTEM_PATH),
            )
    raise SandboxError(
        f"Bubblewrap has no Python that its user can run ({'; '.join(faults) or f'{sys.executable} is private'}). "
        "Run `sudo apt install python3` on Debian or Ubuntu."
    )


def is_reachable(path: Path) -> bool:
    """Whether the sandbox's user can get at a file or folder that we can."""
    if os.geteuid() != 0:
        return True
    return all(step.stat().st_mode & stat.S_IXOTH for step in (path, *path.parents))


def _unprivileged() -> list[str]:
    """Bubblewrap's --uid only gives root another name: it would still read root's files and pass its limits.

    Python's own way to change the user copies this whole process first, which stalls the event loop.
    """
    if os.geteuid() != 0:
        return []
    if (setpriv := shutil.which("setpriv") or shutil.which("setpriv", path=SYSTEM_PATH)) is None:
        raise SandboxError("As root, bubblewrap needs setpriv. Run `apt install util-linux` on Debian or Ubuntu.")
    return [setpriv, f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def _pythons() -> Iterator[str]:
    """Our own comes first, so that scripts have the version which the user chose."""
    ours = getattr(sys, "_base_executable", sys.executable)
    for path in dict.fromkeys(Path(name).resolve() for name in (ours, "/usr/local/bin/python3", "/usr/bin/python3")):
        if os.path.isfile(path) and is_reachable(path):
            yield str(path)


def _find_binary(command: str) -> str | None:
    for name in filter(None, (shutil.which(command, path=SYSTEM_PATH), shutil.which(command))):
        path = Path(name).resolve()
        if path.stem.startswith(command) and is_reachable(path) and os.access(path, os.R_OK):
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":  # a version manager's shim cannot work without its home
                    return str(path)
    return None
