"""A turn that stores a message and asks no model: overheard chat, or a line of an imported conversation."""

from typing import Literal

from ...errors import ConfigError
from ...events import MessageEvent
from ...providers import Message, Text
from ..turn.state import RunningTurn
from .ask import Work
from .steps import Incoming, accept, screened


class Addition(Work):
    """A user's message is logged as the start of its turn, and an assistant's as the answer."""

    needs_scope = False
    _incoming: Incoming

    def __init__(self, text: str, role: Literal["user", "assistant"]) -> None:
        self._given, self._role = text, role

    async def prepare(self, turn: RunningTurn) -> None:
        if self._role == "user":
            self.message = await screened(turn, self._given)
            self._incoming = await accept(turn, self.message)
            self.sender_name = self._incoming.message.sender_name
        else:
            # No model of ours wrote it: it comes from an import, or from a client of the server.
            words = Text(text=turn.masker.mask(await screened(turn, self._given)))
            if not words.text.strip():
                raise ConfigError("Middleware left nothing of the message, so it was not stored.")
            self._incoming = Incoming(
                Message(role="assistant", parts=(words,), sender=turn.context.sender, turn=turn.id)
            )

    async def write(self, turn: RunningTurn) -> None:
        message = self._incoming.message
        self._incoming.keep_files(turn.journal)
        turn.hold.add_message(turn.journal, message)
        if message.role == "assistant":
            self.text = message.text
            turn.journal.emit(MessageEvent, text=self.text, final=True)
