"""Puts each file of a script before the guards as a call of a file tool, and records it in the log."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from attrs import evolve

from ...events.types import FileAccess, FileAction
from ...text import valid_unicode
from ...threads import in_thread
from ...tools import Tool, ToolCall, ToolError, ToolResult
from ...tools.dispatch.guards import FromScript, Guards
from ...tools.files.confinement import os_errors
from ...tools.held_calls import PENDING
from ...tools.scope import Scope
from ..changes.change import FOLDER, Change, version_at
from ..content import SNIFFED_BYTES, is_binary, read_bytes
from ..editing.move_tools import mkdir, remove
from ..editing.write_tools import write_file
from . import entries

# The tools that give the right to list, and the arguments with which each lists one folder.
LISTING_TOOLS: dict[str, dict[str, Any]] = {"list_dir": {}, "glob": {"pattern": "*"}, "tree": {"depth": 1}}
WRITING_TOOLS = ("write_file", "remove", "mkdir")
_PATHS_PER_EVENT = 200


class Admitted(NamedTuple):
    """The changes that may be made, why they must all wait if they must, and the empty folders that may not be made."""

    changes: list[Change]
    reasons_to_wait: list[str]
    folders_left: list[str]


class FileGuard:
    def __init__(self, scope: Scope, guards: Guards, origin: FromScript) -> None:
        def waiting() -> AbstractContextManager[None]:
            self._questions += 1
            return origin.waiting()

        self._scope, self._guards, self._origin = scope, guards, evolve(origin, waiting=waiting)
        self._count = self._questions = 0
        # What a person has said no to. git tries a file several times, and one answer must do.
        self._declined: dict[tuple[str, str], tuple[str, str]] = {}
        self._unlogged: defaultdict[FileAction, list[str]] = defaultdict(list)
        self._reasons_to_wait: dict[str, None] = {}
        self.listing_tool = next(filter(self.has, LISTING_TOOLS), None)

    def has(self, tool: str) -> bool:
        """Somebody else's tool of the same name gives no right to files."""
        return tool in self._scope.policy.builtin_tools

    async def admit(self, tool: str, **args: Any) -> ToolCall:
        """Raises ToolError if a script's call of this tool would be refused."""
        self._require(tool)
        if declined := self._declined.get(key := (tool, args["path"])):
            raise ToolError(*declined)
        questions = self._questions
        try:
            return await self._admit(self._scope.policy.tools[tool], args)
        except ToolError as error:
            if self._questions > questions:
                self._declined[key] = error.code, error.message
            raise

    async def admit_listing(self, name: str) -> ToolCall:
        tool = self.listing_tool or "list_dir"
        return await self.admit(tool, **LISTING_TOOLS[tool], path=entries.as_path(name))

    def passes_read_unseen(self, name: str) -> bool:
        return self._passes_unseen("read_file", {"path": entries.as_path(name)})

    def passes_listing_unseen(self, name: str) -> bool:
        tool = self.listing_tool or "list_dir"
        return self._passes_unseen(tool, {**LISTING_TOOLS[tool], "path": entries.as_path(name)})

    async def review(self, call: ToolCall, result: ToolResult) -> None:
        """Show the guards what the call gives. Raises ToolError if it must not go through."""
        await self._guards.review(self._scope, call, result)

    async def admit_changes(self, changes: Sequence[Change]) -> Admitted:
        """Raises ToolError if any is refused, unless that is an empty folder, which holds no data."""
        admitted, filled, left = [], set(), []
        files = [change for change in changes if change.action != "folder"]
        folders = sorted((change for change in changes if change.action == "folder"), reverse=True)
        for change in (*files, *folders):
            await asyncio.sleep(0)  # the guards may never have to wait
            shown = self._scope.policy.files.display(change.path)
            try:
                if change.expect and (change.action, change.expect.kind) not in (("write", "file"), ("move", "file")):
                    await self._admit_change(change, remove, {"path": shown})
                if change.brings_file:
                    await self._admit_file(change, shown)
                elif change.action == "folder" and change.path not in filled:  # or else it comes with its contents
                    if not self.has(change.tool or mkdir.name):
                        left.append(shown)
                        admitted += [change._replace(action="remove")] if change.expect else []
                        continue
                    await self._admit_change(change, mkdir, {"path": shown})
            except ToolError as error:
                raise ToolError(error.code, f"{shown}: {error.message}") from None
            admitted.append(change)
            filled.add(os.path.dirname(change.path))
        return Admitted(admitted, list(self._reasons_to_wait), left)

    def log(self, action: FileAction, name: str) -> None:
        self._unlogged[action].append(self._scope.masker.mask_event(valid_unicode(name or ".")))
        if len(self._unlogged[action]) >= _PATHS_PER_EVENT:
            self.flush_log()

    def flush_log(self) -> None:
        for action, paths in self._unlogged.items():
            self._scope.recorder.emit(FileAccess, call_id=self._origin.parent_id, action=action, paths=paths)
        self._unlogged.clear()

    async def _admit_file(self, change: Change, shown: str) -> None:
        """One call for any file that the file tools can load, and one for each piece of a larger one."""
        files, source = self._scope.policy.files, change.source or ""
        if is_move := change.action == "move":
            source = files.on_disk(source, follow=False)
        with os_errors(shown):
            found = version_at(source) or FOLDER
        size = found.size or 0
        if found.kind != "file":
            return await self._admit_change(change, write_file, {"path": shown, "content": ""})
        if is_move and not change.tool:  # or a file that may not be read could be given a name that may
            files.confine(change.source or "", from_script=True)
            await self.admit("read_file", path=files.display(change.source or ""))

        read = partial(entries.read_piece, source, size=size, most=files.options.max_file_bytes, inode=None)
        if is_move and size > SNIFFED_BYTES:
            with os_errors(shown):
                if is_binary(await in_thread(partial(read_bytes, source, shown, SNIFFED_BYTES, head_only=True))):
                    read = partial(read, most=SNIFFED_BYTES)  # sorting photos must not mean reading them
        with os_errors(shown):
            besides = mode_and_time(change)
        offset, encoding = 0, None
        while True:
            job = partial(read, offset, encoding=encoding)
            with os_errors(shown):
                piece = job() if size <= entries.QUICK_BYTES else await in_thread(job)
            await self._admit_change(change, write_file, {"path": shown, "content": piece.text, **besides}, bytes=size)
            offset, encoding = offset + len(piece.raw), piece.encoding
            if offset == size or is_move:  # what is only moved is not worth reading to its end
                return None

    async def _admit_change(self, change: Change, tool: Tool, args: dict[str, Any], **data: object) -> None:
        self._require(change.tool or tool.name)
        try:
            call = await self._admit(self._scope.policy.tools[tool.name] if self.has(tool.name) else tool, args)
        except ToolError as error:
            if error.code != PENDING:
                raise
            self._reasons_to_wait[error.message] = None
        else:
            await self.review(call, ToolResult(data={"path": args["path"], **data}))

    async def _admit(self, tool: Tool, args: dict[str, Any]) -> ToolCall:
        self._count += 1
        call_id = f"{self._origin.parent_id}#file{self._count}"
        return await self._guards.admit(self._scope, tool, args, call_id, self._origin)

    def _passes_unseen(self, tool: str, args: dict[str, Any]) -> bool:
        scope = self._scope
        return self.has(tool) and self._guards.passes_unseen(scope, scope.policy.tools[tool], args, self._origin)

    def _require(self, tool: str) -> None:
        if not self.has(tool):
            raise ToolError("not_available", f"Tool {tool} is not permitted for this personality")


def mode_and_time(change: Change) -> dict[str, str]:
    """What no diff shows. A file that takes the place of another brings its own mode."""
    here, former = (version_at(path) if path else None for path in (change.path, change.former))
    old = found.mode if (found := here or former) else None
    new = former.mode if former and change.mode is None else change.mode
    shown = {}
    if new is not None and new != old:
        shown = {"mode": f"{new:o}"} | ({} if old is None else {"old_mode": f"{old:o}"})
    if change.mtime_ns is not None:
        shown["modified"] = datetime.fromtimestamp(change.mtime_ns // 10**9, UTC).isoformat()
    return shown
