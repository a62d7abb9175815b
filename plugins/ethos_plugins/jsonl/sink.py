"""Appends events to a file, and moves it aside when it is full.

A batch can be offered twice, after a failed write or a crash. The file's last line says how far it got, so each
event is written once.
"""

import asyncio
import fcntl
import json
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from ethos_runtime.events import Audience, Event, event_to_dict

# JSON allows these raw, but some readers take them for line ends.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_LINE_START = b'{"v":'


class JsonLinesSink:
    name = "jsonl"

    def __init__(self, path: Path, audience: Audience, max_bytes: int, backups: int) -> None:
        self.audience = audience
        self._max_bytes = max_bytes
        self._paths = [path, *(Path(f"{path}.{number}") for number in range(1, backups + 1))]

    @property
    def files(self) -> list[Path]:
        return [path for path in self._paths if path.exists()]

    async def write(self, events: Sequence[Event]) -> None:
        await asyncio.to_thread(self._write, events)

    def _write(self, events: Sequence[Event]) -> None:
        current = self._paths[0]
        current.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Runtimes with separate stores may share the file.
        with _open(current.with_name(f".{current.name}.lock")) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lines = [_line(event) for event in events]
            last = _mend(current) or _mend(self._paths[1])
            done = lines.index(last) + 1 if last in lines else 0
            while (done := self._fill(lines, done)) < len(lines):
                self._rotate()

    def _fill(self, lines: list[bytes], start: int) -> int:
        """Append until the file is full. Gives the index of the first line that is left."""
        with _open(self._paths[0]) as file:
            for index in range(start, len(lines)):
                if file.tell() and file.tell() + len(lines[index]) > self._max_bytes:
                    return index
                file.write(lines[index])
        return len(lines)

    def _rotate(self) -> None:
        for number in reversed(range(1, len(self._paths))):
            with suppress(FileNotFoundError):
                self._paths[number - 1].replace(self._paths[number])


def _open(path: Path) -> IO[bytes]:
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def _line(event: Event) -> bytes:
    text = json.dumps(event_to_dict(event), ensure_ascii=False, separators=(",", ":"))
    return text.translate(_LINE_ENDS).encode(errors="backslashreplace") + b"\n"


def _mend(path: Path) -> bytes:
    """Take off an event that a crash cut short, and give the last whole line."""
    if not path.exists() or not path.stat().st_size:
        return b""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            end = content.rfind(b"\n") + 1
            last = content[content.rfind(b"\n", 0, max(0, end - 1)) + 1 : end]
            torn = content[end : end + len(_LINE_START)]
        if not _LINE_START.startswith(torn):
            raise ValueError(f"{path} holds something other than events. Set another `path` in [plugins.jsonl].")
        if torn:
            file.truncate(end)
    return last
