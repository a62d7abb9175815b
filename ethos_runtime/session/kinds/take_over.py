"""The turns in which a person takes a conversation over from the model, and hands it back."""

from ...agent.history import runtime_note
from ...events import HandBack, TakeOver
from ...text import to_json
from ..turn.state import RunningTurn
from .steps import start_writing, take_session


async def take_over(turn: RunningTurn) -> None:
    """The turn's sender is that person, so their name goes from the conversation when they are forgotten."""
    await take_session(turn)
    turn.open_log()
    start_writing(turn)
    assert turn.context.sender
    by = turn.masker.mask(turn.context.sender)
    if turn.journal.state.get("taken_over_by") != [by]:
        turn.journal.remember(taken_over_by=[by])
        turn.journal.emit(TakeOver, by=by)
        _tell_model(turn, f"A person, {to_json(by)}, has taken over. The replies that follow are theirs, not yours.")


async def hand_back(turn: RunningTurn) -> None:
    await take_session(turn)
    turn.open_log()
    if taken := turn.journal.state.get("taken_over_by"):
        turn.go_on_with(turn.options | {"sender": taken[0]})
    start_writing(turn)
    if taken:
        turn.journal.remember(taken_over_by=[])
        turn.journal.emit(HandBack, by=taken[0])
        _tell_model(turn, "The person has handed the conversation back to you. Keep to what they have said.")


def _tell_model(turn: RunningTurn, text: str) -> None:
    turn.hold.add_message(turn.journal, runtime_note(text, turn.id))
