"""Where the latest chat in a workspace left off, for --continue.

The store's latest session will not do: it may be another project's, or belong to a user of a bot.
"""

import hashlib
import json
import logging
import os
from pathlib import Path

import attrs
from attrs import frozen

from ...config import read_text, structure
from ...errors import ConfigError

log = logging.getLogger("ethos_runtime")


@frozen(kw_only=True)
class Mark:
    """`personality` and `model` are set only if the user chose them."""

    session: str
    personality: str | None = None
    model: str | None = None


class Bookmark:
    def __init__(self, folder: Path, workspace: Path) -> None:
        name = hashlib.sha256(os.fsencode(os.path.realpath(os.path.expanduser(workspace)))).hexdigest()[:16]
        self._path = folder / f"{name}.json"

    def read(self) -> Mark | None:
        try:
            return structure(json.loads(read_text(self._path)), Mark)
        except (ConfigError, ValueError):
            return None

    def write(self, mark: Mark) -> None:
        draft = self._path.with_suffix(f".{os.getpid()}")
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            draft.write_text(json.dumps(attrs.asdict(mark, filter=lambda _, value: value is not None)))
            draft.replace(self._path)
        except OSError as error:
            log.warning("Cannot write %s: %s. Use --session to come back to this chat.", self._path, error.strerror)
