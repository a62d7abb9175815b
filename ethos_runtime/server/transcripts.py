"""Reads a session's transcript a page at a time, so that the cost follows what is read and not the session's length."""

from collections.abc import AsyncGenerator, Sequence

from attrs import define, evolve, field

from ..events import Steer, TurnStart
from ..providers import Message
from ..providers.messages import Thinking, ToolUse
from ..store import Store
from .results import mask_key_shapes

_PAGE_BYTES = 256 * 1024
_PAGE_EVENTS = 100


async def read_transcript(
    store: Store, session: str, start: int = 0, *, whole: bool
) -> AsyncGenerator[tuple[int, Message]]:
    """Each message with its index.

    Unless it is `whole`, only what people and the agent said to each other: no reasoning, no calls, and nothing that
    the runtime told the model.
    """
    log = _Log(store, session)
    while page := await store.messages(session, start, page_bytes=_PAGE_BYTES):
        logged = {} if whole else await log.texts_of([one.turn for one in page if one.turn and _may_be_ours(one)])
        for index, message in enumerate(page, start):
            if said := message if whole else _said(message, logged):
                yield index, said
        start += len(page)


def _said(message: Message, logged: dict[str | None, set[str]]) -> Message | None:
    parts = tuple(part for part in message.parts if not isinstance(part, Thinking | ToolUse))
    if (message.role == "assistant" and parts) or (message.role == "user" and _is_a_persons(message, logged)):
        return evolve(message, parts=parts)
    return None


def _may_be_ours(message: Message) -> bool:
    """The runtime's own messages have the user's role too, but no sender and no event."""
    return message.role == "user" and message.sender is None and not message.files and bool(message.text)


def _is_a_persons(message: Message, logged: dict[str | None, set[str]]) -> bool:
    if not _may_be_ours(message):
        return True
    if message.turn not in logged:  # pruned. Those of the runtime's that quote a tool open with a bracket
        return not message.text.startswith("[")
    return mask_key_shapes(message.text) in logged[message.turn]


@define
class _Log:
    """Goes forward through a session's events, in step with its transcript."""

    _store: Store
    _session: str
    _passed_seq: int = field(default=0, init=False)

    async def texts_of(self, turns: Sequence[str]) -> dict[str | None, set[str]]:
        """What people said in each of these turns, which are in order. One that was pruned has no entry."""
        texts: dict[str | None, set[str]] = {}
        if not turns or (last := await self._seq_before(turns[-1])) is None:
            return texts
        seq = await self._seq_before(turns[0]) or self._passed_seq
        self._passed_seq = last
        types = ("turn_start", "steer")
        while page := await self._store.events(session=self._session, after_seq=seq, types=types, limit=_PAGE_EVENTS):
            for event in page:
                if (seq := event.seq or 0) > last and event.turn != turns[-1]:
                    return texts
                if isinstance(event, TurnStart | Steer):
                    texts.setdefault(event.turn, set()).add(event.text)
        return texts

    async def _seq_before(self, turn: str) -> int | None:
        found = await self._store.events(session=self._session, after_seq=self._passed_seq, turn=turn, limit=1)
        return (found[0].seq or 1) - 1 if found else None
