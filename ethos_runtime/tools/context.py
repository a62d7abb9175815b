"""What a tool is given besides its arguments."""

from __future__ import annotations

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from ..events import (
    Answer,
    AttachmentEvent,
    Audience,
    Event,
    Notice,
    Question,
    ToolProgress,
    UnknownEvent,
    audiences_within,
)
from ..events.codec import is_plugin_type
from ..text import clip, map_strings, to_json, valid_unicode
from .approval import filtered_answer, first_answer
from .json_values import nearest_json
from .notes import NoteOwner, OwnNote
from .result import Attachment, ToolError
from .scope import ChildTask, Fields, Prompts
from .stopwatch import Stopwatch

if TYPE_CHECKING:
    from ..personality.model import Personality
    from ..store import NoteKey, SearchHit, Store
    from .dispatch.file_calls import FileUse
    from .dispatch.guards import Admission
    from .files.confinement import Workspace
    from .policy import Policy
    from .scope import Scope
    from .turn_result import TurnResult

Deps = TypeVar("Deps")
T = TypeVar("T")
_ANSWER_CHARS = 16_000
_EVENT_DATA_CHARS = 16_000
_STATE_CHARS = 500_000
_WARNINGS_REMEMBERED = 20


class ToolContext(Generic[Deps]):
    """One call's view of its turn. An argument with this annotation stays out of the tool's schema."""

    def __init__(
        self,
        scope: Scope,
        *,
        tool: str = "",
        call_id: str = "",
        parent_id: str | None = None,
        stopwatch: Stopwatch | None = None,
        confirm: Callable[[str], Coroutine[Any, Any, None]] | None = None,
        admission: Admission | None = None,
    ) -> None:
        self.tool, self.call_id, self.parent_id = tool, call_id, parent_id
        self.session, self.turn = scope.session, scope.turn
        self.sender, self.tenant = scope.sender, scope.tenant
        self.deps: Deps = scope.deps
        self.policy: Policy = scope.policy
        self.cancelled = False
        self._scope, self._confirm, self._admission = scope, confirm, admission
        self._stopwatch = stopwatch or Stopwatch()
        self._loop = asyncio.get_running_loop()

    @property
    def files(self) -> Workspace:
        """The workspace with its rules: `files.resolve(path)` confines a path as the file tools do."""
        return self.policy.files

    @property
    def workspace(self) -> Path:
        return self.files.root

    async def refused_reads(self, paths: Sequence[str]) -> dict[str, str]:
        """For a tool or a contributor that reads files which no argument names, by their absolute paths.

        It gives those that a deny rule or a watcher would not let `read_file` read unasked, each with the reason.
        """
        guards = self._scope.guards
        return (
            await guards.refused_reads(self._scope, self._admission, paths)
            if guards.may_refuse_reads(self._scope)
            else {}
        )

    def environment(self) -> dict[str, str]:
        """The environment for a command on the host: the host's own, without the runtime's secrets."""
        return self._scope.masker.environment()

    def mask(self, text: str) -> str:
        """Results are masked anyway. Call this before cutting text yourself, or a cut could leave half a key."""
        return self._scope.masker.mask(text)

    def check_cancelled(self) -> None:
        """For tools in a thread, which nothing can stop from outside: call this before changing anything."""
        if self.cancelled:
            raise ToolError("aborted", "The call was cancelled before it changed anything.")

    def progress(self, message: str, *, audience: Audience | None = None) -> None:
        """Report progress. By default the user sees it, unless a script made the call."""
        audience = audience or ("internal" if self.parent_id else "user")
        message = self.mask(message)[:2000]
        self._emit(ToolProgress, call_id=self.call_id, tool=self.tool, message=message, audience=audience)

    def emit(self, type: str, data: object = None, *, audience: Audience = "dashboard") -> None:
        """Store an event of your own, with a dotted type such as "shop.order". Its `data` is masked JSON.

        Data of over 16,000 characters is replaced by `{"truncated": ...}`, which holds the start of its JSON.
        """
        if not is_plugin_type(type):
            raise ValueError(f'{type!r} cannot be an event\'s type. Give a short dotted name, such as "shop.order".')
        audiences_within(audience)
        data = map_strings(nearest_json(data), self._scope.masker.mask_event)
        if len(text := to_json(data)) > _EVENT_DATA_CHARS:
            data = {"truncated": clip(text, _EVENT_DATA_CHARS // 2)}
        self._emit(UnknownEvent, type=type, audience=audience, fields={"call_id": self.call_id, "data": data})

    def warn(self, message: str, *, audience: Audience = "user") -> None:
        """Say that something fell short, in a `notice` event that each session gets only once. Call it on the loop."""
        recorder, message = self._scope.recorder, clip(self._scope.masker.mask_event(message), 2000)
        digest = hashlib.sha256(message.encode(errors="replace")).hexdigest()[:12]
        if digest not in (warned := recorder.state.get("warned", [])):
            recorder.remember(warned=[*warned, digest][-_WARNINGS_REMEMBERED:])
            recorder.emit(Notice, kind="context", message=message, audience=audience)

    @property
    def session_state(self) -> Mapping[str, Any]:
        """What `remember` has kept in this session, by key. Change a copy of a value, never the value."""
        return self._scope.recorder.state.get("plugins", {})

    def remember(self, key: str, value: object) -> None:
        """Keep a small value with the session, as masked JSON. None removes it. Call it on the loop.

        It outlasts restarts and compaction, and is erased with the session or with any sender who wrote in it.
        A rewind puts back what the rewound turns replaced.
        """
        state = {name: kept for name, kept in self.session_state.items() if name != key}
        if value is not None:
            state[key] = map_strings(nearest_json(value), lambda text: valid_unicode(self.mask(text)))
            if len(to_json(state[key])) > _STATE_CHARS:
                raise ToolError("too_large", f"A session keeps at most {_STATE_CHARS:,} characters under {key!r}.")
        self._scope.recorder.keep_for_rewind(key)
        self._scope.recorder.remember(plugins=state)

    @property
    def is_compacted(self) -> bool:
        """Whether a summary or a cut has taken earlier results out of what the model sees."""
        compacted = self._scope.recorder.state.get("compacted", {})
        return bool(compacted.get("start") or compacted.get("trims"))

    def attach(
        self, data: Attachment | bytes, media_type: str = "application/octet-stream", name: str | None = None
    ) -> None:
        """Send a file to the user. It arrives in the turn's result and stays out of the conversation."""
        file = data if isinstance(data, Attachment) else Attachment(data, media_type, name)
        self._scope.shared.attachments.append(file)
        self._emit(
            AttachmentEvent, call_id=self.call_id, name=file.name, media_type=file.media_type, size=len(file.data)
        )

    async def clarify(self, question: str, options: Sequence[str] = (), *, timeout: float = 300) -> str | None:
        """Ask the user. None if no answer comes, and at once if there is nobody to ask or a script made the call."""
        scope = self._scope
        if (ask := scope.clarify) is None or self.parent_id:
            return None
        question, choices = self.mask(question), [self.mask(option) for option in options]
        with self._stopwatch.paused():
            async with scope.shared.asking:  # one prompt at a time, approvals included
                shown = [scope.masker.mask_event(one) for one in choices]
                self._emit(Question, call_id=self.call_id, question=question, options=shown)
                text, cause = None, "cancelled"
                try:
                    answer = await first_answer(scope, self.call_id, lambda: ask(question, choices), timeout)
                    answer = await filtered_answer(scope, answer) if isinstance(answer, str) else None
                    text, cause = (None, "error") if answer is None else (self.mask(answer)[:_ANSWER_CHARS], "answered")
                except Exception as error:
                    cause = "timeout" if isinstance(error, TimeoutError) else "error"
                finally:
                    scope.recorder.emit(Answer, call_id=self.call_id, text=text, cause=cause)
        return text

    @property
    def own_note(self) -> OwnNote:
        """The note that this turn keeps: its sender's in private, its project's in a terminal, or its session's."""
        return self._scope.shared.notes.own_note(self.sender, self._scope.shared.senders)

    @property
    def has_sender_note(self) -> bool:
        return self.own_note == "sender"

    async def read_note(self, owner: NoteOwner) -> str:
        """One of this personality's notes in this tenant: `own_note`, the session's, or the one that all share."""
        return await self._store.read_note(self._note_key(owner))

    async def write_note(self, owner: NoteOwner, text: str, *, append: bool = False) -> None:
        key, origin = self._note_key(owner), self._scope.shared.notes
        await self._store.write_note(key, self.mask(text), append=append, session=origin.session, turn=origin.turn)

    async def search(self, query: str, *, whole_tenant: bool = False, limit: int = 10) -> list[SearchHit]:
        """Stored messages that hold every word of the query, in this session or in all those of its tenant."""
        session = None if whole_tenant else self.session
        return await self._store.search(query, tenant=self.tenant, session=session, limit=limit)

    async def events(self, *, after_seq: int = 0, types: Collection[str] | None = None) -> AsyncIterator[Event]:
        """This session's stored events, for every audience, oldest first."""
        await self._scope.recorder.commit()
        while page := await self._store.events(session=self.session, after_seq=after_seq, types=types):
            for event in page:
                yield event
            after_seq = page[-1].seq or 0

    async def delegate(
        self,
        prompt: str,
        *,
        personality: Personality | str | None = None,
        extra_tools: Collection[str] = (),
        max_depth: int = 2,
    ) -> tuple[str, TurnResult]:
        """Run a child turn in a new session, and give that session's id and the result.

        `personality` is an id, never a path; by default it is this turn's. The child gets those of its tools that
        this turn has too or that match a pattern in `extra_tools`, under the stricter of the two policies.
        """
        scope = self._scope
        if scope.run_child is None or self.parent_id:
            raise ToolError("not_available", "Only a direct call in a Runtime's turn can delegate.")
        if scope.depth >= max_depth:
            raise ToolError("depth_limit", f"Delegation may go {max_depth} deep. Do this task yourself.")
        session = f"{self.session}/{secrets.token_hex(4)}"
        task = ChildTask(
            call_id=self.call_id,
            stopwatch=self._stopwatch,
            session=session,
            prompt=prompt,
            personality=personality,
            extra_tools=extra_tools,
        )
        return session, await scope.run_child(scope, task)

    async def ask_model(
        self,
        prompts: Sequence[str],
        *,
        schema: dict[str, Any] | None = None,
        instructions: str = "",
        model: str | None = None,
    ) -> list[Any]:
        """One answer for each prompt, from a model with no tools and no history. It counts as the turn's usage.

        An answer is text, or JSON that fits `schema`. A prompt that failed has a ToolError in its place.
        """
        if self._scope.ask_model is None:
            raise ToolError("not_available", "Only a call in a Runtime's turn can ask a model.")
        asked = Prompts(texts=prompts, schema=schema, instructions=instructions, model=model)
        return await self._scope.ask_model(self._scope, asked)

    @property
    def _store(self) -> Store:
        if self._scope.store is None:
            raise ToolError("not_available", "This needs a session store. Call the tool through a Runtime.")
        return self._scope.store

    def _note_key(self, owner: NoteOwner) -> NoteKey:
        from ..store import NoteKey

        if owner not in ("shared", "session", self.own_note):
            raise ToolError("not_available", f"This turn has no {owner} note. It has the {self.own_note}'s.")
        return NoteKey(
            personality=self.policy.personality,
            tenant=self.tenant,
            sender=self.sender if owner == "sender" else None,
            place=self._scope.shared.notes.place(owner),
        )

    def _emit(self, kind: Callable[Fields, Event], /, *args: Fields.args, **fields: Fields.kwargs) -> None:
        def emit() -> None:
            if not self.cancelled:
                self._scope.recorder.emit(kind, *args, **fields)

        call_on_loop(self, emit)


def call_on_loop(context: ToolContext[Any], function: Callable[[], None]) -> None:
    """Call it now or, from a tool's thread, as soon as the loop can."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        with suppress(RuntimeError):  # the loop has closed
            context._loop.call_soon_threadsafe(function)
    else:
        function()


def wait_on_loop(context: ToolContext[Any], work: Coroutine[Any, Any, T]) -> T:
    """From a tool's thread: have the loop run this, and wait for its end. It ends early if the call is cancelled."""
    running = asyncio.run_coroutine_threadsafe(work, context._loop)
    while not futures.wait([running], timeout=0.05).done:
        if context.cancelled:
            running.cancel()
            context.check_cancelled()
    return running.result()


def refused_reads(context: ToolContext[Any], paths: Sequence[str]) -> Collection[str]:
    """As the context's method, from a tool's thread."""
    scope = context._scope
    return wait_on_loop(context, context.refused_reads(paths)) if scope.guards.may_refuse_reads(scope) else ()


def check_changes(context: ToolContext[Any], changes: Callable[[bool], Sequence[FileUse]]) -> None:
    """From a file tool's thread: put its changes to the guards. Raises ToolError or MustWait.

    `changes` is told whether any watcher will look at their content.
    """
    if admission := context._admission:
        guards = context._scope.guards
        wait_on_loop(context, guards.check_changes(admission, changes(guards.watchers.see_files)))


def confirm(context: ToolContext[Any], reason: str) -> None:
    """From a tool's thread: return if the call is approved for a reason that showed only as it ran.

    The tool must have changed nothing yet, since a pause runs it again. Raises ToolError or MustWait.
    """
    if context._confirm:
        wait_on_loop(context, context._confirm(reason))


async def confirm_on_loop(context: ToolContext[Any], reason: str) -> None:
    """As `confirm`, for an async tool."""
    if context._confirm:
        await context._confirm(reason)


def held_reason_of(context: ToolContext[Any]) -> str | None:
    """What its approver was told, if a resume runs the call. `confirm` then asks nobody."""
    return context._admission.call.held_reason if context._admission else None


def scope_of(context: ToolContext[Any]) -> Scope:
    """For run_code, whose script makes calls within the same turn. It is not part of the public API."""
    return context._scope


def stopwatch_of(context: ToolContext[Any]) -> Stopwatch:
    """For run_code too, which waits whenever one of its script's calls waits for a person."""
    return context._stopwatch


class ContextContributor(Protocol):
    """Adds text to each turn's prompt, after the part that providers cache.

    It may also, or instead, have `stable_context(ctx)`, whose text follows the personality's instructions in the
    cached part. That text should seldom change. With `applies_under(policy)`, it is asked only when that is true.
    """

    async def context(self, ctx: ToolContext[Any]) -> str | None: ...
