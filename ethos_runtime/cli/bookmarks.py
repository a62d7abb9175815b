"""The sessions that were lately used from a terminal in a workspace, for --continue and the chat's history.

The store's latest sessions will not do: they may be another project's, or belong to the users of a bot.
Only ids are kept here. What was said is read from the store, so deleting a session erases it.
"""

import hashlib
import json
import logging
import os

import attrs
from attrs import frozen

from ..config import structure
from ..config.files import read_text
from ..errors import ConfigError
from ..events import TurnStart
from ..runtime import Runtime
from ..store.erasure import ERASED

log = logging.getLogger("ethos_runtime")

_MAX_MARKS = 50
_MAX_RECALLED_CHARS = 1_000_000


@frozen(kw_only=True)
class Mark:
    """`personality` and `model` are set only if the user chose them."""

    session: str
    personality: str | None = None
    model: str | None = None


@frozen(kw_only=True)
class _File:
    latest_first: tuple[Mark, ...] = ()


class Bookmarks:
    def __init__(self, runtime: Runtime) -> None:
        name = hashlib.sha256(os.fsencode(os.path.realpath(runtime.workspace))).hexdigest()[:16]
        self._runtime, self._path = runtime, runtime.home / "chat" / f"{name}.json"

    def keep(self, session: str, personality: str | None, model: str | None) -> None:
        """A personality given as a path is made absolute, as --continue may run from another folder."""
        if personality and "/" in personality:
            personality = os.path.abspath(os.path.expanduser(personality))
        others = [mark for mark in self._marks() if mark.session != session]
        marks = Mark(session=session, personality=personality, model=model), *others[: _MAX_MARKS - 1]
        record = attrs.asdict(_File(latest_first=marks), filter=lambda _, value: value is not None)
        draft = self._path.with_suffix(f".{os.getpid()}")
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            draft.write_text(json.dumps(record))
            draft.replace(self._path)
        except OSError as error:
            log.warning("Cannot write %s: %s. Use --session %s to come back.", self._path, error.strerror, session)

    async def latest(self) -> Mark | None:
        """The latest whose session is still stored."""
        for mark in self._marks():
            if await self._runtime.store.sessions(id=mark.session):
                return mark
        return None

    async def messages(self) -> list[str]:
        """What was typed in these sessions, oldest first. A message with a sender came from elsewhere."""
        typed: list[TurnStart] = []
        for mark in self._marks():
            async for start in self._runtime.events(session=mark.session, types=["turn_start"]):
                if isinstance(start, TurnStart) and not start.sender and start.text not in ("", ERASED):
                    typed.append(start)
            if sum(len(start.text) for start in typed) > _MAX_RECALLED_CHARS:
                break
        return [start.text for start in sorted(typed, key=lambda start: start.time)]

    def _marks(self) -> tuple[Mark, ...]:
        try:
            return structure(json.loads(read_text(self._path)), _File).latest_first
        except (ConfigError, ValueError):
            return ()
