"""Writes down each request of a turn. A step costs only what it adds, and is stored in the turn's own commits."""

import asyncio
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from attrs import define, field
from cachetools import LRUCache
from msgspec import Struct

from ...errors import describe
from ...eventlog.journal import Journal
from ...events import Notice
from ...providers import Message, Request, ToolSpec, encode_json
from ...store import RecordKind, Store, StoredRecord
from ...text import from_json
from ...tools.scope import Scope
from .layout import SHARED_TOOLS, Piece, masked_json, settings_to_dict, tool_to_dict
from .repeats import AlreadyStored, grouped, in_sections
from .setting import LARGE_STATE, Setting

# Before a piece of this many bytes is written, the store is asked whether it has it.
_HUGE = 100_000
# Compressed tools of this many bytes are worth the one commit that shares them between sessions.
_SHARED_TOOLS_BYTES = 1000
_REMEMBERED_TOOLSETS = 64
# Less than this takes no more room in the turn's record than the row and the key of a piece would.
_LEAST_PIECE_BYTES = 200


class _Toolset(Struct):
    """A list of tools, ready to be stored."""

    tools: list[ToolSpec]
    key: str
    blob: bytes
    is_shared: bool = False


class RequestLog:
    """What the recorders of one runtime have in common."""

    def __init__(self, store: Store, *, enabled: bool) -> None:
        self._store, self.enabled = store, enabled
        self._toolsets: LRUCache[tuple[str, ...], _Toolset] = LRUCache(_REMEMBERED_TOOLSETS)
        self._tool_facts: LRUCache[tuple[object, ...], str] = LRUCache(_REMEMBERED_TOOLSETS)

    def recorder(self, scope: Scope, journal: Journal, stored: AlreadyStored, setting: Setting) -> "RequestRecorder":
        return RequestRecorder(
            store=self._store,
            scope=scope,
            journal=journal,
            stored=stored,
            setting=setting,
            toolsets=self._toolsets,
            tool_facts=self._tool_facts,
        )


