"""Turns what a sandbox reports of a script's view into changes to the workspace. None of it is trusted."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from ...tools import ToolError
from ...tools.files.confinement import Workspace, os_errors, refuse_link
from ..changes.change import FOLDER, Change, Conflict, Version, digest_of, version_at
from ..changes.draft import Draft
from ..changes.names import Names, folded
from . import entries
from .known_files import KnownFiles
from .reports import ORDINARY_MODE, Reported

# Stands for a name that was free when the script looked, and is taken now. Nothing has this version.
_NOTHING_SEEN = Version("other", size=-1)


class Translation:
    """Translates one script's reports. Its tables go by the names in the view.

    `staged` says where each new content waits. `damaged` has the real paths of the files that the script has only a cut
    or lossy text of.
    """

    def __init__(
        self, files: Workspace, known: KnownFiles, draft: Draft, staged: Mapping[str, str], damaged: Collection[str]
    ) -> None:
        self._files, self._known, self._draft = files, known, draft
        self._staged, self._damaged = staged, damaged
        # A name is in both if a file has become a folder, or a folder a file.
        self._coming: dict[str, Reported] = {}
        self._going: dict[str, Reported] = {}
        self._paths: dict[str, str] = {}
        self._expected: dict[str, Version | None] = {}

    def changes(self, reported: Sequence[Reported]) -> list[Change]:
        """The real changes, each within the rules for paths. It blocks. Raises ToolError."""
        self._sort(reported)
        self._find_paths()
        self._find_expected()
        self._refuse_conflicts()
        for name in [name for name, report in self._coming.items() if self._is_as_it_was(report)]:
            del self._coming[name], self._paths[name]
        origins, changes = self._origins(), []
        for name, path in self._paths.items():
            change = Change(path, "remove", self._expected[name])
            with os_errors(name):
                changes.append(self._arrival(name, change, origins.get(name)) if name in self._coming else change)
        return changes

    def _sort(self, reported: Sequence[Reported]) -> None:
        for report in reported:
            name = entries.check_name(report.path)
            if report.kind == "other":
                raise ToolError("invalid_input", f"{name} is a new link or a special file. Only files can be written.")
            if report.kind == "exposed":
                raise ToolError(
                    "invalid_input",
                    f"A private folder was moved to {name}, which would keep its own permissions and so let other "
                    f"users in. Move or remove {name} in one script, and give the folder its name in the next.",
                )
            if report.kind in ("removed", "removed_folder"):
                self._going[name] = report
            elif report.kind != "folder_mode":
                self._coming[name] = report

    def _find_paths(self) -> None:
        """Find each name's real path, in the order of the names, so that a folder comes before what is in it."""
        names, taken = Names(self._draft.changes), dict[str, str]()
        leaving = {names.of(entries.absolute(self._files, name)): name for name in self._going}
        for name in sorted({*self._coming, *self._going}):
            path = self._paths[name] = self._path_of(name, names, leaving)
            if refusal := self._files.refusal(path, write=True) if name else "is the workspace itself":
                raise ToolError("path_escape", f"{name or '.'} {refusal}.")
            if taken.setdefault(path, name) != name:
                raise ToolError("invalid_input", f"{taken[path]} and {name} are one file, and both were changed.")

    def _path_of(self, name: str, names: Names, leaving: Mapping[str, str]) -> str:
        folder, _, last = name.rpartition("/")
        if folder in self._coming and folder in self._paths:  # whatever the host has there now is about to go
            return f"{self._paths[folder]}/{last}"
        absolute = entries.absolute(self._files, name)
        real = names.of(absolute)
        if leaving.get(real, name) != name:  # the disk takes it for a name that goes, so only its spelling is new
            self._known.forget([name])
        return real if self._known.shown.get(name) else os.path.join(names.folder(os.path.dirname(absolute)), last)

    def _find_expected(self) -> None:
        leaving = {folded(self._paths[name]) for name in self._going}
        for name, path in self._paths.items():
            folder = name.rpartition("/")[0]
            is_in_new_folder = folder in self._coming and self._expected[folder] != FOLDER
            is_respelled = not self._known.shown.get(name) and folded(path) in leaving
            self._expected[name] = None if is_in_new_folder or is_respelled else self._taken_to_be_at(name, path)

    def _taken_to_be_at(self, name: str, path: str) -> Version | None:
        """What the script took to be there. Raises ToolError if it could not have known what is."""
        kind, shown = (self._coming.get(name) or self._going[name]).kind, self._known.shown.get(name)
        on_disk = self._files.on_disk(path, follow=False)
        with os_errors(name):
            found = version_at(on_disk)
        if not shown and (found is None or (found == FOLDER and kind == "folder")):
            return found
        if name not in self._known.shown and not entries.changed_since(found, self._known.in_step_since):
            advice = "To add to a file, the toolset needs read_file, and a C library needs it in `files`."
            raise ToolError("conflict", f"{name} exists, but the script took it for a new file. {advice}")
        if found and found.kind == "link" and entries.version_shown(on_disk) == shown:
            # A link that leads out of the workspace was shown as what it leads to.
            if name not in self._known.links and kind in ("file", "removed_folder"):
                refuse_link(on_disk, name)
            return found
        return shown or _NOTHING_SEEN

    def _refuse_conflicts(self) -> None:
        """Before anybody is asked to approve what could not be applied. The commit checks again."""
        if changed := [
            path
            for name, path in self._paths.items()
            if self._expected[name] and version_at(self._files.on_disk(path, follow=False)) != self._expected[name]
        ]:
            raise Conflict(changed, self._files.display)

    def _is_as_it_was(self, report: Reported) -> bool:
        if report.kind == "folder":
            return self._expected[report.path] == FOLDER
        return report.kind == "file" and not report.origin and self._is_copy_of(report.path, report)

    def _origins(self) -> dict[str, str]:
        """The former names that can be believed: each was there, was of the same kind, and has one heir."""
        origins, unclaimed = {}, {name for name in self._paths if self._expected[name]}
        for name in filter(self._coming.__contains__, self._paths):
            report = self._coming[name]
            origin = report.origin
            if origin in unclaimed and origin != name and _can_become(self._expected[origin], report):
                unclaimed.remove(origin)
                origins[name] = origin
        return origins

    def _arrival(self, name: str, removal: Change, origin: str | None) -> Change:
        """The change that puts something in the place of what `removal` would take away."""
        report, former = self._coming[name], origin and self._paths[origin]
        if report.kind == "folder":
            # Other users get no more of a new folder than the script gave them.
            mode = 0o755 & ~closed if (closed := 0o055 & ~report.mode) else None
            return removal._replace(action="folder", origin=former, mode=mode)

        change = removal._replace(is_blind=name not in self._known.fetched)
        if report.kind == "moved" and origin is None:
            advice = "Name it in `files`."
            raise ToolError("invalid_input", f"A program linked to what was never copied in: {name}. {advice}")
        if report.kind == "file" and change.path in self._damaged and change.is_blind:
            advice = "Read it with open(), not read_file."
            raise ToolError("invalid_input", f"The script had only a cut or lossy read of {name}. {advice}")
        if report.kind == "moved" or (origin and self._is_copy_of(origin, report)):
            return change._replace(action="move", source=former)
        mode, source = self._mode(report, like=origin or name), self._staged[name]
        return change._replace(action="write", source=source, origin=former, mode=mode, mtime_ns=report.mtime_ns)

    def _is_copy_of(self, name: str, report: Reported) -> bool:
        """Whether the reported file is just as the one that the script has read under that name."""
        shown = self._known.shown.get(name)
        # The mirror gives its copies a time that is one nanosecond late.
        has_same_time = report.mtime_ns is None or (shown and shown.mtime_ns in (report.mtime_ns, report.mtime_ns - 1))
        if name in self._known.fetched and has_same_time and self._mode(report, like=name) is None:
            with suppress(OSError):
                old, new = self._files.on_disk(self._paths[name]), self._staged[report.path]
                return os.path.getsize(old) == report.size and digest_of(old) == digest_of(new)
        return False

    def _mode(self, report: Reported, like: str) -> int | None:
        found = version_at(self._files.on_disk(self._paths[like], follow=False))
        # A staged file has the mode that this host's umask gives.
        current = found if found and found.kind == "file" else version_at(self._staged[report.path])
        return mode_to_set(report.mode, (current and current.mode) or 0, was_shown=like in self._known.fetched)


def _can_become(origin: Version | None, report: Reported) -> bool:
    return origin is not None and origin.kind in (("file", "link") if report.kind == "moved" else (report.kind,))


def mode_to_set(reported: int, current: int, *, was_shown: bool) -> int | None:
    """None unless the script has set a mode. Nobody else gets to write a file, or to run it as its owner."""
    wanted = reported & 0o777
    if wanted == current & 0o777 | 0o400 or (wanted == ORDINARY_MODE and not was_shown):
        return None
    return wanted & (0o755 | current)
