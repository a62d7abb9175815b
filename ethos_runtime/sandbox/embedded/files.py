"""Answers Monty's file operations from a mirror of the workspace, kept in a private folder of the host's."""

import asyncio
import codecs
import errno
import os
import re
import stat
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pydantic_monty as monty

from ...concurrency import settle
from ...private_folders import PrivateFolder
from ...threads import in_thread
from ..contract import SandboxError, View
from ..guest.local_tree import MAX_CHANGED_FILES, OPENS_PER_TALLY, PLACEHOLDER, SMALL_BYTES, Incoming, shown_mode
from ..guest.mirror import Mirror

# A file that is read or written crosses to the interpreter whole, and must fit in its memory.
MAX_FILE_MB = 100
MAX_WRITTEN_MB = 500
_MAX_MADE = 100_000
# How much of the small files that were only read may wait in memory.
_UNPLACED_BYTES = 16 << 20
# Monty translates line ends for an open file, but not for Path.read_text, and asks for both in the same way.
# This prefix, which a script never sees, tells them apart. Its number says when the file was opened, and any
# encoding and handler of errors follow.
_OPENED = re.compile(r"^/opened(\d+)(?::([\w-]+):(\w+))?")
# A question about this path is how `mends.gaps.open_file` gives those two.
_NEXT_ENCODING = "/next-encoding"
# Those that keep no state from one write to the next, and take little time whatever they are given.
_ENCODINGS = re.compile(r"utf-8(-sig)?|ascii|cp(125\d|437|85\d)|iso8859-\d+|mac-roman")
# What the mirror must do before each operation.
_NEEDS = {
    **dict.fromkeys(("Path.exists", "Path.is_file", "Path.is_dir", "Path.stat", "Path.resolve"), "stat"),
    **dict.fromkeys(("Path.is_symlink", "Path.unlink"), "lstat"),
    **dict.fromkeys(("Path.read_text", "Path.read_bytes", "Path.write_bytes_at"), "read"),
    **dict.fromkeys(("Path.write_text", "Path.write_bytes"), "truncate"),
    **dict.fromkeys(("Path.append_text", "Path.append_bytes"), "append"),
    **dict.fromkeys(("Path.iterdir", "Path.rmdir", "Path.scan"), "list"),
    **dict.fromkeys(("Path.mkdir", "Path.create_exclusive"), "create"),
    "Path.rename": "move",
}
_OPEN_NEEDS = {"r": "read", "w": "truncate", "a": "append", "x": "create"}
OPERATIONS = frozenset({*_NEEDS, "open", "Path.absolute"})
# The questions about a path, each with its answer for a regular file.
_TRUE_OF_A_FILE = {"Path.exists": True, "Path.is_file": True, "Path.is_dir": False, "Path.is_symlink": False}
# Monty's text cannot hold the surrogates that stand for the bytes of a name which is not UTF-8, so it is given
# characters for private use in their place.
_TO_MONTY = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_FROM_MONTY = {private: surrogate for surrogate, private in _TO_MONTY.items()}
_READS = ("Path.read_bytes", "Path.read_text")

Job = Generator[dict[str, Any], Any, Any]


