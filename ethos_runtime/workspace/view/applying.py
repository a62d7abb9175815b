"""Takes a script's changes from the sandbox, and applies all of them or none."""

import asyncio
import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from attrs import define, field

from ...concurrency import settle
from ...events.types import FileAction
from ...threads import in_thread
from ...tools import ToolError, ToolResult
from ...tools.confinement import within
from ...tools.holding import PENDING
from ..arguments import Context, first_few
from ..editing.atomic import Change, cleared, commit, file_exists, locked, made_folder, recorded
from . import entries, limits
from .guard import FileGuard
from .reading import Reader

Query = Callable[[dict[str, Any]], Awaitable[Any]]

_ORDINARY_MODE = 0o644
_BYTES_PER_QUERY = 1 << 19
_REMOVALS = ("removed", "removed_folder")


class Reported(msgspec.Struct):
    """One change as the sandbox reports it. "unfetched" is a placeholder that a program has moved or unlocked."""

    path: str
    kind: Literal["file", "folder", "removed", "removed_folder", "folder_mode", "other", "unfetched"]
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    mode: int = _ORDINARY_MODE


class _Span(NamedTuple):
    """Part of a changed file, as the sandbox is asked for it."""

    path: str
    offset: int
    size: int


@define
class Applied:
    """What happened, by action, and the empty folders that had to be left as they were."""

    paths: dict[FileAction, list[str]] = field(factory=lambda: {"created": [], "changed": [], "removed": []})
    folders_left: list[str] = field(factory=list)


@define
class Waiting:
    """Changes that the guards allow only once a pause has been answered. If one must wait, all do."""

    changes: list[Reported]
    reasons: list[str]


