"""What the bot needs of a chat service, and what the adapters share."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Protocol

from attrs import frozen

from ..errors import ConfigError, describe, install_command
from ..masking import MASK
from ..tools import Attachment
from .messages import Chat, ChatEvent, ChatMessage, ChatUser, UnreadableMessage

log = logging.getLogger("ethos_runtime")

# What it gives is done once the event is safe in the store. Only then may the service be told that it has arrived.
Receiver = Callable[[ChatEvent], asyncio.Future[None]]


@frozen
class Button:
    """`data` comes back with a press. Telegram allows it the least room, 64 bytes."""

    label: str
    data: str


@frozen
class PostKey:
    """Names a post. If an earlier try at it may have been taken, that was after the Unix time `tried_since`."""

    # 24 characters. Discord takes at most 25.
    id: str
    tried_since: float | None = None


class Service(Protocol):
    """An adapter. Its calls wait out rate limits, and no text that it sends pings anyone."""

    name: str
    # Masked in the log, and the key that signs buttons.
    token: str
    # The most that one message holds, in UTF-16 units.
    limit: int
    # The seconds that any message is held, in case it is the comment on a forward that comes just after it.
    comment_wait: float
    # The bot's own account, which is known once `connect` has logged in.
    identity: ChatUser

    def connect(self) -> AbstractAsyncContextManager[None]:
        """Log in, or raise ConfigError. The other calls work inside this block."""

    async def listen(self, receive: Receiver) -> None:
        """Hand over what people do, in each chat's order, until cancelled."""

    async def thread_opener(self, chat: Chat) -> ChatMessage | None:
        """The message that a thread hangs from, if there is one outside the thread."""

    async def download(self, ref: str) -> bytes:
        """The bytes of a ChatFile. Raises EthosError if sending the file again could not help."""

    async def send(self, chat: Chat, text: str, buttons: Sequence[Button], key: PostKey) -> str:
        """Post a message, and give its id. If the service can tell that it has the post, that gets this text."""

    async def edit(self, chat: Chat, message: str, text: str) -> None:
        """Replace a message's text, and take its buttons away."""

    async def delete(self, chat: Chat, message: str) -> None: ...

    async def upload(self, chat: Chat, file: Attachment, key: PostKey) -> None: ...

    async def show_typing(self, chat: Chat) -> None:
        """Show for five seconds or more that the bot is at work, if the service can."""

    def literal(self, text: str) -> str:
        """What to send so that people see exactly this text."""

    def edit_interval(self, chat: Chat) -> float:
        """The seconds between edits that keep a streamed reply within the service's rate limit."""

    def allows_draft(self) -> bool:
        """Whether a limit that all chats share has room for one more unfinished reply. If so, that room is taken."""


def describe_without_token(service: Service, error: Exception) -> str:
    """A library's error may quote an address, and Telegram's addresses hold the token."""
    return describe(error).replace(service.token, MASK)


@contextmanager
def skipping_unreadable(service: Service, receive: Receiver, where: Callable[[], Chat | None]) -> Iterator[None]:
    """For the reading of one update, which must not hold up the rest. `where` gives the chat that a person wrote in."""
    try:
        yield
    except Exception as error:
        # The error's own text may quote what somebody wrote.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        log.warning("Skipped an update from %s that could not be read: %s", service.name, cause)
        with suppress(Exception):  # the update may not even name its chat
            if chat := where():
                receive(UnreadableMessage(chat))


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """For the imports of an adapter's library."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(f"This bot needs its extra ({error}). Run: {install_command(extra)}") from None


class MissingExtra(ConfigError, ImportError):
    """An adapter was imported without its library."""