class EmbeddedFiles:
    def __init__(self, view: View, root: str) -> None:
        self._view, self._root = view, root
        self._folder = PrivateFolder("script")
        self._base = self._folder.path
        # It is made at the first operation, so that a script which touches no file costs nothing.
        self._mirror: Mirror | None = None
        self._one_job = asyncio.Lock()
        self._written = self._made = 0
        # Small files that have been fetched, with the host's answers. Most scripts only read them, so they are written
        # to the mirror only once something else needs them there.
        self._unplaced: dict[str, tuple[Incoming, dict[str, Any]]] = {}
        self._unplaced_bytes = 0
        # When each path was last renamed, replaced or removed.
        self._displaced: dict[str, int] = {}
        self._next_encoding: list[str] = []
        view.connect(self._query)

    async def perform(self, operation: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The result of one of OPERATIONS. Raises OSError, ValueError or NotImplementedError for the script to see."""
        if operation == "Path.absolute":
            return PurePosixPath(args[0])
        given, rest = str(getattr(args[0], "path", args[0])).translate(_FROM_MONTY), args[1:]
        if operation == "Path.exists" and given.startswith(_NEXT_ENCODING):
            self._next_encoding = given.split("/")[2:]
            return False
        shown = _OPENED.sub("", given)
        if operation == "open" and self._next_encoding:
            options = {"coding": _coding(self._next_encoding, rest[0])}
        elif (opened := _OPENED.match(given)) and opened[2]:
            options = {"coding": opened.groups()[1:]}
        self._check_still_there(operation, given, (shown, *rest))
        if operation == "Path.read_text" and shown == given:
            options = {"universal_newlines": True}
        try:
            need = _OPEN_NEEDS[rest[0][0]] if operation == "open" else _NEEDS[operation]
            name = shown.removeprefix(f"{self._root}/")
            # A walk does these to every file, and a thread would cost more than they do.
            if self._mirror and (status := self._mirror.tree.status_if_untouched(name)):
                if operation in _TRUE_OF_A_FILE:
                    return _TRUE_OF_A_FILE[operation]
                if operation == "Path.stat" and name not in self._unplaced:
                    return _stat_result(status)
                is_read = operation in _READS or (operation == "open" and rest[0] in ("r", "rb"))
                if is_read and (data := await self._read_small(self._mirror, name, status.st_size)) is not None:
                    return (
                        _handle(shown, rest[0], options) if operation == "open" else _content(operation, data, options)
                    )
            if operation == "Path.scan":
                found = await self._scan(shown, options["max_depth"], options["follow_symlinks"])
                _refuse_backslashes([name for name, *_ in found], options["pattern"])
                return found
            if operation == "Path.mkdir" and options.get("parents"):
                for parent in reversed(PurePosixPath(shown).parents):
                    if self._is_within_reach(str(parent)):
                        await self.perform(operation, (parent,), {"exist_ok": True})
            if operation == "Path.rename":
                source, target = await self._on_path(need, shown, str), str(rest[0]).translate(_FROM_MONTY)
                return await self._on_path("move_onto", target, partial(self._replace, source))
            return await self._on_path(need, shown, partial(self._act, operation, shown, rest, options))
        except OSError as error:
            if operation in _TRUE_OF_A_FILE:
                return False
            raise OSError(
                error.errno, error.strerror, shown.removeprefix(f"{self._root}/").translate(_TO_MONTY)
            ) from None

    async def report(self) -> None:
        """After a script that succeeded. Raises OSError."""
        if self._mirror:
            await self._drive(self._mirror.report("", succeeded=True))

    async def aclose(self) -> None:
        if self._mirror:
            self._mirror.tree.close()
        if self._folder.is_made:
            await _uninterrupted(self._folder.remove)

    def _check_still_there(self, operation: str, given: str, paths: tuple[Any, ...]) -> None:
        """Monty knows an open file only by its path, and would go on with whatever has that path now."""
        if operation in ("Path.rename", "Path.unlink"):
            self._displaced |= {os.path.normpath(str(path)): time.monotonic_ns() for path in paths}
        elif self._displaced and (opened := _OPENED.match(given)):
            path = PurePosixPath(os.path.normpath(paths[0]))
            if any(self._displaced.get(str(place), 0) > int(opened[1]) for place in (path, *path.parents)):
                raise NotImplementedError("The embedded sandbox cannot use an open file that was moved or removed.")

    async def _read_small(self, mirror: Mirror, name: str, size: int) -> bytes | None:
        """The bytes of a small placeholder's file, or None if they must be read from the mirror."""
        if name not in self._unplaced and mirror.tree.state(name) == PLACEHOLDER and size <= SMALL_BYTES:
            incoming = Incoming(mirror.tree.open_spare)
            answer = await self._view.answer({"op": "read", "path": name}, partial(_hand_over, incoming.receive))
            self._unplaced[name] = incoming, answer
            self._unplaced_bytes += len(incoming.data)
            if not answer.get("fetched") or incoming.spare is not None or self._unplaced_bytes > _UNPLACED_BYTES:
                await _uninterrupted(partial(self._place_files, mirror))
        return self._unplaced[name][0].data if name in self._unplaced else None

    def _place_files(self, mirror: Mirror) -> None:
        """The latest goes first, since its answer may be a refusal. It blocks."""
        while self._unplaced:
            name, (incoming, answer) = self._unplaced.popitem()
            self._unplaced_bytes -= len(incoming.data)
            with closing(incoming):
                mirror.take_file(name, incoming, answer, name)

    async def _on_path(self, need: str, shown: str, act: Callable[[Path], Any]) -> Any:
        """Make one of the script's paths ready, and give `act` the host's path for it, in a thread."""
        inside = os.path.normpath(shown)
        if not self._is_within_reach(inside):
            raise PermissionError(errno.EACCES, "This path is outside the workspace")
        return await self._drive(self._prepared(need, self._base + inside, act))

    def _is_within_reach(self, path: str) -> bool:
        """A script may use its view and /tmp, but not the folders around a workspace that lies in /tmp."""
        is_scratch = f"{path}/".startswith("/tmp/") and path.split("/")[:3] != self._root.split("/")[:3]
        return is_scratch or f"{path}/".startswith(f"{self._root}/")

    def _make_mirror(self) -> Mirror:
        self._folder.make()
        for folder in ("/tmp", self._root):
            os.makedirs(self._base + folder)
        return Mirror(self._base + self._root, write=self._view.write, blind=self._view.blind, is_on_host=True)

    def _prepared(self, need: str, path: str, act: Callable[[Path], Any]) -> Job:
        mirror = self._mirror = self._mirror or self._make_mirror()
        if self._unplaced and (need not in ("list", "stat") or mirror.tree.name(path) in self._unplaced):
            self._place_files(mirror)
        yield from mirror.prepare(need, path)
        # The mirror's links all lead back into it. This holds even if that should ever fail.
        if not os.path.realpath(path).startswith(f"{self._base}/"):
            raise PermissionError(errno.EACCES, "This path is outside the workspace")
        return act(Path(path))

    def _act(self, operation: str, shown: str, rest: tuple[Any, ...], options: dict[str, Any], path: Path) -> Any:
        match operation:
            case "open" | "Path.create_exclusive":
                handle = _handle(shown, rest[0], options)
                mode = rest[0][0] if operation == "open" else "x"
                self._count(made=mode != "r" and not path.exists())
                path.open(f"{mode}b").close()
                return handle
            case "Path.read_bytes" | "Path.read_text":
                if path.stat().st_size > MAX_FILE_MB << 20:
                    raise OSError(errno.EFBIG, f"The embedded sandbox reads files of up to {MAX_FILE_MB} MB")
                return _content(operation, path.read_bytes(), options)
            case "Path.write_text" | "Path.write_bytes" | "Path.append_text" | "Path.append_bytes":
                is_at_start = "write" in operation or not (path.exists() and path.stat().st_size)
                self._write(
                    path, "wb" if "write" in operation else "ab", _encoded(rest[0], options, is_at_start=is_at_start)
                )
                return len(rest[0])
            case "Path.write_bytes_at":
                self._write(path, "r+b", _encoded(rest[1], options, is_at_start=False), rest[0])
                return len(rest[1])
            case "Path.stat":
                return _stat_result(path.stat())
            case "Path.iterdir":
                return [PurePosixPath(f"{shown}/{name}".translate(_TO_MONTY)) for name in sorted(os.listdir(path))]
            case "Path.resolve":
                return PurePosixPath(os.path.realpath(path).removeprefix(self._base).translate(_TO_MONTY))
            case "Path.mkdir":
                self._count(made=not path.exists())
                return path.mkdir(exist_ok=options.get("exist_ok", False))
            case "Path.unlink" | "Path.rmdir":
                with self._freeing(path):
                    return path.unlink() if operation == "Path.unlink" else path.rmdir()
        return getattr(path, operation.removeprefix("Path."))()

    def _replace(self, source: str, path: Path) -> None:
        with self._freeing(path) if os.path.lexists(path) and str(path) != source else nullcontext():
            os.replace(source, path)

    @contextmanager
    def _freeing(self, path: Path) -> Iterator[None]:
        """The host's disk may give a deleted file's inode to a new one, which must not then pass for a move."""
        inode = path.lstat().st_ino
        yield
        if self._mirror:
            self._mirror.tree.placed_as.pop(inode, None)

    def _write(self, path: Path, mode: str, data: bytes, offset: int | None = None) -> None:
        self._count(made=not path.exists(), written=len(data))
        with path.open(mode) as file:
            if offset is not None:
                if offset > path.stat().st_size:
                    raise ValueError("cannot write past the end of the file")
                file.seek(offset)
            file.write(data)

    def _count(self, *, made: bool, written: int = 0) -> None:
        self._made += made
        self._written += written
        if made and self._mirror and self._made > MAX_CHANGED_FILES and self._made % OPENS_PER_TALLY == 0:
            self._mirror.refuse_too_many_changes()
        if self._written > MAX_WRITTEN_MB << 20 or self._made > _MAX_MADE:
            raise OSError(errno.EFBIG, f"A script may write {MAX_WRITTEN_MB} MB in {_MAX_MADE:,} files here")

    async def _scan(self, top: str, max_depth: int | None, follow_links: bool) -> list[tuple[str, bool, bool, bool]]:
        found, pending = [("", True, False, False)], [("", 1)]
        while pending:
            folder, depth = pending.pop()
            try:
                entries = await self._on_path("list", f"{top}/{folder}", _entries)
            except OSError:
                if not folder:
                    raise
                continue  # as os.walk does; the script's result has a note on it
            for name, is_folder, is_file, is_link in entries:
                inner = os.path.join(folder, name)
                if is_link:
                    is_folder, is_file = [
                        await self.perform(question, (f"{top}/{inner}",), {})
                        for question in ("Path.is_dir", "Path.is_file")
                    ]
                found.append((inner.translate(_TO_MONTY), is_folder, is_file, is_link))
                if is_folder and (follow_links or not is_link) and (max_depth is None or depth < max_depth):
                    pending.append((inner, depth + 1))
            if len(found) > 2 * _MAX_MADE:
                raise OSError(errno.EFBIG, f"The embedded sandbox lists up to {2 * _MAX_MADE:,} entries at once")
        return found

    async def _drive(self, steps: Job) -> Any:
        async def take(data: bytes) -> None:
            if self._mirror:
                await _hand_over(self._mirror.host.receive, data)

        def advance(answer: object) -> tuple[bool, Any]:
            try:
                return False, steps.send(answer)
            except StopIteration as end:
                return True, end.value

        async with self._one_job:
            try:
                is_done, value = await _uninterrupted(partial(advance, None))
                while not is_done:
                    is_done, value = await _uninterrupted(partial(advance, await self._view.answer(value, take)))
                return value
            finally:
                steps.close()

    async def _query(self, query: dict[str, Any]) -> Any:
        if (mirror := self._mirror) is None:
            return [] if query["op"] == "forget" else None
        try:
            if query["op"] == "forget":
                await _uninterrupted(partial(self._place_files, mirror))
                return await self._drive(mirror.forget(query["stale"], query["relist"]))
            if query["op"] == "first_change":
                return await _uninterrupted(partial(mirror.changes.first, query["paths"]))
            return await _uninterrupted(partial(mirror.changes.read_spans, query["spans"]))
        except OSError as error:
            raise SandboxError(f"The sandbox could not report on the script's files: {error.strerror}") from None


def _handle(shown: str, mode: str, options: dict[str, Any]) -> monty.MontyFileHandle:
    prefix = ":".join([f"/opened{time.monotonic_ns()}", *options.get("coding", ())])
    return monty.MontyFileHandle(prefix + shown.translate(_TO_MONTY), mode)


def _coding(asked: list[str], mode: str) -> tuple[str, str]:
    """The standard name of an encoding, and the handler of its errors."""
    with suppress(LookupError, ValueError):
        encoding, errors = asked
        name = codecs.lookup(encoding).name
        if _ENCODINGS.fullmatch(name) and errors in ("strict", "ignore", "replace") and "b" not in mode:
            return name, errors
    raise NotImplementedError(
        f"The embedded sandbox cannot open a file with {mode!r} as {', '.join(asked)[:100]}. It reads or writes UTF-8, "
        "Latin-1 and code pages such as cp1252. Use 'rb' or 'wb' with no encoding, or see `ethos doctor`."
    )


def _encoded(content: str | bytes, options: dict[str, Any], *, is_at_start: bool) -> bytes:
    if isinstance(content, bytes):
        return content
    encoding, errors = options.get("coding", ("utf-8", "strict"))
    return content.encode(encoding if is_at_start else encoding.removesuffix("-sig"), errors)


def _refuse_backslashes(names: list[str], pattern: list[str] | None) -> None:
    """Monty's Path turns them into slashes. Only its globs have a pattern, and `mends.gaps.listed` sees to the rest."""
    for name in names:
        if pattern and "\\" in name and fnmatchcase(os.path.basename(name), pattern[-1] or "*"):
            raise NotImplementedError(f"The embedded sandbox's Path would change the slashes in {name!r}. Use os.walk.")


def _content(operation: str, data: bytes, options: dict[str, Any]) -> str | bytes:
    if operation == "Path.read_bytes":
        return data
    text = data.decode(*options.get("coding", ()))
    return text.replace("\r\n", "\n").replace("\r", "\n") if options.get("universal_newlines") else text


def _stat_result(status: os.stat_result) -> monty.StatResult:
    if stat.S_ISDIR(status.st_mode):
        return monty.StatResult.dir_stat(mtime=status.st_mtime)
    return monty.StatResult.file_stat(status.st_size, shown_mode(status.st_mode), status.st_mtime)


async def _hand_over(receive: Callable[[bytes], object], data: bytes) -> None:
    if len(data) <= SMALL_BYTES:
        receive(data)
    else:
        await _uninterrupted(partial(receive, data))


def _entries(folder: Path) -> list[tuple[str, bool, bool, bool]]:
    with os.scandir(folder) as entries:
        return sorted((entry.name, entry.is_dir(), entry.is_file(), entry.is_symlink()) for entry in entries)


async def _uninterrupted(job: Callable[[], Any]) -> Any:
    """Run in a thread, and wait for it even through a cancel, since the folder is removed next."""
    work = in_thread(job)
    await settle([work])
    return work.result()
