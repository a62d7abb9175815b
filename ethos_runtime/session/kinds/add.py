"""Turns that store a message and ask no model: overheard chat, or a line of an imported conversation."""

from ...errors import ConfigError
from ...events import MessageEvent
from ...providers import Message, Text
from ..turn.state import RunningTurn
from .steps import receive, screened, start_writing, take_session


async def add_users_message(text: str, turn: RunningTurn) -> None:
    """It is logged as the start of its turn."""
    await take_session(turn, text)
    turn.open_log()
    received = await receive(turn, text)
    start_writing(turn, is_users=True)
    received.keep_files(turn.journal)
    turn.hold.add_message(turn.journal, received.message)


async def add_assistants_message(text: str, turn: RunningTurn) -> None:
    """It is logged as the answer. No model of ours wrote it, so it passes middleware as a person's words do.

    It is its sender's own if it has their name, or comes in a take-over. Or else its sender is whom it answers.
    """
    await take_session(turn, text)
    turn.open_log()
    if (taken := turn.journal.state.get("taken_over_by")) and not turn.context.sender:
        turn.go_on_with(turn.options | {"sender": taken[0]})
    if turn.services.middleware.has("on_message"):
        await turn.find_deps(if_any=True)
    if not (text := turn.masker.mask(await screened(turn, text))).strip():
        raise ConfigError("Middleware left nothing of the message, so it was not stored.")
    sender, name = turn.context.sender, turn.options.get("sender_name")
    is_persons = bool(taken or name)
    name = turn.masker.mask(await screened(turn, name)).strip() or None if name else None
    start_writing(turn)
    message = Message(
        role="assistant",
        origin="person" if is_persons else "model",
        parts=(Text(text=text),),
        sender=sender,
        sender_name=name,
        turn=turn.id,
    )
    turn.hold.add_message(turn.journal, message)
    turn.give(text)
    turn.journal.emit(MessageEvent, text=text, final=True, sender=sender if is_persons else None, sender_name=name)
