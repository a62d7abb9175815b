"""Takes what a script did to its view from the sandbox, and turns it into changes. None of it is trusted."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from ...threads import in_thread
from ...tools import ToolError
from ...tools.confinement import os_errors, refuse_link
from ..arguments import Context
from ..changes.change import FOLDER, Change, Conflict, Version, digest_of, version_at
from ..changes.draft import Draft
from ..changes.names import Names, folded
from . import entries, limits
from .reading import Reader

Query = Callable[[dict[str, Any]], Awaitable[Any]]

_ORDINARY_MODE = 0o644
_BYTES_PER_QUERY = 1 << 19


class Reported(msgspec.Struct):
    """One change as the sandbox reports it.

    "moved" is a link or a file that was never copied in, under a new name. "unfetched" is such a file that a program
    has unlocked, or a folder that it has moved unlisted. `origin` is the former name of whatever has a new one.
    """

    path: str
    kind: Literal["file", "folder", "moved", "removed", "removed_folder", "folder_mode", "other", "unfetched"]
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    mode: int = _ORDINARY_MODE
    origin: str | None = None


class _Span(NamedTuple):
    """Part of a changed file, as the sandbox is asked for it."""

    path: str
    offset: int
    size: int


class Collector:
    def __init__(self, ctx: Context, reader: Reader, draft: Draft) -> None:
        self._ctx, self._reader, self._draft = ctx, reader, draft
        self.reported: list[Reported] = []
        # Where the new content of each file waits, in the draft's stage.
        self._staged: dict[str, str] = {}
        self._files = limits.Allowance(limits.MAX_FILES, "change {} files")
        self._bytes = limits.Allowance(limits.MAX_BYTES, "write {} bytes of files")

    def note(self, changes: Sequence[Reported]) -> None:
        self._files.spend(len(changes))
        self.reported += changes

    async def stage(self, files: Sequence[Reported], query: Query) -> None:
        """Fetch these files' contents to the disk."""
        async for spans, data in self._fetch(files, query):
            await in_thread(partial(self._stage_spans, spans, data))

    async def load(self, file: Reported, query: Query) -> bytes:
        """Fetch one file's content into memory."""
        return b"".join([data async for _, data in self._fetch([file], query)])

    async def _fetch(self, files: Sequence[Reported], query: Query) -> AsyncIterator[tuple[list[_Span], bytes]]:
        self._bytes.spend(sum(file.size for file in files))
        for spans in _in_batches(files):
            data = await query({"op": "read", "spans": spans})
            if not isinstance(data, bytes) or len(data) != sum(span.size for span in spans):
                raise ToolError("io_error", "The sandbox did not send the changed files whole.")
            yield spans, data

    def _stage_spans(self, spans: Iterable[_Span], data: bytes) -> None:
        start = 0
        for span in spans:
            if span.offset == 0:
                self._staged[span.path] = self._draft.new_file()
            with open(self._staged[span.path], "ab") as file:
                file.write(data[start : start + span.size])
            start += span.size

    def changes(self, damaged: Collection[str]) -> list[Change]:
        """The real changes, each within the rules for paths. It blocks. Raises ToolError.

        `damaged` has the real paths of the files that the script has only a cut or lossy text of.
        """
        coming, going = {}, {}
        for report in self.reported:
            name = entries.check_name(report.path)
            if report.kind == "other":
                raise ToolError("invalid_input", f"{name} is a new link or a special file. Only files can be written.")
            if report.kind in ("removed", "removed_folder"):
                going[name] = report
            elif report.kind != "folder_mode":
                coming[name] = report
        paths = self._real_paths(coming, going)
        leaving = {folded(paths[name]) for name in going}
        expected: dict[str, Version | None] = {}
        for name, path in paths.items():
            folder = name.rpartition("/")[0]
            is_in_new_folder = folder in coming and expected[folder] != FOLDER
            expected[name] = (
                None if is_in_new_folder else self._expected(coming.get(name) or going[name], path, leaving)
            )
        self._refuse_conflicts(paths, expected)

        for name in [
            name for name, report in coming.items() if self._is_as_it_was(report, paths[name], expected[name])
        ]:
            del coming[name], paths[name]
        changes, unclaimed = [], {name for name in paths if expected[name]}
        for name, path in paths.items():
            change = Change(path, "remove", expected[name])
            if name in coming:
                report = coming[name]
                origin = report.origin if report.origin in unclaimed and report.origin != name else None
                if origin and not _can_become(expected[origin], report):
                    origin = None
                unclaimed.discard(origin)
                with os_errors(name):
                    change = self._change(report, change, origin and paths[origin], damaged)
            changes.append(change)
        return changes

    def _real_paths(self, coming: dict[str, Reported], going: dict[str, Reported]) -> dict[str, str]:
        files, paths, taken = self._ctx.files, dict[str, str](), dict[str, str]()
        names = Names(self._draft.changes)
        leaving = {names.of(entries.absolute(files, name)): name for name in going}
        for name in sorted({*coming, *going}):
            folder, _, last = name.rpartition("/")
            absolute = entries.absolute(files, name)
            if folder in coming and folder in paths:  # whatever the host has there now is about to go
                path = f"{paths[folder]}/{last}"
            elif self._reader.shown.get(name) and leaving.get(names.of(absolute), name) == name:
                path = names.of(absolute)
            else:  # a new name keeps its spelling, which may be all that is new about it
                path = os.path.join(names.folder(os.path.dirname(absolute)), last)
                if leaving.get(names.of(absolute), name) != name:
                    self._reader.forget([name])
            if refusal := files.refusal(path, write=True) if name else "is the workspace itself":
                raise ToolError("path_escape", f"{name or '.'} {refusal}.")
            if taken.setdefault(path, name) != name:
                raise ToolError("invalid_input", f"{taken[path]} and {name} are one file, and both were changed.")
            paths[name] = path
        return paths

    def _expected(self, report: Reported, path: str, leaving: set[str]) -> Version | None:
        """What the script took to be there. Raises ToolError if it could not have known what is."""
        name, shown = report.path, self._reader.shown
        on_disk = self._ctx.files.on_disk(path, follow=False)
        with os_errors(name):
            found = version_at(on_disk)
        if not shown.get(name) and (found is None or folded(path) in leaving):
            return None
        if found == FOLDER and not shown.get(name) and report.kind == "folder":
            return FOLDER
        if name not in shown and not entries.changed_since(found, self._reader.in_step_since):
            advice = "To add to a file, the toolset needs read_file, and a C library needs it in `files`."
            raise ToolError("conflict", f"{name} exists, but the script took it for a new file. {advice}")
        if found and found.kind == "link" and entries.version_shown(on_disk) == shown.get(name):
            # A link that leads out of the workspace was shown as what it leads to.
            if name not in self._reader.links and report.kind in ("file", "removed_folder"):
                refuse_link(on_disk, name)
            return found
        return shown.get(name) or _NOTHING_SEEN

    def _refuse_conflicts(self, paths: dict[str, str], expected: dict[str, Version | None]) -> None:
        """Before anybody is asked to approve what could not be applied. The commit checks again."""
        on_disk = self._ctx.files.on_disk
        if changed := [
            path
            for name, path in paths.items()
            if expected[name] and version_at(on_disk(path, follow=False)) != expected[name]
        ]:
            raise Conflict(changed, self._ctx.files.display)

    def _is_as_it_was(self, report: Reported, path: str, expected: Version | None) -> bool:
        if report.kind == "folder":
            return expected == FOLDER
        if report.kind != "file" or report.origin or report.path not in self._reader.fetched:
            return False
        return self._mode(report, path, was_shown=True) is None and self._has_content_of(report, path)

    def _change(self, report: Reported, removal: Change, origin: str | None, damaged: Collection[str]) -> Change:
        name, path = report.path, removal.path
        if report.kind == "folder":
            # Other users get no more of a new folder than the script gave them.
            mode = 0o755 & ~closed if (closed := 0o055 & ~report.mode) else None
            return removal._replace(action="folder", origin=origin, mode=mode)

        change = removal._replace(is_blind=name not in self._reader.fetched)
        if report.kind != "file":
            if origin is None:
                advice = "Name it in `files`."
                raise ToolError("invalid_input", f"A program linked to what was never copied in: {name}. {advice}")
            return change._replace(action="move", source=origin)
        if path in damaged and change.is_blind:
            advice = "Read it with open(), not read_file."
            raise ToolError("invalid_input", f"The script had only a cut or lossy read of {name}. {advice}")
        was_read = (report.origin if origin else name) in self._reader.fetched
        mode = self._mode(report, origin or path, was_shown=was_read)
        if origin and was_read and mode is None and self._has_content_of(report, origin):
            return change._replace(action="move", source=origin)
        return change._replace(action="write", source=self._staged[name], origin=origin, mode=mode)

    def _has_content_of(self, report: Reported, path: str) -> bool:
        with suppress(OSError):
            on_disk = self._ctx.files.on_disk(path)
            return os.path.getsize(on_disk) == report.size and digest_of(on_disk) == digest_of(
                self._staged[report.path]
            )
        return False

    def _mode(self, report: Reported, like: str, *, was_shown: bool) -> int | None:
        found = version_at(self._ctx.files.on_disk(like, follow=False))
        # A staged file has the mode that this host's umask gives.
        current = found if found and found.kind == "file" else version_at(self._staged[report.path])
        return mode_to_set(report.mode, (current and current.mode) or 0, was_shown=was_shown)


# Stands for a name that was free when the script looked, and is taken now. Nothing has this version.
_NOTHING_SEEN = Version("other", size=-1)


def _can_become(origin: Version | None, report: Reported) -> bool:
    return origin is not None and origin.kind in (("file", "link") if report.kind == "moved" else (report.kind,))


def mode_to_set(reported: int, current: int, *, was_shown: bool) -> int | None:
    """None unless the script has set a mode. Nobody else gets to write a file, or to run it as its owner."""
    wanted = reported & 0o777
    if wanted == current & 0o777 | 0o400 or (wanted == _ORDINARY_MODE and not was_shown):
        return None
    return wanted & (0o755 | current)


def _in_batches(files: Iterable[Reported]) -> Iterator[list[_Span]]:
    """Many small files share a round trip, and a large one takes several."""
    batch: list[_Span] = []
    room = _BYTES_PER_QUERY
    for file in files:
        for offset in range(0, file.size or 1, _BYTES_PER_QUERY):
            span = _Span(file.path, offset, min(_BYTES_PER_QUERY, file.size - offset))
            cost = span.size + len(span.path)
            if batch and cost > room:
                yield batch
                batch, room = [], _BYTES_PER_QUERY
            batch.append(span)
            room -= cost
    if batch:
        yield batch
