"""Remembers which of an imported file's servers the operator has accepted.

A server is a command on the host, or an address that variables are sent to, and the file may lie where a model can
write. So naming the file accepts what it holds at its first reading, and any later addition or change must be accepted
by hand. The record is in the home, which no file tool can reach.
"""

import hashlib
import json
import logging
from pathlib import Path

from ethos_runtime import ConfigError

from ..private_files import draft_of
from ..server_settings import ServersFile

log = logging.getLogger("ethos_runtime.mcp")


class Acceptance:
    def __init__(self, home: Path, path: Path, file: ServersFile) -> None:
        self._path = path
        self._digests = {name: _digest(table) for name, table in file.tables.items()}
        self._notes = file.notes
        # By the path as it is written. Were links resolved, a new link would make it a file's first reading.
        self._record = home / "mcp/accepted" / f"{_digest(str(path))}.json"

    def waiting(self) -> list[str]:
        """The servers that are new or have changed. Also logs the notes that the operator has not been given yet."""
        accepted, told = self._read() or (None, [])
        for note in self._notes:
            if note not in told:
                log.warning("%s: %s", self._path, note)
        if accepted is None:
            self.accept()
            return []
        if told != self._notes:
            self._write(accepted)
        return [name for name, digest in self._digests.items() if accepted.get(name) != digest]

    def accept(self) -> None:
        self._write(self._digests)

    def _read(self) -> tuple[dict[str, str], list[str]] | None:
        try:
            record = json.loads(self._record.read_bytes())
            return dict(record["accepted"]), list(record["notes"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError):
            return {}, []  # a damaged record vouches for nothing

    def _write(self, accepted: dict[str, str]) -> None:
        try:
            with draft_of(self._record, json.dumps({"accepted": accepted, "notes": self._notes}).encode()) as draft:
                draft.replace(self._record)
        except OSError as error:
            raise ConfigError(
                f"What {self._path} holds cannot be recorded in {self._record.parent}: {error.strerror}. "
                "Make the home writable, or copy the servers with `ethos mcp import`."
            ) from None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