@define(kw_only=True, eq=False, repr=False)
class RequestRecorder:
    """Builds one turn's `request` record, step by step."""

    store: Store
    scope: Scope
    journal: Journal
    stored: AlreadyStored
    setting: Setting
    # By the names of their tools.
    toolsets: LRUCache[tuple[str, ...], _Toolset]
    # The keys of the lists of tools' facts that are stored, by the toolset and the tools.
    tool_facts: LRUCache[tuple[object, ...], str]
    # The record's parts. Each piece's key gives its index.
    _pieces: dict[str, int] = field(factory=dict, init=False)
    _heads: list[dict[str, Any]] = field(factory=list, init=False)
    _steps: list[list[Any] | None] = field(factory=list, init=False)
    _asides: list[int] = field(factory=list, init=False)
    _for_replay: dict[str, Any] = field(factory=dict, init=False)
    # The latest request, as it was when it was sent.
    _last_head: tuple[object, ...] = field(default=(), init=False)
    _last_messages: list[Message] = field(factory=list, init=False)
    _earlier_pieces: Container[str] = field(init=False)

    def __attrs_post_init__(self) -> None:
        self._earlier_pieces, self.stored.pieces = self.stored.pieces, self._pieces

    async def record(self, request: Request, built: Request, *, is_aside: bool) -> None:
        """Add the next step. `built` is the request as it was before middleware saw it."""
        is_opening = not is_aside and len(self._steps) == len(self._asides)
        if not self._steps:
            await self._add_setting()
        step = None
        # Middleware can put anything in a request. If the provider takes it, the turn goes on.
        with self._telling_of_failure(f"The request of step {len(self._steps) + 1}"):
            if is_opening and self.scope.middleware.has("on_request") and _says_otherwise(built, request):
                self._last_messages = []
                self._for_replay["built"] = await self._step(built, built.tools)
                self._last_messages = []
            step = await self._step(request, built.tools)
        if step is None:
            self._last_messages = []
        self._steps.append(step)
        if is_aside:
            self._asides.append(len(self._steps))
        self._save()

    async def finish(self) -> None:
        """Call it once the turn's work is over."""
        if not self._steps or self.setting.handed_to:
            await self._add_setting()
        if (results := self.setting.script_results) and "setting" in self._for_replay:
            with self._telling_of_failure("What the turn's scripts were told"):
                piece = await asyncio.to_thread(lambda: Piece.of(results.masked(self.scope.masker)))
                self._put(piece.key, await asyncio.to_thread(piece.packed))
                index = self._pieces.setdefault(piece.key, len(self._pieces))
                self._for_replay["setting"] = {**self._for_replay["setting"], "script_results": index}
        if results or not self._steps or self.setting.handed_to:
            self._save()

    def _save(self) -> None:
        # Copies, since the store reads them later, perhaps in another thread.
        lists = {"heads": self._heads.copy(), "steps": self._steps.copy(), "asides": self._asides.copy()}
        data = {"pieces": list(self._pieces), **lists, **self._for_replay}
        session, turn = self.scope.session, self.scope.turn
        self.journal.put_record(StoredRecord(session=session, kind=RecordKind.REQUEST, key=turn, turn=turn, data=data))

    @contextmanager
    def _telling_of_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = f"{what} was not recorded: {describe(error)}"
            self.journal.emit(Notice, kind="request_log", message=message, audience="dashboard")

    async def _add_setting(self) -> None:
        setting, masker = self.setting, self.scope.masker
        with self._telling_of_failure("The turn's setting"):
            facts = msgspec.json.decode(masked_json(setting.plain_facts(), masker))
            if len(state := masked_json(setting.part_of_state(LARGE_STATE), masker)) < _LEAST_PIECE_BYTES:
                facts["state"] |= msgspec.json.decode(state)
            else:
                facts["large_state"] = await self._keep(Piece.of(state))
            if setting.output_schema:
                facts["output_schema"] = await self._keep(Piece.of(masked_json(setting.output_schema, masker)))
            tools = setting.personality.toolset, *(tuple(policy.tools.values()) for policy in setting.policies)
            if (key := self.tool_facts.get(tools)) is None and setting.policy.tools:
                piece = Piece.of(masked_json(setting.tool_facts(), masker))
                await self._share(key := piece.key, piece.packed())
                self.tool_facts[tools] = key
            self._for_replay["setting"] = facts | {"tools": key}

    async def _share(self, key: str, blob: bytes) -> None:
        await self.store.put_record(
            StoredRecord(session=SHARED_TOOLS, kind=RecordKind.REQUEST_TOOLS, key=key, blob=blob)
        )

    async def _step(self, request: Request, own_tools: Sequence[ToolSpec]) -> list[Any]:
        shapes = type(request.messages), type(request.tools)
        head = request.model, request.settings, request.instructions, request.context, list(request.tools), shapes
        if head != self._last_head:
            self._heads.append(await self._head(request, own_tools))
            self._last_head = head

        messages = list(request.messages)
        kept = _count_same(self._last_messages, messages)
        added: list[Any] = []
        for entry in grouped(self.stored.entries(messages[kept:], self.scope.masker)):
            if isinstance(entry, Piece):
                added.append(await self._keep(entry))
            elif added and isinstance(added[-1], list) and added[-1][1] == entry:
                added[-1][1] += 1
            else:
                added.append([entry, entry + 1])
        self._last_messages = messages
        return [len(self._heads) - 1, kept, *added]

    async def _head(self, request: Request, own_tools: Sequence[ToolSpec]) -> dict[str, Any]:
        head: dict[str, Any] = {"model": self.scope.masker.mask_event(request.model)}
        if settings := settings_to_dict(request.settings):
            # Through JSON now, since a value that is none would fail the commit, and with it the turn.
            head["settings"] = from_json(masked_json(settings, self.scope.masker))
        for name, text in (("instructions", request.instructions), ("context", request.context)):
            if text:
                sections = in_sections(self.scope.masker.mask_event(text))
                head[name] = [await self._keep(Piece.of(encode_json(section))) for section in sections]
        if request.tools:
            head["tools"] = await self._keep_tools(request.tools, own_tools)
        # A list never equals a tuple, and what is read back must equal what was sent.
        if tuples := [name for name in ("messages", "tools") if isinstance(getattr(request, name), tuple)]:
            head["tuples"] = tuples
        return head

    async def _keep(self, piece: Piece) -> int:
        """Store the piece unless the session has it, and give its index in this turn's record."""
        if not self._is_known(piece.key) and not (len(piece.content) > _HUGE and await self._is_stored(piece.key)):
            self._put(piece.key, piece.packed())
        return self._pieces.setdefault(piece.key, len(self._pieces))

    async def _keep_tools(self, tools: Sequence[ToolSpec], own_tools: Sequence[ToolSpec]) -> int | str:
        """Gives the index of the session's piece, or the key of the shared one."""
        # What middleware wrote into a tool may be somebody's words, so only the session may keep it.
        are_own = tools is own_tools or all(tool in own_tools for tool in tools)
        toolset = self._remembered_toolset(list(tools)) if are_own else self._toolset(list(tools))
        if not are_own or len(toolset.blob) < _SHARED_TOOLS_BYTES:
            if not self._is_known(toolset.key):
                self._put(toolset.key, toolset.blob)
            return self._pieces.setdefault(toolset.key, len(self._pieces))
        if not toolset.is_shared:
            await self._share(toolset.key, toolset.blob)
            toolset.is_shared = True
        return toolset.key

    def _remembered_toolset(self, tools: list[ToolSpec]) -> _Toolset:
        names = tuple(tool.name for tool in tools)
        toolset = self.toolsets.get(names)
        if toolset is None or toolset.tools != tools:
            toolset = self.toolsets[names] = self._toolset(tools)
        return toolset

    def _toolset(self, tools: list[ToolSpec]) -> _Toolset:
        piece = Piece.of(masked_json([tool_to_dict(tool) for tool in tools], self.scope.masker))
        return _Toolset(tools, piece.key, piece.packed())

    def _is_known(self, key: str) -> bool:
        return key in self._pieces or key in self._earlier_pieces

    async def _is_stored(self, key: str) -> bool:
        """Asks for the first key from this one on, since a listing leaves out the bytes."""
        kind, session = RecordKind.REQUEST_PIECE, self.scope.session
        just_before = StoredRecord(session=session, kind=kind, key=key[:-1])
        found = await self.store.records(kind, session=session, after=just_before, limit=1)
        return any(record.key == key for record in found)

    def _put(self, key: str, blob: bytes) -> None:
        piece = StoredRecord(session=self.scope.session, kind=RecordKind.REQUEST_PIECE, key=key, blob=blob)
        self.journal.put_record(piece)


def _says_otherwise(built: Request, sent: Request) -> bool:
    is_same_text = (built.instructions, built.context) == (sent.instructions, sent.context)
    return not (is_same_text and list(built.messages) == list(sent.messages))


def _count_same(before: list[Message], now: list[Message]) -> int:
    """How many messages the two lists start with in common."""
    if now[: len(before)] == before:  # nearly always, and they are the same objects, so this is quick
        return len(before)
    return next((index for index, (old, new) in enumerate(zip(before, now, strict=False)) if old != new), len(now))
