"""Finds the earlier responses that a request names. Each id holds its turn and the caller's name for its session."""

import base64
import re
from collections.abc import Iterable
from contextlib import aclosing

from attrs import frozen

from ...errors import ConfigError
from ...events import TurnEnd
from ...session.attachments import attachments_of
from ...store.contract import rewound_turns
from ..api import Api
from ..call import Call
from ..chats import ChatEntry
from ..refusal import Refusal
from ..transcripts import read_transcript

_ID = re.compile(r"(?:resp|msg)_(turn_[0-9a-f]{1,64})_([A-Za-z0-9_-]{1,3000})")
_MOST_REPLIES = 2000
_MOST_BYTES = 64 * 2**20


def id_of(prefix: str, session: str, turn: str) -> str:
    return f"{prefix}_{turn}_{base64.urlsafe_b64encode(session.encode()).decode().rstrip('=')}"


@frozen
class StoredResponses:
    """The responses that one caller's token can reach."""

    api: Api
    call: Call

    async def replies(self, ids: Iterable[str]) -> dict[str, str]:
        """The text of each of these that is still stored."""
        found = {}
        for id in list(dict.fromkeys(ids))[-_MOST_REPLIES:]:
            if (end := await self._end_of(id)) and end.text:
                found[id] = end.text
        return found

    async def history(self, id: str) -> list[ChatEntry]:
        """All that was said, up to the end of that response. Several requests may go on from one."""
        if (end := await self._end_of(id)) is None:
            advice = f"There is no response {id!r:.200}. It may have been erased or pruned. Send the chat as `input`."
            raise Refusal(404, advice, code="previous_response_not_found")
        store = self.api.runtime.store
        rewound = await rewound_turns(store, end.session)
        entries = []
        size, reached = 0, False
        async with aclosing(read_transcript(store, end.session, whole=False)) as transcript:
            async for index, message in transcript:
                if reached and message.turn != end.turn:
                    break
                if not (reached := message.turn == end.turn) and message.turn in rewound:
                    continue
                files = await attachments_of(store, end.session, message)
                entry = ChatEntry(
                    place=f"previous[{index}]",
                    role=message.role,
                    parts=[message.text, *files],
                    name=message.sender_name,
                    sender=message.sender,
                )
                entries.append(entry)
                size += len(message.text) + sum(len(file.data) for file in files)
                if size > _MOST_BYTES:
                    raise Refusal(413, "That response's chat is too large to go on from. Start a new one.")
        if not reached:
            raise Refusal(404, "That response's messages were erased.", code="previous_response_not_found")
        return entries

    async def _end_of(self, id: str) -> TurnEnd | None:
        if not (named := _ID.fullmatch(id)):
            return None
        try:
            session = await self.api.session(self.call, base64.urlsafe_b64decode(f"{named[2]}==").decode())
        except (ValueError, ConfigError, Refusal):
            return None
        ends = await self.api.runtime.store.events(session=session.id, turn=named[1], types=("turn_end",), limit=1)
        return ends[0] if ends and isinstance(ends[0], TurnEnd) else None
