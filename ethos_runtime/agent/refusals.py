"""Leaves refused turns out of a history. A service goes on refusing for as long as what it refused is there."""

from ..events import Notice, TurnEnd
from ..tools.scope import Scope
from .history import History

_MOST_TURNS = 100_000


async def leave_out_refused(history: History, scope: Scope, why: str) -> None:
    """Leave out the current turn, and tell the user why."""
    unanswered = history.leave_out_turn()
    message = f"{why} This turn is left out of later requests, so the model will not know what was said or done."
    if unanswered:
        message += f" So are the {unanswered:,} message(s) just before it that had no answer, as they may be the cause."
    scope.recorder.emit(Notice, kind="refusal", message=message)
    if scope.store is None:
        return
    # Version 0.1 kept refused turns in the history, and only the log tells which they were.
    for end in await scope.store.events(session=scope.session, types=("turn_end",), limit=_MOST_TURNS):
        was_refused = isinstance(end, TurnEnd) and end.cause == "refusal"
        if was_refused and (span := history.view.span_of(end.turn)):
            history.leave_out(*span)
