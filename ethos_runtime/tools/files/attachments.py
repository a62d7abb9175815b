"""A session's attachments as files, for tools that know only paths.

The store has the bytes. A turn whose tools name one gets a private copy outside the workspace, which `Workspace` puts
in the place of `.ethos-attachments`. The copy goes when the turn ends.
"""

import asyncio
import os
import re
import threading
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

from ...private_folders import PrivateFolder
from ...text import map_strings
from ...threads import in_thread
from ..result import ToolError

ATTACHMENTS_DIRECTORY = ".ethos-attachments"
_NAMED_PATH = re.compile(re.escape(ATTACHMENTS_DIRECTORY) + r"/(\w+)")


class FileSource(Protocol):
    """Where a session's files are kept. A key is `<turn>/<name>`."""

    async def keys(self, turn: str | None, name: str | None) -> list[str]:
        """Those of that turn and with that name. None stands for any."""

    async def read(self, key: str) -> bytes | None: ...


class AttachmentCopy:
    """One turn's copy. Making one costs nothing: files are written when a path first leads to them."""

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        # The paths below `directory` for which everything has been copied. The empty one is all of it.
        self._fetched: set[str] = set()
        self._fetching = asyncio.Lock()
        # Held while a thread makes, fills or removes the folder.
        self._changing = threading.Lock()
        self._closed = False

    @cached_property
    def _folder(self) -> PrivateFolder:
        return PrivateFolder("attachments")

    @cached_property
    def directory(self) -> str:
        return os.path.join(self._folder.path, ATTACHMENTS_DIRECTORY)

    def inner(self, absolute: str) -> str | None:
        """The part of a path that is below `directory`, or None if it lies elsewhere."""
        if ATTACHMENTS_DIRECTORY not in absolute or not f"{absolute}/".startswith(f"{self.directory}/"):
            return None
        return absolute[len(self.directory) + 1 :]

    async def fetch(self, inner: str) -> None:
        """Copy whatever is at or below that path."""
        turn, _, name = inner.partition("/")
        async with self._fetching:
            if not self._fetched.isdisjoint(("", turn, inner)):
                return
            for key in await self._source.keys(turn or None, name or None):
                if key not in self._fetched and (data := await self._source.read(key)) is not None:
                    await in_thread(partial(self._write, key, data))
                    self._fetched.add(key)
            self._fetched.add(inner)

    async def fetch_named_in(self, args: object) -> None:
        """For an async tool, which cannot wait in `wait_for`: copy the files of each turn that its arguments name."""
        turns: set[str] = set()

        def search(text: str) -> str:
            turns.update(_NAMED_PATH.findall(text))
            return text

        map_strings(args, search)  # spelling megabytes of arguments out as one text would hold the event loop
        for turn in turns:
            await self.fetch(turn)

    def wait_for(self, inner: str) -> None:
        """As `fetch`, from a tool's thread. On the event loop it does nothing, since nothing may block there."""
        if threading.get_ident() != self._loop_thread and inner not in self._fetched and not self._closed:
            asyncio.run_coroutine_threadsafe(self.fetch(inner), self._loop).result()

    async def aclose(self) -> None:
        self._closed = True
        if "directory" in vars(self):
            await in_thread(self._remove)

    def _write(self, key: str, data: bytes) -> None:
        path = Path(self.directory, key)
        # A key can come from an imported file.
        if len(parts := key.split("/")) != 2 or not {"", ".", ".."}.isdisjoint(parts):
            raise ToolError("invalid_input", f"The store holds an attachment under the unusable name {key!r}.")
        with self._changing:
            if self._closed:
                raise ToolError("aborted", "The turn has ended.")
            try:
                self._folder.make()
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            except OSError as error:
                raise ToolError("io_error", f"The attachment cannot be copied here: {error.strerror}.") from None

    def _remove(self) -> None:
        with self._changing:
            self._folder.remove()
