"""Sends a script's sandbox the listings and files that the script will probably want next, to save it round trips.

Only what no guard would refuse, ask about or even note is sent. It counts as listed or read once the sandbox says
that the script has used it. `guest/questions.py` is the other side.
"""

import json
import os
import stat
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, Literal

from ...sandbox.guest.databases import is_part_of_database
from ...sandbox.guest.local_tree import join
from ...sandbox.pacing import TimeSlice
from ...script.view import Contents, KeptListings, Listings
from ...threads import in_thread
from ..arguments import Context, may_read
from ..changes.names import Names
from ..descriptors import opened
from ..search.walk import Folder
from . import entries, limits
from .entries import FoundEntry
from .folder_versions import FolderVersions
from .guard import FileGuard
from .known_files import KnownFiles, Send

# "names" is for Python's walks, which need no size or time. It goes to the script's process, and so counts as listed.
Kind = Literal["names", "list", "read"]

_MOST_AT_ONCE, _MOST_ENTRIES = 500, 10_000
_BYTES_AT_ONCE, _MOST_UNUSED_BYTES = 4 << 20, 8 << 20
# For each file that may be sent, this many names are looked through for one of the right kind.
_NAMES_PER_FILE = 50


class _Walk:
    """What has been sent of one kind of listing."""

    def __init__(self) -> None:
        self.sent: set[str] = set()
        # The folders whose parents have been sent.
        self.next: set[str] = set()
        self.used = 0
        self.entries = 0


