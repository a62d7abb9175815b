"""A turn that adds to the metadata of an earlier one, as a thumbs-down does."""

from collections.abc import Mapping
from typing import Any

from ...checks import check_metadata
from ...errors import ConfigError, Mistake
from ...events import Annotation, TurnStart
from ...store import TurnFilter
from ...text import map_strings
from ..turn.state import RunningTurn
from .steps import start_writing, take_session


async def annotate(target: str, metadata: Mapping[str, Any], turn: RunningTurn) -> None:
    await take_session(turn)
    store, session = turn.services.store, turn.binding.session
    found = await store.turns(TurnFilter(session=session, turn=target))
    starts = await store.events_of(found, types=("turn_start",))
    if not starts:
        raise Mistake(
            f"The session {session} has no turn {target!r:.80}, or it has been pruned. "
            "Give the `turn` of one of its results."
        )
    masked = map_strings(metadata, turn.masker.mask_event)
    try:
        check_metadata("metadata", {**found[0].metadata, **masked})
    except ConfigError as error:
        raise Mistake(f"With what the turn has already, nothing could be added. {error}") from None
    turn.open_log()
    start_writing(turn)
    turn.journal.emit(Annotation, target=target, metadata=masked)
    # A remark on an answer is most likely the words of whoever asked, so it goes when they are forgotten.
    if isinstance(start := starts[0], TurnStart) and start.sender and start.sender != turn.context.sender:
        turn.journal.note_speaker(start.sender)