class ChangeSet:
    def __init__(self, ctx: Context, guard: FileGuard, reader: Reader) -> None:
        self._ctx, self._guard, self._reader = ctx, guard, reader
        self.reported: list[Reported] = []
        # Where the new content of each file waits, in a private folder of the host's.
        self._staged: dict[str, str] = {}
        self._staging: str | None = None
        self._files = limits.Allowance(limits.MAX_FILES, "change {} files")
        self._bytes = limits.Allowance(limits.MAX_BYTES, "write {} bytes of files")

    def note(self, changes: Sequence[Reported]) -> None:
        self._files.spend(len(changes))
        self.reported += changes

    async def fetch(self, changes: Sequence[Reported], query: Query) -> None:
        files = [change for change in changes if change.kind == "file"]
        self._bytes.spend(sum(change.size for change in files))
        for change in files:
            self._place_for(change)
        for spans in _in_batches(files):
            data = await query({"op": "read", "spans": spans})
            if not isinstance(data, bytes) or len(data) != sum(span.size for span in spans):
                raise ToolError("io_error", "The sandbox did not send the changed files whole.")
            await in_thread(partial(self._stage_spans, spans, data))

    def stage(self, change: Reported, content: bytes) -> None:
        """As `fetch`, for a change that was held. It blocks."""
        _append(self._place_for(change), content)

    def content_of(self, change: Reported) -> bytes:
        """It blocks."""
        with open(self._staged[change.path], "rb") as file:
            return file.read()

    async def apply(self, damaged: Collection[str]) -> Applied | Waiting:
        """Raises ToolError, with nothing changed. `damaged` has the real paths of files that were read in part."""
        applied = Applied()
        reasons: dict[str, None] = {}
        changes = await in_thread(partial(self._plan, damaged))
        for change in changes:
            await asyncio.sleep(0)  # the guards may never have to wait
            try:
                await self._admit(change)
            except ToolError as error:
                if error.code == PENDING:
                    reasons[error.message] = None
                    continue
                # An empty folder holds no data, so it is no reason to throw the rest of the work away.
                if change.kind != "folder" or error.code != "not_available":
                    raise ToolError(error.code, f"{change.path}: {error.message}") from None
                applied.folders_left.append(change.path)
        changes = [change for change in changes if change.path not in applied.folders_left]
        if reasons:
            return Waiting(changes, list(reasons))
        committing = in_thread(partial(self._commit, changes, applied))
        committing.add_done_callback(lambda _: self._log(applied))
        try:
            await asyncio.shield(committing)
        finally:
            self._ctx.cancelled = not committing.done()  # the thread gives up, unless it has begun to swap files
            await settle([committing])
        return applied

    async def aclose(self) -> None:
        if self._staging:
            await settle([in_thread(partial(shutil.rmtree, self._staging, ignore_errors=True))])

    def _place_for(self, change: Reported) -> str:
        self._staging = self._staging or tempfile.mkdtemp(prefix="ethos-changes-")
        self._staged[change.path] = os.path.join(self._staging, os.urandom(8).hex())
        return self._staged[change.path]

    def _stage_spans(self, spans: Iterable[_Span], data: bytes) -> None:
        start = 0
        for span in spans:
            _append(self._staged[span.path], data[start : start + span.size])
            start += span.size

    def _log(self, applied: Applied) -> None:
        for action, paths in applied.paths.items():
            for path in paths:
                self._guard.log(action, path)

    def _plan(self, damaged: Collection[str]) -> list[Reported]:
        """The changes that are real, once each has been found to be within the rules for paths."""
        files, changes, targets = self._ctx.files, [], set()
        filled = {os.path.dirname(change.path) for change in self.reported if change.kind in ("file", "folder")}
        for change in self.reported:
            name = entries.check_name(change.path)
            if change.kind == "other":
                raise ToolError("invalid_input", f"{name} is a link or a special file. Only files can be written.")
            if change.kind == "folder_mode" or (change.kind == "folder" and name in filled):
                continue  # no tool sets a folder's mode, and a new folder is made along with what is in it
            real = files.real(files.resolve(entries.as_path(name), write=True))
            if name in self._reader.fetched and self._is_as_it_was(change, real):
                continue
            if change.kind == "file" and real in damaged and name not in self._reader.fetched:
                advice = "Read it with open(), not read_file."
                raise ToolError("invalid_input", f"The script had only a cut or lossy read of {name}. {advice}")
            if (target := (real, change.kind in ("folder", "removed_folder"))) in targets:
                raise ToolError("invalid_input", f"{name} was changed twice, under two names.")
            targets.add(target)
            changes.append(change)
        self.refuse_conflicts([change for change in changes if change.path in self._reader.fetched])
        return changes

    def _is_as_it_was(self, change: Reported, real: str) -> bool:
        # Two scripts that each add one to a count write the same bytes, and the second is still a conflict.
        if entries.fingerprint(real) != self._reader.shown.get(change.path):
            return False
        with suppress(OSError):
            same_mode = change.kind == "file" and self._mode(change, real) == stat.S_IMODE(os.stat(real).st_mode)
            return same_mode and filecmp.cmp(self._staged[change.path], real, shallow=False)
        return False

    async def _admit(self, change: Reported) -> None:
        if change.kind != "file":
            tool = "mkdir" if change.kind == "folder" else "remove"
            call = await self._guard.admit(tool, path=entries.as_path(change.path))
            return await self._guard.review(call, ToolResult(data={"path": change.path}))
        # One call for any file that the file tools can load, and one for each piece of a larger one.
        read = partial(entries.read_piece, self._staged[change.path], most=self._ctx.files.options.max_file_bytes)
        offset, encoding = 0, None
        while True:
            job = partial(read, offset, change.size, inode=None, encoding=encoding)
            piece = job() if change.size <= entries.QUICK_BYTES else await in_thread(job)
            call = await self._guard.admit("write_file", path=entries.as_path(change.path), content=piece.text)
            await self._guard.review(call, ToolResult(data={"path": change.path, "bytes": change.size}))
            offset, encoding = offset + len(piece.raw), piece.encoding
            if offset == change.size:
                return None

    def _commit(self, changes: Sequence[Reported], applied: Applied) -> None:
        ctx = self._ctx
        absolute = {change.path: ctx.files.resolve(entries.as_path(change.path), write=True) for change in changes}
        with locked(ctx, *absolute.values()), recorded(ctx, *absolute.values()):
            self._swap_in(changes, absolute, applied)

    def _swap_in(self, changes: Sequence[Reported], absolute: dict[str, str], applied: Applied) -> None:
        ctx = self._ctx
        swaps, done = [], Applied()
        with ExitStack() as new_folders:
            self.refuse_conflicts(changes)
            made = [one for one in self.reported if one.kind == "folder" and not os.path.isdir(self._real(one.path))]
            for top, in_the_way in self._in_the_way(changes).items():
                new_folders.enter_context(cleared(ctx, absolute[top], [absolute[one.path] for one in in_the_way]))
                done.paths["removed"] += [one.path + "/" * (one.kind == "removed_folder") for one in in_the_way]
                gone = set(map(id, in_the_way))
                changes = [change for change in changes if id(change) not in gone]
            for change in changes:
                path = absolute[change.path]
                if change.kind == "file":
                    done.paths["changed" if file_exists(path, change.path) else "created"].append(change.path)
                    swaps.append(Change(path, source=self._staged[change.path], mode=self._mode(change, path)))
                elif change.kind == "removed" and file_exists(path, change.path):
                    done.paths["removed"].append(change.path)
                    swaps.append(Change(path))
                elif change.kind == "folder" and not os.path.isdir(path):
                    new_folders.enter_context(made_folder(path))
                    done.paths["created"].append(f"{change.path}/")
            commit(ctx, swaps)
        applied.paths = done.paths
        self._keep_private(made)
        for name in sorted((change.path for change in changes if change.kind == "removed_folder"), reverse=True):
            try:
                os.rmdir(absolute[name])
                applied.paths["removed"].append(f"{name}/")
            except OSError:  # it holds something that the script could not see
                applied.folders_left.append(name)

    def _in_the_way(self, changes: Sequence[Reported]) -> dict[str, list[Reported]]:
        """For each name that goes from a file to a folder or the other way, the removals that free it."""
        names = [change.path for change in changes if change.kind in ("file", "folder")]
        made = {*names, *(str(folder) for name in names for folder in PurePosixPath(name).parents)}
        removals = [change for change in changes if change.kind in _REMOVALS]
        tops = [change.path for change in removals if change.path in made]
        return {top: [change for change in removals if within(change.path, top)] for top in tops}

    def _keep_private(self, new_folders: Sequence[Reported]) -> None:
        """Other users get no more of a new folder than the script gave them."""
        for change in new_folders:
            with suppress(OSError, ToolError):  # such as an empty one that was not made
                folder = self._ctx.files.resolve(entries.as_path(change.path), write=True)
                status = os.lstat(folder)
                if stat.S_ISDIR(status.st_mode) and (taken := 0o055 & ~change.mode):
                    os.chmod(folder, stat.S_IMODE(status.st_mode) & ~(taken | 0o022))

    def _real(self, name: str) -> str:
        return os.path.join(self._ctx.files.real_root, name)

    def refuse_conflicts(self, changes: Sequence[Reported]) -> None:
        shown = self._reader.shown
        conflicts = [
            change.path
            for change in changes
            if change.kind in ("file", "removed")
            and entries.fingerprint(self._real(change.path)) != shown.get(change.path)
        ]
        for name in conflicts:
            found = entries.fingerprint(self._real(name))
            if name not in shown and not entries.changed_since(found, self._reader.in_step_since):
                advice = "To add to a file, the toolset needs read_file, and a C library needs it in `files`."
                raise ToolError("conflict", f"{name} exists, but the script took it for a new file. {advice}")
        if conflicts:
            message = f"{first_few(conflicts)} changed on the host while the script ran. Run the script again."
            raise ToolError("conflict", message)

    def _mode(self, change: Reported, absolute: str) -> int:
        """A file keeps its mode unless the script has set one, and nobody else gets to write it or run as its owner."""
        wanted = change.mode & 0o777
        try:
            current = stat.S_IMODE(os.stat(absolute).st_mode)
        except OSError:
            current = stat.S_IMODE(os.stat(self._staged[change.path]).st_mode)  # as this host's umask makes them
        was_shown_mode = change.path in self._reader.fetched
        if wanted == current & 0o777 | 0o400 or (wanted == _ORDINARY_MODE and not was_shown_mode):
            return current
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


def _append(path: str, chunk: bytes) -> None:
    with open(path, "ab") as file:
        file.write(chunk)
