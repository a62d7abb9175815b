"""Finds in the store all that one turn needs, or the reason why it cannot be replayed."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from attrs import evolve
from cachetools import LRUCache

from ..agent.requests.layout import masked
from ..agent.requests.reader import NoSuchRequest, RequestReader
from ..eventlog.reader import pages
from ..events import ApprovalRequest, ApprovalResult, Event, PendingEvent, ToolStart, TurnEnd, TurnStart
from ..masking import Masker
from ..providers import Message, Request
from ..script import RUN_CODE
from ..store import RecordKind, Store, TurnInfo
from ..store.contract import all_records
from ..store.erasure import ERASED
from ..text import from_json
from .case import NotReplayable
from .recording import Opening, Recording

_TYPES = (
    *("turn_start", "tool_start", "tool_end", "file_access", "usage", "turn_end"),
    *("approval_request", "approval_result", "pending", "handoff"),
)
_INTERRUPTIONS = ("cancelled", "shutdown", "abandoned", "erased", "cut_off", "store")
_PAGE_BYTES = 2**15
_REMEMBERED_TOOLSETS = 16
_MOST_HELD = 100_000
_NOT_ON_RECORD = (
    "Its requests are not on record. They were erased with someone's words, or it ran while they were not recorded."
)
# How 0.2, which kept no setting, told the model the shape of its answer at the end of the context.
_OLD_OUTPUT = "Your final answer must be only JSON that fits this JSON Schema:\n"


class RecordingReader:
    """Reads the turns of one replay."""

    def __init__(self, store: Store, masker: Masker) -> None:
        self._store, self._masker = store, masker
        self._tools: LRUCache[str, list[dict[str, Any]]] = LRUCache(_REMEMBERED_TOOLSETS)

    async def events(self, turn: TurnInfo) -> list[Event]:
        """Those that a replay goes by. There are none if the turn has just been pruned."""
        events = []
        async with aclosing(pages(partial(self._store.events_of, [turn], types=_TYPES), None)) as stored:
            async for event in stored:
                events.append(event)
                if isinstance(event, TurnEnd):
                    break
        start = events[0] if events else None
        if isinstance(start, TurnStart) and start.parent and any(isinstance(one, ToolStart) for one in events):
            events[1:1] = await self._asked_of_the_user(start)
        return events

    async def recording(self, events: Sequence[Event]) -> Recording | None:
        """None if no model answered in the turn and it made no call, as in a rewind. Raises NotReplayable."""
        start, end = events[0], events[-1]
        has_calls = any(isinstance(event, ToolStart) and not event.parent_id for event in events)
        if not (isinstance(start, TurnStart) and (start.model or has_calls)):
            return None
        if not isinstance(end, TurnEnd):
            raise NotReplayable("It has not ended yet.")
        if start.text == ERASED:
            raise NotReplayable("It has been erased.")
        if end.cause in _INTERRUPTIONS:
            raise NotReplayable(f"It was interrupted ({end.cause}), so it has no end to compare with.")
        try:
            recording = await self._read(Recording(events=events))
        except NoSuchRequest:
            raise NotReplayable(_NOT_ON_RECORD) from None
        if recording.opening or has_calls:
            return recording
        if end.status in ("completed", "paused"):  # it summed up the history, or answered a part of a pause
            return None
        raise NotReplayable(f"It ended ({end.cause}) before it asked the model anything.")

    async def with_attachments(self, recording: Recording) -> Recording:
        """With the files that came with its history, if a script could open them."""
        if not any(tool["fields"]["name"] == RUN_CODE for tool in recording.setting["tools"]):
            return recording
        session = await self.users_session(recording.start)
        turns = {message.turn for message in recording.opening.messages} if recording.opening else None
        files = {}
        for listed in await all_records(self._store, RecordKind.ATTACHMENT, session=session):
            is_needed = turns is None or listed.turn in turns or recording.start.parent
            if is_needed and (record := await self._store.record(session, listed.kind, listed.key)):
                files[record.key] = record.blob or b""
        return evolve(recording, attachments=files)

    async def users_session(self, start: TurnStart) -> str:
        """The turn's own, or the one that a delegated turn works for."""
        session = start.session
        while start.parent and (found := await self._store.sessions(id=session)) and found[0].parent:
            session = found[0].parent
        return session

    async def _asked_of_the_user(self, start: TurnStart) -> list[Event]:
        """The questions about a delegated turn's calls, which are in the log of the turn that it worked for."""
        types, own = ("approval_request", "approval_result", "pending", "turn_end"), start.session.rpartition("/")[2]
        read = partial(self._store.events, session=await self.users_session(start), since=start.time, types=types)
        found: list[Event] = []
        async with aclosing(pages(read, None)) as events:
            async for event in events:
                if isinstance(event, TurnEnd):
                    break
                if isinstance(event, ApprovalRequest | ApprovalResult):
                    found.append(event)
                elif isinstance(event, PendingEvent) and f"{own}/" in event.call_id:
                    found.append(evolve(event, call_id=event.call_id.partition(f"{own}/")[2], parent_id=None))
        return found

    async def _read(self, recording: Recording) -> Recording:
        start = recording.start
        record = await self._store.record(start.session, RecordKind.REQUEST, start.turn)
        # Without a model, the log says enough. 0.1 and 0.2 made no record of such a turn.
        if record is None and start.model:
            raise NotReplayable(_NOT_ON_RECORD)
        data = record.data if record else {"steps": []}
        new_reader = partial(RequestReader, self._store, self._masker, start.session)
        asides = data["asides"] if "asides" in data else await _old_asides(data, new_reader())
        opening = await _opening_step(data, asides, reader := new_reader())
        setting = await self._setting(data, reader) if "setting" in data else _old_setting(recording, opening)
        if start.resumes:
            held = await self._store.events(
                session=start.session, turn=start.resumes, types=["pending"], limit=_MOST_HELD
            )
            setting["held_reasons"] = {one.call_id: one.reason for one in held if isinstance(one, PendingEvent)}
        recording = evolve(recording, asides=asides, setting=setting)
        if opening:
            later = await self._later_messages(start, reader.last_position)
            built = _as_opening(await reader.last_of([data["built"]], data)) if "built" in data else None
            recording = evolve(recording, opening=_as_opening(opening), built=built, later=later)
        # An erasure moves the transcript's positions, so what was read counts only if none came meanwhile.
        if record and not await self._store.record(start.session, RecordKind.REQUEST, start.turn):
            raise NotReplayable(_NOT_ON_RECORD)
        return recording

    async def _setting(self, data: Mapping[str, Any], reader: RequestReader) -> dict[str, Any]:
        setting = dict(data["setting"])
        for name in ("large_state", "output_schema", "script_results"):
            if name in setting:
                setting[name] = await reader.piece(data["pieces"][setting[name]])
        if (key := setting["tools"]) and key not in self._tools:
            self._tools[key] = await reader.piece(key, shared=True)
        state = setting["state"] | setting.pop("large_state", {})
        return setting | {"state": state, "tools_key": key, "tools": self._tools[key] if key else []}

    async def _later_messages(self, start: TurnStart, position: int) -> list[Message]:
        """The turn's own from its first reply on. `position` is that of a message before that reply."""
        later: list[Message] = []
        has_begun = False
        while page := await self._store.messages(start.session, position, page_bytes=_PAGE_BYTES):
            position += len(page)
            for message in page:
                if message.turn == start.turn:
                    has_begun = True
                    if later or message.role == "assistant":
                        later.append(masked(message, self._masker))
                elif has_begun and message.turn:
                    return later
        return later


