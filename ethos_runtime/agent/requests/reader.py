"""Puts a recorded request together again, from its turn's record, its pieces and the transcript."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from ...checks import check_name, wrong_type
from ...errors import EthosError
from ...masking import Masker
from ...providers import Message, Request, ToolSpec, message_from_dict
from ...store import RecordKind, Store
from .layout import SHARED_TOOLS, masked, settings_from_dict, unpack

_USUAL_MESSAGE_BYTES, _MOST_PAGE_BYTES = 2000, 2**22


class NoSuchRequest(EthosError, LookupError):
    """The store has no record of that request. The message says why."""


class RequestReader:
    """Reads the requests of one session. It keeps what it has read, so use it for one task and then drop it."""

    def __init__(self, store: Store, masker: Masker, session: str) -> None:
        self._store, self._masker, self._session = store, masker, session
        # By key: a text, or a list of tools, or a list of messages and positions.
        self._pieces: dict[str, Any] = {}
        self._transcript: dict[int, Message] = {}
        # By the id of a message in the transcript or in a piece, so that each is masked only once.
        self._masked: dict[int, Message] = {}

    async def request(self, turn: str, step: int) -> Request:
        """Raises NoSuchRequest if it was never made, was not recorded, or has been erased or pruned."""
        _check_names(turn, step)
        data = await self._turn_record(turn)
        steps = data["steps"]
        if step > len(steps):
            raise NoSuchRequest(f"The turn {turn} has no step {step}. Its last request is that of step {len(steps)}.")
        if steps[step - 1] is None:
            raise NoSuchRequest(f"Step {step} of {turn} could not be recorded. Its `request_log` notice says why.")
        request = await self.last_of(steps[:step], data)
        # An erasure moves the transcript's positions, so what was read counts only if none came meanwhile.
        await self._turn_record(turn)
        return request

    async def last_of(self, steps: Sequence[Any], data: Mapping[str, Any]) -> Request:
        """The request of the last of these steps of a turn's record. Raises NoSuchRequest if a part has gone."""
        head, keys = data["heads"][steps[-1][0]], data["pieces"]
        shapes = {name: tuple if name in head.get("tuples", ()) else list for name in ("messages", "tools")}
        return Request(
            model=head["model"],
            session=self._session,
            settings=settings_from_dict(head.get("settings", {})),
            instructions=await self._text([keys[index] for index in head.get("instructions", ())]),
            context=await self._text([keys[index] for index in head.get("context", ())]),
            tools=shapes["tools"](await self._tools(head.get("tools"), keys)),
            messages=shapes["messages"](await self._messages(steps, keys)),
        )

    @property
    def last_position(self) -> int:
        """That of the latest message in the transcript which the requests read so far refer to."""
        return max(self._transcript, default=0)

    async def _turn_record(self, turn: str) -> Mapping[str, Any]:
        if (record := await self._store.record(self._session, RecordKind.REQUEST, turn)) and record.data["steps"]:
            return record.data
        events = await self._store.events(session=self._session, turn=turn, types=["turn_start", "usage"], limit=2)
        if not events:
            raise NoSuchRequest(
                f"The session {self._session!r} has no turn {turn!r}, or it has been pruned. "
                "`ethos log --json` gives each event's session and turn."
            )
        if all(event.type != "usage" for event in events):
            raise NoSuchRequest(f"The turn {turn} has no request on record, and no model answered in it.")
        raise NoSuchRequest(
            f"The requests of {turn} are not on record. They were erased with someone's words, or the turn ran while "
            "requests were not recorded (see record_requests under [sessions])."
        )

    async def _text(self, keys: Sequence[str]) -> str:
        return "\n\n".join([self._masker.mask_event(await self.piece(key)) for key in keys])

    async def _tools(self, name: int | str | None, keys: Sequence[str]) -> list[ToolSpec]:
        if name is None:
            return []
        tools = await (self.piece(name, shared=True) if isinstance(name, str) else self.piece(keys[name]))
        return [ToolSpec(**masked(tool, self._masker)) for tool in tools]

    async def _messages(self, steps: Sequence[list[Any] | None], keys: Sequence[str]) -> list[Message]:
        """Those of the last of these steps."""
        entries: list[Any] = []
        for _, kept, *added in filter(None, steps):
            del entries[kept:]
            for item in added:
                entries += range(*item) if isinstance(item, list) else await self.piece(keys[item])
        if lacking := [at for entry in entries for at in _positions_in(entry) if at not in self._transcript]:
            await self._read_transcript(min(lacking), max(lacking) + 1)
        # Masking a long history takes a while.
        return await asyncio.to_thread(lambda: [self._message(entry) for entry in entries])

    async def _read_transcript(self, start: int, end: int) -> None:
        """A page at a time, since a long session may go on far beyond `end`."""
        while start < end:
            size = min((end - start) * _USUAL_MESSAGE_BYTES, _MOST_PAGE_BYTES)
            if not (page := await self._store.messages(self._session, start, page_bytes=size)):
                raise _erased()
            for position, message in enumerate(page[: end - start], start):
                self._transcript.setdefault(position, message)
            start += len(page)

    def _message(self, entry: int | Mapping[str, Any]) -> Message:
        source = self._transcript[entry] if isinstance(entry, int) else entry
        if id(source) not in self._masked:
            message = source if isinstance(source, Message) else self._changed_message(source)
            self._masked[id(source)] = masked(message, self._masker)
        return self._masked[id(source)]

    def _changed_message(self, record: Mapping[str, Any]) -> Message:
        written = message_from_dict({**record, "parts": [part for part in record["parts"] if isinstance(part, dict)]})
        parts = list(written.parts)
        for at, part in enumerate(record["parts"]):
            if isinstance(part, list):
                position, index = part
                parts.insert(at, self._transcript[position].parts[index])
        return evolve(written, parts=tuple(parts))

    async def piece(self, key: str, *, shared: bool = False) -> Any:
        if key not in self._pieces:
            owner, kind = (
                (SHARED_TOOLS, RecordKind.REQUEST_TOOLS) if shared else (self._session, RecordKind.REQUEST_PIECE)
            )
            if (record := await self._store.record(owner, kind, key)) is None:
                raise _erased()
            self._pieces[key] = await asyncio.to_thread(unpack, record.blob or b"")
        return self._pieces[key]


def _positions_in(entry: int | Mapping[str, Any]) -> list[int]:
    return [entry] if isinstance(entry, int) else [part[0] for part in entry["parts"] if isinstance(part, list)]


def _check_names(turn: object, step: object) -> None:
    if not isinstance(turn, str):
        raise wrong_type("turn", "a turn's id, such as `result.turn`", turn)
    check_name("turn", turn)
    if not isinstance(step, int) or isinstance(step, bool):
        raise wrong_type("step", "a whole number", step)
    if step < 1:
        raise ValueError(f"`step` cannot be {step}. A turn's steps are counted from 1.")


def _erased() -> NoSuchRequest:
    return NoSuchRequest("Part of this request has been erased, since it may have held someone's words or notes.")
