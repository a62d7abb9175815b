"""Finds the whole arguments and result of a call, of which events hold only previews."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from attrs import define, field

from ...events import ToolEnd, ToolStart
from ...providers.messages import Part, ToolReply, ToolUse
from ...session.turn.handle import Turn, released_results
from ...store import Store
from ...text import TRUNCATED, to_json
from ..results import mask_key_shapes

_POLL_SECONDS = 0.05


@define
class WholeCalls:
    """Reads one turn's messages from the store, and only when a preview was cut. An inner call has no message."""

    _store: Store
    _turn: Turn
    # How many of the session's messages are known to be earlier turns', or have been read.
    _read: int
    _parts: list[Part] = field(init=False, factory=list)

    async def args(self, start: ToolStart) -> str:
        def args_in(part: Part) -> str | None:
            return to_json(part.args) if isinstance(part, ToolUse) and part.id == start.call_id else None

        preview = to_json(start.args)
        return (TRUNCATED in preview and await self._find(start, args_in)) or preview

    async def result(self, end: ToolEnd, *, was_held: bool) -> str:
        def reply_in(part: Part) -> str | None:
            return part.text if isinstance(part, ToolReply) and part.call_id == end.call_id else None

        if not end.result.endswith(TRUNCATED):
            return end.result
        if was_held:  # it has had its reply, so no message holds this result as it is
            return mask_key_shapes(released_results(self._turn).get(end.call_id, end.result))
        return await self._find(end, reply_in) or end.result

    async def _find(self, event: ToolStart | ToolEnd, text_in: Callable[[Part], str | None]) -> str | None:
        """An event is shown a moment before its message is stored."""
        ended = False
        while event.parent_id is None:
            messages = await self._store.messages(event.session, self._read)
            self._read += len(messages)
            self._parts += [part for message in messages if message.turn == event.turn for part in message.parts]
            if text := next(filter(None, map(text_in, self._parts)), None):
                return mask_key_shapes(text)
            if ended:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._turn.wait(), _POLL_SECONDS)
                ended = True
        return None
