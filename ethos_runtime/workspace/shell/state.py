"""The state directory, where shell output is kept."""

import glob
import os
import time
from contextlib import suppress
from pathlib import Path

from ...tools import ToolError
from ...tools.files.confinement import Workspace, os_errors, tenant_folder

_SPILL_SECONDS = 24 * 3600


def state_folder(files: Workspace, tenant: str | None, *, create: bool = False) -> Path:
    """Where one tenant's monitors and saved output are."""
    top = Path(files.state_directory)
    folder = top / tenant_folder(tenant)
    for level in (top, folder):
        if level.is_symlink():  # it could lead anywhere, and a repository can bring one along
            shown = files.display(str(level))
            raise ToolError("io_error", f"{shown} is a symbolic link. Remove it.", path=shown)
    if create:
        with os_errors(top.name):
            # Until this file is in it, a commit that has ended may remove the folder as empty.
            while not os.path.lexists(ignore_file := top / ".gitignore"):
                top.mkdir(0o700, exist_ok=True)
                with suppress(FileExistsError, FileNotFoundError), ignore_file.open("x") as rules:
                    rules.write("*\n")
            folder.mkdir(0o700, exist_ok=True)
    return folder


def paths_like(pattern: str, folder: Path) -> list[Path]:
    """`Path.glob` would raise if the folder went meanwhile, as it does when a commit ends and leaves it empty."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder)]


def spill(files: Workspace, tenant: str | None, raw: bytes) -> str | None:
    """Save output that is too long to show, and give the file's path. None if it could not be saved."""
    try:
        path = state_folder(files, tenant, create=True) / f"spill-{os.urandom(4).hex()}.log"
        with path.open("xb") as file:
            file.write(raw)
    except (OSError, ToolError):
        return None
    sweep_spills(files)
    return files.display(str(path))


def sweep_spills(files: Workspace) -> int:
    """Delete every tenant's old output, and give the number of files."""
    top, removed = state_folder(files, None), 0
    folders = [top, *(folder for folder in paths_like("*/", top) if not folder.is_symlink())]
    for path in (path for folder in folders for path in paths_like("spill-*.log", folder)):
        with suppress(OSError):
            if path.lstat().st_mtime < time.time() - _SPILL_SECONDS:
                path.unlink()
                removed += 1
    return removed
