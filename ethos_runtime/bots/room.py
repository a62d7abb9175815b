"""One chat, as the bot writes to it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import frozen

from ..session.session import Session
from ..tools import Attachment
from .service import Chat, Service, describe_without_token
from .splitting import split_text

_STORE_IS_DOWN = "I cannot use my store just now. Try again later."

log = logging.getLogger("ethos_runtime")


@frozen
class Room:
    """A chat and its session. It holds no state, so one is made for each message."""

    service: Service
    chat: Chat
    session: Session

    async def say(self, text: str) -> None:
        for part in split_text(text, self.service.limit):
            await self.service.send(self.chat, part)

    async def report_store_failure(self, cause: object, text: str = _STORE_IS_DOWN) -> None:
        """The cause may name the store's host or path, so it goes only to the log."""
        log.warning("The store failed in %s: %s", self.session.id, cause)
        await self.say(text)

    async def send_file(self, file: Attachment) -> bool:
        """False if the service did not take it, which the chat is told."""
        with self.logging_failure("send a file"):
            await self.service.upload(self.chat, file)
            return True
        await self.say(f"The file {file.name} ({len(file.data):,} bytes) could not be sent. It may be too large.")
        return False

    @contextmanager
    def logging_failure(self, what: str) -> Iterator[None]:
        """For work whose failure must not end the bot or the turn."""
        try:
            yield
        except Exception as error:
            log.warning("Could not %s in %s: %s", what, self.session.id, describe_without_token(self.service, error))
