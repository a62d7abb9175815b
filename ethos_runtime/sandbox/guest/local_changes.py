"""What a script has done to the sandbox's copy of the workspace, found by comparing that with what was placed."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from typing import Any, Iterable

from .local_tree import FILE, FOLDER, LINK, PLACEHOLDER, UNLISTED, LocalTree, Placed, fingerprint_of, was_only_moved

# Files are stamped by a coarser clock than ours.
_CLOCK_SLACK_NS = 2 * 10**9


class LocalChanges:
    """Each change is a dict, which the host reads as `workspace.view.reports.Reported`."""

    def __init__(self, tree: LocalTree) -> None:
        self._tree, self._started_ns = tree, time.time_ns()

    def under(self, top: str = "") -> list[dict[str, Any]]:
        """What the script has done to one file, or within one folder."""
        found, present = [], set()
        for name, status in self._tree.walk(top):
            placed = self._tree.placed.get(name)
            if placed and placed.fingerprint == fingerprint_of(status):
                present.add(name)
                continue
            was_folder = placed is not None and placed.state in (FOLDER, UNLISTED)
            kind: str | None = _kind(status)
            if stat.S_ISDIR(status.st_mode) == was_folder:
                present.add(name)
                if placed and was_folder:
                    kind = self._change_to_folder(placed, status)
            if kind and "__pycache__" not in name.split("/"):
                found.append({"path": name, "kind": kind, "size": status.st_size, "mode": status.st_mode})
                if not self._started_ns - _CLOCK_SLACK_NS < status.st_mtime_ns < time.time_ns() + _CLOCK_SLACK_NS:
                    found[-1]["mtime_ns"] = status.st_mtime_ns  # the script has set it, or has left it as it was
        found = self._with_origins(found)
        inside = self._tree.placed if self._tree.state(top) in (FOLDER, UNLISTED) else [top]
        for name in inside:
            if name not in present and name in self._tree.placed and (not top or f"{name}/".startswith(f"{top}/")):
                kinds = {FOLDER: "removed_folder", UNLISTED: "unfetched"}
                found.append({"path": name, "kind": kinds.get(self._tree.placed[name].state, "removed")})
        return found

    def first(self, paths: list[str]) -> str | None:
        changes = (change for path in paths for change in self.under(path))
        return next((change["path"] for change in changes if change["kind"] != "folder_mode"), None)

    def is_unused(self) -> bool:
        """Once the script has ended. True if it neither looked at anything nor made anything, as most do not."""
        return self._change_to_folder(self._tree.placed[""], os.lstat(self._tree.root)) is None and self._tree.is_bare()

    def read_spans(self, spans: Iterable[list[Any]]) -> bytes:
        """Parts of changed files, one after another. Each is given by its name, offset and size."""
        parts = []
        for name, offset, size in spans:
            local = self._tree.local(name)
            if not os.access(local, os.R_OK):
                os.chmod(local, stat.S_IRUSR | stat.S_IWUSR)
            descriptor = os.open(local, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                parts.append(os.pread(descriptor, size, offset))
            finally:
                os.close(descriptor)
        return b"".join(parts)

    def _change_to_folder(self, placed: Placed, status: os.stat_result) -> str | None:
        inode, mode = placed.fingerprint
        is_unlocked = status.st_mode & stat.S_IRUSR and not self._tree.has_true_modes
        if placed.state == UNLISTED and (status.st_ino != inode or is_unlocked):
            return "unfetched"  # moved away or unlocked, it has passed for an empty one
        was_moved_here = status.st_ino != inode and status.st_ino in self._tree.placed_as
        if was_moved_here and mode & ~status.st_mode & 0o055:
            return "exposed"
        return "folder_mode" if (status.st_ino == inode or was_moved_here) and not _has_mode(status, mode) else None

    def _with_origins(self, changes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Say what each was called when it was placed. A placeholder holds zeros, and must never pass for its file."""
        for change in changes:
            with contextlib.suppress(OSError, KeyError):
                status = os.lstat(self._tree.local(change["path"]))
                self._trace(change, status, self._tree.placed_as[status.st_ino])
        return [change for change in changes if change.get("origin") != change["path"]]

    def _trace(self, change: dict[str, Any], status: os.stat_result, origin: str) -> None:
        state, fingerprint = placed = self._tree.placed[origin]
        is_untouched = fingerprint_of(status)[:3] == fingerprint[:3]
        is_sparse = status.st_blocks * 512 < status.st_size
        is_same_folder = (state, change["kind"]) == (FOLDER, "folder") and _has_mode(status, fingerprint[1])
        # A file that was fetched under its new name has not been touched since, so it has its very fingerprint.
        if was_only_moved(placed, status) if state in (PLACEHOLDER, LINK) else fingerprint == fingerprint_of(status):
            change.update(kind="moved", origin=origin)
        elif state == PLACEHOLDER and (is_untouched or is_sparse):
            change["kind"] = "unfetched"
        elif origin != change["path"] and (is_same_folder or (state, change["kind"]) == (FILE, "file")):
            change["origin"] = origin


def _has_mode(folder: os.stat_result, mode: int) -> bool:
    return folder.st_mode & 0o777 | 0o700 == mode


def _kind(status: os.stat_result) -> str:
    return {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}.get(stat.S_IFMT(status.st_mode), "other")