class Ahead:
    def __init__(self, ctx: Context, guard: FileGuard, known: KnownFiles, kept: KeptListings) -> None:
        self._ctx, self._guard, self._known = ctx, guard, known
        self._hold_kept = partial(kept.hold, ctx.session, repr((ctx.files, ctx.files.credentials, ctx.tenant)))
        self._versions: FolderVersions | None = None
        self._walker = entries.ScriptWalker(ctx)
        self._walks = {"names": _Walk(), "list": _Walk()}
        # By folder, the files that have not been sent.
        self._unsent: dict[str, dict[str, None]] = {}
        # What has been sent, and not yet used. A file is given by its trail.
        self._listings: dict[str, list[FoundEntry]] = {}
        self._files: dict[str, list[FoundEntry]] = {}
        self._files_used = 0

    async def send(self, kind: Kind, name: str, send: Send) -> dict[str, Any]:
        """What the script wants now, and what is likely to follow. It is nothing if the first may not go ahead."""
        return await self._send_files(name, send) if kind == "read" else await self._send_listings(kind, name, send)

    def note_used(self, listed: list[str], read: list[str]) -> None:
        for name in listed:
            if (found := self._listings.pop(name, None)) is not None:
                self._known.note_listed(name, found)
                self._walks["list"].used += 1
        for name in read:
            if trail := self._files.pop(name, None):
                self._known.note_read(trail)
                self._files_used += 1

    async def _send_listings(self, kind: Kind, start: str, send: Send) -> dict[str, Any]:
        walk, time_slice = self._walks[kind], TimeSlice()
        if not self._guard.passes_listing_unseen(start):
            return {}
        room = _room(walk.used, len(self._listings) if kind == "list" else 0)
        passed, closed = dict[str, Contents](), set[str]()
        with self._hold_kept() as kept:
            found = await in_thread(partial(self._look_round, walk, start, room, kept))
        for name, contents in found.items():
            await time_slice.yield_if_spent()
            walk.entries += sum(map(len, contents))
            walk.next.discard(name)
            is_too_much = walk.entries > limits.MAX_ENTRIES or (kind == "list" and not self._has_room_for(contents))
            if is_too_much or os.path.dirname(name) in closed or not self._guard.passes_listing_unseen(name):
                closed.add(name)
                continue
            passed[name] = contents
            walk.sent.add(name)
            walk.next.update({join(name, inner) for inner in contents.folders} - walk.sent)
            self._unsent.setdefault(name, dict.fromkeys(contents.files))
            if kind == "names":
                self._known.note_walked(name)
                walk.used += 1
        await send(await in_thread(partial(_encoded if kind == "names" else self._described, passed)))
        return {}

    def _has_room_for(self, contents: Contents) -> bool:
        return sum(map(len, contents)) <= self._known.entries_left

    def _look_round(self, walk: _Walk, start: str, room: int, kept: Listings) -> dict[str, Contents]:
        """The start and the folders that a walk comes to next, each after its parent. It blocks."""
        found: dict[str, Contents] = {}
        names, count = Names(), 0
        for top in chain([start], _nearest_first(start, walk.next)):
            pending = [top] if top not in found and self._is_real(top, names) else []
            while pending:
                if (contents := self._contents(name := pending.pop(), kept)) is not None:
                    found[name], count = contents, count + sum(map(len, contents))
                    inner = (join(name, folder) for folder in reversed(contents.folders))
                    pending += (folder for folder in inner if folder not in walk.sent and folder not in found)
                if len(found) >= room or count >= _MOST_ENTRIES:
                    return found
            if not found:
                break
        return found

    def _is_real(self, folder: str, names: Names) -> bool:
        """Whether a folder may be read, and has this very name: by another, it could pass a guard on its own."""
        absolute = self._absolute(folder)
        return names.folder(absolute) == absolute and may_read(self._ctx, absolute)

    def _contents(self, folder: str, kept: Listings) -> Contents | None:
        self._versions = self._versions or FolderVersions()
        version = self._versions.of(absolute := self._absolute(folder))
        if (before := kept.folders.get(absolute)) and before[0] == version:
            return before[1]
        if (contents := self._read_folder(absolute)) is None:
            return None
        # Whether a link is shown depends on where it leads now. An empty folder may be one that could not be read.
        is_plain = any(contents) and not (contents.links or self._walker.met_credentials or self._ctx.files.overlay)
        # Asked again, since a folder above it may have been swapped meanwhile.
        if version and is_plain and self._versions.of(absolute) == version:
            kept.add(absolute, version, contents)
        return contents

    def _read_folder(self, absolute: str) -> Contents | None:
        folders, others = self._walker.read(Folder(absolute, absolute))
        if not (folders or others or (os.path.isdir(absolute) and os.access(absolute, os.R_OK))):
            return None
        files = [entry.name for entry in others if not entry.is_symlink()]
        links = [entry.name for entry in others if entry.is_symlink()] if len(files) < len(others) else []
        return Contents(sorted([inner.path.rpartition("/")[2] for inner in folders]), sorted(files), sorted(links))

    def _described(self, folders: dict[str, Contents]) -> bytes:
        """Describe these folders' entries, and remember them as sent. It blocks."""
        listings = {
            folder: entries.described(self._ctx.files, folder, sorted(chain(*contents)))
            for folder, contents in folders.items()
        }
        self._listings |= listings
        return _encoded({folder: [one.entry for one in found] for folder, found in listings.items()})

    async def _send_files(self, first: str, send: Send) -> dict[str, Any]:
        folder, time_slice = os.path.dirname(first), TimeSlice()
        if not self._guard.passes_read_unseen(first):
            return {}
        if folder not in self._unsent:
            may_list = self._guard.passes_listing_unseen(folder)
            self._unsent[folder] = await in_thread(partial(self._files_in, folder)) if may_list else {}
        chosen = [first]
        for name in await in_thread(partial(self._likely_after, first, _room(self._files_used, len(self._files)) - 1)):
            await time_slice.yield_if_spent()
            if self._guard.passes_read_unseen(name):
                chosen.append(name)
        trails, contents = await in_thread(partial(self._read, chosen))
        self._files |= trails
        for data in contents:  # one by one, so that a change to one leaves the others as the sandbox has kept them
            await send(data)
        return {"trails": [[found.entry for found in trail] for trail in trails.values()]}

    def _files_in(self, folder: str) -> dict[str, None]:
        contents = self._read_folder(self._absolute(folder)) if self._is_real(folder, Names()) else None
        return dict.fromkeys(contents.files if contents else ())

    def _likely_after(self, first: str, count: int) -> list[str]:
        """The unsent files with the same ending, in the order of a walk from there. It blocks."""
        (folder, last), ending = os.path.split(first), os.path.splitext(first)[1]
        self._unsent[folder].pop(last, None)
        beside = ((folder, name) for name in _nearest_first(last, self._unsent[folder]))
        others = _nearest_first(folder, (one for one, names in self._unsent.items() if names and one != folder))
        beyond = ((other, name) for other in others for name in self._unsent[other])
        unsent = islice(chain(beside, beyond), count * _NAMES_PER_FILE)
        return list(islice((join(*one) for one in unsent if os.path.splitext(one[1])[1] == ending), count))

    def _read(self, chosen: list[str]) -> tuple[dict[str, list[FoundEntry]], list[bytes]]:
        """The trails and the bytes of as many as there is room for, or of none without the first. It blocks."""
        unused = sum(int(trail[-1].entry.content) for trail in self._files.values())
        files_left, bytes_left = self._known.files_left - len(self._files), self._known.bytes_left - unused
        room = min(bytes_left, _BYTES_AT_ONCE, max(entries.QUICK_BYTES, _MOST_UNUSED_BYTES - unused))
        trails, contents, names = dict[str, list[FoundEntry]](), list[bytes](), Names()
        above: dict[str, list[FoundEntry]] = {"": []}
        for name in chosen[: max(0, files_left)]:
            folder, last = os.path.split(name)
            if file := self._small_file(name, names):
                if (room := room - len(file[1])) < 0:
                    break
                if folder not in above:
                    above[folder] = entries.folders_on_the_way(self._ctx.files, folder)
                trails[name] = [*above[folder], file[0]]
                contents.append(file[1])
            elif not trails:
                break
            self._unsent[folder].pop(last, None)
        return trails, contents

    def _small_file(self, name: str, names: Names) -> tuple[FoundEntry, bytes] | None:
        path = self._absolute(name)
        with suppress(OSError):
            status = os.lstat(path)
            is_small = stat.S_ISREG(status.st_mode) and status.st_size <= entries.QUICK_BYTES
            if is_small and names.of(path) == path and may_read(self._ctx, path):
                with opened(path) as descriptor:
                    data = os.read(descriptor, status.st_size + 1)
                    is_whole = len(data) == status.st_size and os.path.samestat(status, os.fstat(descriptor))
                # A database and its log belong together only if they are read at the same moment.
                if is_whole and not is_part_of_database(name, data):
                    return entries.found_as(name, status), data
        return None

    def _absolute(self, name: str) -> str:
        root = self._ctx.files.real_root
        return f"{root.rstrip('/')}/{name}" if name else root


def _room(used: int, unused: int) -> int:
    """How many folders or files an answer may hold. The more the script has used, the more may wait unused."""
    return max(1, min(_MOST_AT_ONCE, 1 + 3 * used - unused))


def _nearest_first(start: str, names: Iterable[str]) -> Iterator[str]:
    """As a walk from the start finds them: what is in it, then at each level up what follows and what precedes."""
    ordered = sorted(name.replace("/", "\0") + "\0" for name in names)  # so a folder comes just before its contents
    parts = start.split("/")
    low = high = bisect_left(ordered, "\0".join(parts))
    for depth in reversed(range(len(parts) + 1)):
        above = "".join(f"{part}\0" for part in parts[:depth])
        begin, end = bisect_left(ordered, above), bisect_left(ordered, above + "\U0010ffff")
        yield from (name[:-1].replace("\0", "/") for name in chain(ordered[high:end], reversed(ordered[begin:low])))
        low, high = min(low, begin), max(high, end)


def _encoded(listings: object) -> bytes:
    return json.dumps(listings, separators=(",", ":")).encode()
