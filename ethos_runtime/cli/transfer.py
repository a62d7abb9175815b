"""`ethos sessions export` and `import`: a whole store as JSON Lines, to move it or to back it up.

The first line names the format and the last counts the records, so a file that was cut short is never taken for
a whole one. Each earlier format is a part of the latest, so one reader takes them all.
"""

import json
import os
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, BinaryIO, cast

import click

from ..errors import ConfigError, EthosError
from ..events import Event
from ..runtime import Runtime
from ..store import MemoryStore, Record, SessionRecord, SqliteStore, Store, StoreError
from ..store.dumps import record_from_dict, record_to_dict
from .options import options
from .output import note, private_file
from .phrases import count

_FORMATS = [{"format": "ethos-sessions", "version": version} for version in (1, 2, 3)]
_MAX_LINE_BYTES = 256 * 2**20

_store_option = click.option("--store", metavar="URL", help="Default: the `store` setting.")


@click.command("export")
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@_store_option
@options("config")
async def export(file: str, store: str | None, config: str | None) -> None:
    """Write the whole store to FILE, or to standard output."""
    counts = Counter[str]()
    source = _lasting_store(config, store)
    if _is_database(file):
        raise ConfigError(f"{file} is a database, which the export would replace. To read it, use --store sqlite:PATH.")
    if isinstance(source, SqliteStore) and not source.path.exists():
        raise ConfigError(f"There is no store at {source.path}. Check --store: a relative path starts at the home.")
    async with _opened(source), aclosing(cast(AsyncGenerator[Record, None], source.dump())) as records:
        with _output(file) as output:
            output.write(_line(_FORMATS[-1]))
            async for record in records:
                output.write(_line(record_to_dict(record)))
                _count(record, counts)
            output.write(_line({"end": counts["records"]}))
    note(f"Exported {_summary(counts)}.")


@click.command("import")
@click.argument("file", default="-", type=click.File("rb"))
@_store_option
@options("config")
async def import_(file: BinaryIO, store: str | None, config: str | None) -> None:
    """Read an export from FILE, or from standard input, into an empty store."""
    reader, target = _Reader(file), _lasting_store(config, store)
    async with _opened(target):
        await target.restore(reader.records())
    note(f"Imported {_summary(reader.counts)}.")


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self.counts = Counter[str]()
        self._file, self._number = file, 0

    async def records(self) -> AsyncIterator[Record]:
        if self._next() not in _FORMATS:
            raise self._refusal("it is not the start of an export that this version reads.")
        while "end" not in (line := self._next()):
            yield (record := self._parse(line))
            _count(record, self.counts)
        if line["end"] != self.counts["records"] or self._file.read(1024).strip():
            raise self._refusal("lines were added to the export or taken out.")

    def _parse(self, line: dict[str, Any]) -> Record:
        try:
            return record_from_dict(line)
        except StoreError as error:
            raise self._refusal(str(error)) from None

    def _next(self) -> dict[str, Any]:
        self._number += 1
        if not (line := self._file.readline(_MAX_LINE_BYTES)):
            raise self._refusal("the export ends early.")
        try:
            if isinstance(value := json.loads(line), dict):
                return value
        except (ValueError, RecursionError):
            pass
        raise self._refusal("it is not a JSON object of at most 256 MiB.")

    def _refusal(self, problem: str) -> EthosError:
        return EthosError(f"Line {self._number}: {problem} Nothing was imported. Run `ethos sessions export` again.")


def _lasting_store(config: str | None, url: str | None) -> Store:
    """The store alone: an open Runtime would run sinks and close abandoned turns, and so change it."""
    if isinstance(store := Runtime(config=config, store=url).store, MemoryStore):
        raise ConfigError("The memory store is gone when this command ends. Name another with --store.")
    return store


@asynccontextmanager
async def _opened(store: Store) -> AsyncIterator[None]:
    await store.open()
    try:
        yield
    finally:
        await store.aclose()


def _is_database(file: str) -> bool:
    """Ask before the store opens: closing a file drops this process's locks on it."""
    with suppress(OSError):
        if file != "-" and os.path.isfile(file):
            with open(file, "rb") as existing:
                return existing.read(16) == b"SQLite format 3\0"
    return False


@contextmanager
def _output(file: str) -> Iterator[BinaryIO]:
    try:
        with private_file(file) as output:
            yield output
    except OSError as error:
        raise EthosError(f"Cannot write the export to {file}: {error.strerror}. Name another place.") from None


def _count(record: Record, counts: Counter[str]) -> None:
    counts["records"] += 1
    counts["sessions"] += isinstance(record, SessionRecord) and record.created is not None
    counts["events"] += isinstance(record, Event)


def _summary(counts: Counter[str]) -> str:
    return f"{count(counts['sessions'], 'session')} and {count(counts['events'], 'event')}"


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"
