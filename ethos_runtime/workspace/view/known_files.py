"""What a script has been shown of the workspace, and whether that still holds."""

import json
import os
import stat
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve

from ...threads import in_thread
from ...tools import ToolCall, ToolError, ToolResult
from ...tools.files.confinement import within
from ..arguments import Context, readable
from ..changes.change import Version
from ..changes.draft import Draft
from ..changes.names import Names
from ..content import not_a_file
from . import entries, limits
from .entries import FilePiece, FoundEntry
from .guard import FileGuard

Send = Callable[[bytes], Awaitable[None]]

# A larger file goes before the guards in pieces, so that neither memory nor any one step grows with its size.
_PIECE_BYTES = 4 << 20
_ENTRIES_PER_LINE = 1_000


class KnownFiles:
    def __init__(self, ctx: Context, guard: FileGuard, draft: Draft, started_ns: int) -> None:
        self._ctx, self._guard, self._draft = ctx, guard, draft
        # Each name as it was on the host when the script last learned of it.
        self.shown: dict[str, Version | None] = {}
        # When the script began, or last had the view checked after a call of its own.
        self.in_step_since = started_ns
        self.fetched: set[str] = set()
        self.links: set[str] = set()
        self._listed: dict[str, list[str]] = {}
        self._walked: set[str] = set()
        self._names_on_disk = Names()
        self._may_list: dict[str, bool] = {}
        self._files = limits.Allowance(limits.MAX_FILES, "read {} files")
        self._bytes = limits.Allowance(limits.MAX_BYTES, "read {} bytes of files")
        self._entries = limits.Allowance(limits.MAX_ENTRIES, "list {} files and folders")

    @property
    def is_untouched(self) -> bool:
        return not (self.shown or self._listed or self._walked)

    @property
    def files_left(self) -> int:
        return self._files.left

    @property
    def bytes_left(self) -> int:
        return self._bytes.left

    @property
    def entries_left(self) -> int:
        return self._entries.left

    async def stat(self, name: str, *, follow: bool = True) -> dict[str, Any]:
        await self._admit_stat(name)
        return {
            "trail": self._show(
                await in_thread(partial(entries.trail, self._ctx, name, self._names_on_disk, follow=follow))
            )
        }

    async def list_folder(self, name: str, send: Send) -> dict[str, Any]:
        call = await self._guard.admit_listing(name)
        found = await in_thread(partial(entries.listing, self._ctx, name))
        await self._guard.review(call, ToolResult(text="\n".join(_last_names(found))))
        self.note_listed(name, found)
        for start in range(0, len(found), _ENTRIES_PER_LINE):
            await send(json.dumps([one.entry for one in found[start : start + _ENTRIES_PER_LINE]]).encode() + b"\n")
        return {}

    def note_listed(self, name: str, found: list[FoundEntry]) -> None:
        """The script has a folder's entries. Raises ToolError."""
        self._entries.spend(len(found))
        self._listed[name] = _last_names(found)
        self._show(found)
        self.note_walked(name)

    def note_walked(self, name: str) -> None:
        """The script has at least the names in a folder."""
        if name not in self._walked:
            self._walked.add(name)
            self._may_list[name] = True
            self._guard.log("listed", name)

    def note_read(self, trail: list[FoundEntry]) -> None:
        """The script has a file that was sent ahead. Raises ToolError."""
        self._spend_on(trail[-1])
        self._note_fetched(trail)

    async def read(self, name: str, send: Send) -> dict[str, Any]:
        call = await self._guard.admit("read_file", path=entries.as_path(name))
        if opened := self._open_at_once(name):
            return await self._send_file(call, *opened, send)
        trail, piece = await in_thread(partial(self._open, name))
        if piece is None:
            return {"trail": self._show(trail), "fetched": False}
        return await self._send_file(call, trail, piece, send)

    async def claim(self, name: str, *, look: bool, follow: bool) -> dict[str, Any]:
        """The script replaces a file unseen, and a change on the host during its run is a conflict.

        With `look` it also gets the answer of `stat`, if it may. Otherwise it learns nothing.
        """
        self._entries.spend()
        found = await in_thread(partial(self._version_now, name))
        if found and not follow and await in_thread(partial(self._is_other_spelling, name)):
            look = False  # this may be the very file that is about to get this spelling
        is_recent = entries.changed_since(found, self.in_step_since)
        self.shown.setdefault(name, None if is_recent else found)
        with suppress(ToolError):
            if look and found:
                return await self.stat(name)
            if look:  # so that what the guards do tells nothing of whether the file is there
                await self._admit_stat(name)
        return {"trail": []}

    def outdated(self, within_names: Iterable[str]) -> tuple[list[str], list[str]]:
        """The shown names that have changed on the host, and the listed folders whose entries have. It blocks."""
        tops = list(within_names)

        def concerned(name: str) -> bool:
            return any(not top or not name or within(name, top) or within(top, name) for top in tops)

        stale = [
            name
            for name, before in list(self.shown.items())
            if name and concerned(name) and self._version_now(name) != before
        ]
        relist = [name for name, names in list(self._listed.items()) if concerned(name) and self._names(name) != names]
        return stale, relist

    def forget(self, names: Iterable[str]) -> dict[str, Version | None]:
        forgotten = {name: self.shown.pop(name) for name in names if name in self.shown}
        self.fetched.difference_update(forgotten)
        return forgotten

    async def _send_file(self, call: ToolCall, trail: list[FoundEntry], piece: FilePiece, send: Send) -> dict[str, Any]:
        """Send a file, given its first piece. The guards see each piece before the sandbox does."""
        file = trail[-1]
        name = file.entry.name
        size, offset, line = int(file.entry.content), 0, 1
        self._spend_on(file)
        while True:
            part = call if len(piece.raw) == size else evolve(call, args={**call.args, "offset": line})
            await self._guard.review(part, ToolResult(text=piece.text, data={"path": name}))
            await send(piece.raw)
            if (offset := offset + len(piece.raw)) == size:
                break
            line += piece.raw.count(b"\n") or 1
            piece = await in_thread(partial(self._piece, file, offset, piece.encoding))
        self._note_fetched(trail)
        return {"trail": [found.entry for found in trail], "fetched": True}

    def _spend_on(self, file: FoundEntry) -> None:
        self._files.spend()
        self._bytes.spend(int(file.entry.content))

    def _note_fetched(self, trail: list[FoundEntry]) -> None:
        name, version = trail[-1].entry.name, trail[-1].version
        self._show(trail)
        self.shown[name] = version
        if version:
            self._draft.seen[entries.absolute(self._ctx.files, name)] = version
        self.fetched.add(name)
        self._guard.log("read", name)

    def _names(self, name: str) -> object:
        try:
            return entries.names_in(self._ctx, name)
        except (OSError, ToolError):
            return None

    async def _admit_stat(self, name: str) -> None:
        """A listing of its folder would tell as much, and so would a read."""
        if not await self._can_list(os.path.dirname(name)):
            await self._guard.admit("read_file", path=entries.as_path(name))

    async def _can_list(self, folder: str) -> bool:
        if folder not in self._may_list:
            try:
                readable(self._ctx, entries.as_path(folder))
                await self._guard.admit_listing(folder)
                self._may_list[folder] = True
            except ToolError:
                self._may_list[folder] = False
        return self._may_list[folder]

    def _open_at_once(self, name: str) -> tuple[list[FoundEntry], FilePiece] | None:
        """For a small file that is still as it was shown. Its trail leaves out the folders, which the mirror has."""
        shown, folder = self.shown.get(name), name.rpartition("/")[0]
        is_small = shown and shown.kind == "file" and (shown.size or 0) <= entries.QUICK_BYTES
        if not is_small or (folder and folder not in self.shown):
            return None
        absolute = self._ctx.files.on_disk(readable(self._ctx, entries.as_path(name)), follow=False)
        try:
            status = os.lstat(absolute)
        except OSError:
            return None
        file = entries.found_as(name, status)
        if file.version != shown or not stat.S_ISREG(status.st_mode):
            return None
        size = status.st_size
        return [file], entries.read_piece(absolute, 0, size, most=size, inode=status.st_ino, encoding=None)

    def _open(self, name: str) -> tuple[list[FoundEntry], FilePiece | None]:
        trail = entries.trail(self._ctx, name, self._names_on_disk)
        if not trail or trail[-1].entry[:2] != (name, "file"):
            return trail, None
        if not os.path.isfile(self._absolute(name)):  # opening a device can have effects of its own
            raise not_a_file(name, 0)
        return trail, self._piece(trail[-1], 0, None)

    def _piece(self, file: FoundEntry, offset: int, encoding: str | None) -> FilePiece:
        inode = file.version and file.version.inode
        absolute, size = self._absolute(file.entry.name), int(file.entry.content)
        return entries.read_piece(absolute, offset, size, most=_PIECE_BYTES, inode=inode, encoding=encoding)

    def _show(self, found: Iterable[FoundEntry]) -> list[entries.ViewEntry]:
        shown = []
        for entry, version in found:
            self.shown.setdefault(entry.name, version)
            if entry.kind == "link":
                self.links.add(entry.name)
            shown.append(entry)
        return shown

    def _is_other_spelling(self, name: str) -> bool:
        real = self._names_on_disk.of(entries.absolute(self._ctx.files, name))
        return os.path.basename(real) != os.path.basename(name)

    def _version_now(self, name: str) -> Version | None:
        return entries.version_shown(self._absolute(name))

    def _absolute(self, name: str) -> str:
        return entries.on_disk(self._ctx.files, name)


def _last_names(found: Iterable[FoundEntry]) -> list[str]:
    return [one.entry.name.rpartition("/")[2] for one in found]
