"""One chat, as the bot writes to it and fetches its files."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from attrs import frozen

from ..errors import EthosError, public_reason
from ..events import TurnStart
from ..session.session import Session
from ..store import Store, StoredRecord
from ..tools import Attachment
from ..tools.middleware import Filtered
from .ledger import ledger
from .messages import Chat, ChatFile, KeptFile
from .service import Button, Service, describe_without_token
from .splitter import split_text

log = logging.getLogger("ethos_runtime")


@frozen
class Room:
    """A chat and its session. It holds no state, so one is made for each message."""

    service: Service
    chat: Chat
    session: Session
    store: Store
    tenant: str | None
    # In the approvals chat, the commands about one session wait in a lane of their own, which has that session's id.
    lane: str | None = None

    @property
    def line(self) -> str:
        """The name of the entries that are dealt with one at a time."""
        return f"{self.session.id}\x1f{self.lane}" if self.lane else self.session.id

    async def record(self, kind: str, key: str) -> StoredRecord | None:
        return await self.store.record(self.session.id, kind, key)

    async def start_of(self, turn: str) -> TurnStart | None:
        """None if the turn has been pruned, or never began."""
        starts = await self.store.events(session=self.session.id, turn=turn, limit=1)
        return next((start for start in starts if isinstance(start, TurnStart)), None)

    async def say(self, text: str, *, about: object = None) -> None:
        for part in split_text(text, self.service.limit):
            await self.post(part, about=about)

    async def post(self, text: str, buttons: Sequence[Button] = (), *, about: object = None) -> str:
        """Gives the message's id. `about` tells it from one with the same words that an earlier try has posted."""
        posts = ledger()
        what = posts.numbered(self.session.id, text, buttons, about)
        return await posts.once(what, partial(self.service.send, self.chat, text, buttons))

    async def report(self, error: Exception) -> None:
        await self.say(self.explain(error))

    def explain(self, error: Exception) -> str:
        """What people may be told of an error. If that leaves something out, the log gets all of it."""
        if (reason := public_reason(error)) != str(error):
            self.log_failure("answer", error)
        return reason

    async def send_file(self, file: Attachment) -> bool:
        """False if the service did not take it, which the chat is told. An entry sends one and the same file once."""
        what = self.session.id, file.name, len(file.data), zlib.crc32(file.data)
        with self.logging_failure("send a file"):
            await ledger().once(what, partial(self.service.upload, self.chat, file))
            return True
        await self.say(f"The file {file.name} ({len(file.data):,} bytes) could not be sent. It may be too large.")
        return False

    async def download(self, files: Sequence[KeptFile], most_mb: float) -> dict[ChatFile, Attachment]:
        """The files that can be had within the limit. Raises EthosError if one that is `needed` cannot."""
        spare_bytes = most_mb * 2**20 - sum(file.size for file in files if file.needed)
        if spare_bytes < 0:
            raise EthosError(f"I take at most {most_mb:g} MB of files with a message. Send it again with less.")
        downloaded: dict[ChatFile, Attachment] = {}
        for file in files:
            if not file.needed:
                if file.size > spare_bytes:
                    continue
                spare_bytes -= file.size
            try:
                data, source = await self.service.download(file.ref), file.source and Filtered(file.source)
                downloaded[file] = Attachment(data, file.media_type, Filtered(file.name), untrusted_source=source)
            except Exception as error:
                self.log_failure("download a file", error)
                if file.needed:
                    advice = public_reason(error) if isinstance(error, EthosError) else "Send it again."
                    raise EthosError(
                        f"I could not download {file.name}, so I left that message alone. {advice}"
                    ) from None
        return downloaded

    @contextmanager
    def logging_failure(self, what: str) -> Iterator[None]:
        """For work whose failure must not end the bot or the turn."""
        try:
            yield
        except Exception as error:
            self.log_failure(what, error)

    def log_failure(self, what: str, error: Exception) -> None:
        log.warning("Could not %s in %s: %s", what, self.session.id, describe_without_token(self.service, error))
