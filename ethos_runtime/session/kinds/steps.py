"""Makes the message that is stored out of what a person sent: their text, their name and their files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from attrs import frozen

from ...errors import ConfigError
from ...eventlog.journal import Journal
from ...providers import Message, Text
from ...store import StoredRecord
from ..attachments import take_in

if TYPE_CHECKING:
    from ..turn.state import RunningTurn


@frozen
class Incoming:
    """A message that has been accepted, and the records that hold its files."""

    message: Message
    records: Sequence[StoredRecord] = ()

    def keep_files(self, journal: Journal) -> None:
        """Call it in the step that adds the message, so that the two are stored together."""
        for record in self.records:
            journal.put_record(record)


async def screened(turn: RunningTurn, text: str) -> str:
    """A person's words after `on_message`. A child's task was written by a model, so it is left as it is."""
    middleware = turn.services.middleware
    if turn.parent is None and middleware.has("on_message"):
        return await middleware.on_message(turn.context, text)
    return str(text)  # a plain string, even if it came as Filtered


async def accept(turn: RunningTurn, screened_text: str, *, again: bool = False) -> Incoming:
    """The turn's message. Raises if it is refused, and by then nothing of it has been stored.

    One that is sent `again` comes from the store, so middleware has seen its name and its files already.
    """

    async def screen(text: str) -> str:
        return text if again else await screened(turn, text)

    given = turn.options.get("attachments") or ()
    if not (given or screened_text.strip()):
        raise ConfigError("The message is empty. Send some text or a file.")
    name = turn.options.get("sender_name")
    files = await take_in(turn, given, screen)
    words = [Text(text=turn.masker.mask(screened_text))] if screened_text.strip() else []
    message = Message(
        role="user",
        parts=(*words, *files.parts),
        sender=turn.context.sender,
        sender_name=turn.masker.mask(await screen(name)).strip() or None if name else None,
        files=tuple(files.described),
        turn=turn.id,
    )
    return Incoming(message, files.records)