async def _opening_step(data: Mapping[str, Any], asides: Sequence[int], reader: RequestReader) -> Request | None:
    """The request for the turn's first reply."""
    steps = data["steps"]
    number = next((number for number in range(1, len(steps) + 1) if number not in asides), None)
    if number and steps[number - 1] is None:
        raise NotReplayable("Its first request could not be recorded.")
    return await reader.last_of(steps[:number], data) if number else None


async def _old_asides(data: Mapping[str, Any], reader: RequestReader) -> list[int]:
    """0.2 did not say which steps were summaries. They have no tools, and no message of any turn."""
    asides = []
    for number, step in enumerate(data["steps"], 1):
        if step and "tools" not in data["heads"][step[0]]:
            request = await reader.last_of(data["steps"][:number], data)
            asides += [number] * all(message.turn is None for message in request.messages)
    return asides


def _as_opening(request: Request) -> Opening:
    # The texts name their speakers already, which would otherwise be done a second time.
    messages = [evolve(one, sender=None, sender_name=None) if one.sender_name else one for one in request.messages]
    return Opening(instructions=request.instructions, context=request.context, messages=messages)


def _old_setting(recording: Recording, opening: Request | None) -> dict[str, Any]:
    """As much as the request and the log say of a turn that has no setting on record."""
    calls = [event for event in recording.events if isinstance(event, ToolStart)]
    refused = {
        getattr(event, "call_id", "") for event in recording.events if getattr(event, "code", "") == "not_available"
    }
    in_scripts = {call.tool for call in calls if call.parent_id and call.call_id not in refused}
    tools: dict[str, dict[str, Any]] = {
        call.tool: {"description": "", "input_schema": {"type": "object"}, "advertised": False}
        for call in calls
        if call.call_id not in refused
    }
    for tool in opening.tools if opening else ():
        tools[tool.name] = {"description": tool.description, "input_schema": tool.input_schema}
    facts = [
        {"fields": {"name": name, "script_safe": name in in_scripts, **fields}, "decided": ["needs_approval"]}
        for name, fields in tools.items()
    ]
    setting = {"personality": {"id": recording.start.personality}, "state": {}, "tools": facts}
    if opening and _OLD_OUTPUT in opening.context:
        setting["output_schema"] = from_json(opening.context.rpartition(_OLD_OUTPUT)[2].partition("\n")[0])
    return setting
