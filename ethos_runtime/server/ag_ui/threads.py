"""Brings a session into step with the messages that its client has.

A message's id is in the key of the turn that took it in, with a number that rises each time it is sent anew.
"""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from attrs import define, field

from ...errors import ConfigError
from ...runtime import Runtime
from ...session.keys import KeyReused, check_repeat
from ...session.session import latest_end
from ...store.contract import rewound_turns
from ..chats import MOST_MESSAGES, NOT_INLINE, ChatEntry, EncodedFile, Importer, Part, Unusable, parts_of
from ..transcripts import read_transcript

# Ends the key of a message that was only stored, and put to no model.
_ADDED = ":added"


class Identified(NamedTuple):
    id: str
    entry: ChatEntry


class _Standing(NamedTuple):
    """`turn` has the message, unless the model no longer sees it. `next_key` is free for sending it anew."""

    turn: str | None
    # The key of that turn, if it put the message to a model.
    asked_with: str | None
    next_key: str


@define
class Thread:
    _runtime: Runtime
    _importer: Importer
    _rewound: set[str] | None = field(default=None, init=False)

    async def make_way_for(self, id: str, digest: str) -> tuple[str, str | None]:
        """Rewind to before the message if it is known, as for a regenerate or an edit, unless a restart cut it off.

        `digest` is its fingerprint. Gives the key for its new turn, and what the rewind has to tell.
        """
        standing = await self._standing(id)
        if standing.turn is None:
            return standing.next_key, None
        if standing.asked_with and await self._is_to_be_carried_on(standing.turn, digest):
            return standing.asked_with, None
        result = await self._importer.session.rewind(standing.turn)
        if result.status != "completed":
            raise ConfigError(f"The earlier answer could not be taken out: {result.reason}")
        self._rewound = None
        return standing.next_key, result.text

    async def take_in(self, earlier: Sequence[Identified], *, only_if_empty: bool) -> None:
        """Store those of the earlier messages that come after the last one which the session knows.

        A session that knows none of them, and yet shows the model something, began elsewhere and is trusted.
        """
        unseen = None if only_if_empty else await self._after_last_known(earlier)
        if unseen is None:
            unseen = earlier if earlier and await self._is_empty() else []
        if unseen and (await self._runtime.store.state(self._importer.session.id)).get("taken_over_by"):
            # An answer that is added now would be stored as that person's own.
            self._importer.left_out.extend(one.entry.place for one in unseen if one.entry.role == "assistant")
            unseen = [one for one in unseen if one.entry.role != "assistant"]
        ids = {entry.place: id for id, entry in unseen}
        for entry in self._importer.recent([entry for _, entry in unseen]):
            standing = await self._standing(ids[entry.place])
            if standing.turn is None and (failed := await self._importer.add(entry, standing.next_key + _ADDED)):
                raise ConfigError(f"An earlier message could not be stored: {failed.reason}")

    async def _is_to_be_carried_on(self, turn: str, digest: str) -> bool:
        """To start it again would repeat its calls. A client that left has said stop, so that turn is not."""
        session = self._importer.session
        if not ((end := await latest_end(session)) and end.turn == turn and end.cause in ("cut_off", "shutdown")):
            return False
        try:
            await check_repeat(self._runtime.store, session.id, turn, digest)
        except KeyReused:  # it has been edited
            return False
        return True

    async def _after_last_known(self, earlier: Sequence[Identified]) -> Sequence[Identified] | None:
        for index in reversed(range(len(earlier))[-MOST_MESSAGES:]):
            if (standing := await self._standing(earlier[index].id)).turn:
                later = earlier[index + 1 :]
                if standing.asked_with:  # what follows is the agent's own answer, under whatever ids
                    return list(itertools.dropwhile(lambda message: message.entry.role != "user", later))
                return later
        return None

    async def _is_empty(self) -> bool:
        store, session = self._runtime.store, self._importer.session.id
        rewound = await rewound_turns(store, session)
        async with aclosing(read_transcript(store, session, whole=True)) as transcript:
            async for _, message in transcript:
                if message.turn not in rewound:
                    return False
        return True

    async def _standing(self, id: str) -> _Standing:
        store, session = self._runtime.store, self._importer.session.id
        digest = hashlib.sha256(ascii(id).encode()).hexdigest()[:32]
        turn, asked_with, number = None, None, 0
        while True:
            key = f"ag-ui:{digest}:{number}"
            asked = await store.turn_for_key(session, key)
            if not (found := asked or await store.turn_for_key(session, key + _ADDED)):
                break
            turn, asked_with, number = found, asked and key, number + 1
        if turn and self._rewound is None:
            self._rewound = await rewound_turns(store, session)
        return _Standing(None if turn in (self._rewound or ()) else turn, asked_with, key)


def entry_of(index: int, message: Mapping[str, Any]) -> ChatEntry | None:
    """None for what is no part of the talk, such as reasoning. A page may not instruct the agent, either."""
    if (role := message.get("role")) not in ("user", "assistant", "tool"):
        return None
    parts = parts_of(message.get("content"), _part)
    return ChatEntry(place=f"messages[{index}]", role=role, parts=parts, name=message.get("name"))


def _part(part: object) -> Part:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"source": {"type": "data", "value": str(data), **source}, **rest}:
            about = metadata if isinstance(metadata := rest.get("metadata"), dict) else {}
            return EncodedFile(data, source.get("mimeType") or source.get("mime_type"), about.get("filename"))
        case {"source": _}:
            return NOT_INLINE
    return Unusable("A message's content can be only text and files.")
