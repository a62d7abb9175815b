"""The state directory, where shell output is kept."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ...tools import ToolError
from ..files import Workspace, os_errors

_SPILL_SECONDS = 24 * 3600


def state_folder(files: Workspace, *, create: bool = False) -> Path:
    folder = Path(files.state_directory)
    if folder.is_symlink():  # it could lead anywhere, and a repository can bring one along
        raise ToolError("io_error", f"{folder.name} is a symbolic link. Remove it.", path=folder.name)
    if create:
        with os_errors(folder.name):
            folder.mkdir(0o700, exist_ok=True)
            with suppress(FileExistsError), (folder / ".gitignore").open("x") as rules:
                rules.write("*\n")
    return folder


def spill(files: Workspace, raw: bytes) -> str | None:
    """Save output that is too long to show, and give the file's path. None if it could not be saved."""
    try:
        path = state_folder(files, create=True) / f"spill-{os.urandom(4).hex()}.log"
        with path.open("xb") as file:
            file.write(raw)
    except (OSError, ToolError):
        return None
    sweep_spills(files)
    return files.display(str(path))


def sweep_spills(files: Workspace) -> int:
    removed = 0
    for path in state_folder(files).glob("spill-*.log"):
        with suppress(OSError):
            if path.lstat().st_mtime < time.time() - _SPILL_SECONDS:
                path.unlink()
                removed += 1
    return removed
