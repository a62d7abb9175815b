"""A conversation's handle. It holds no state of its own, so making one costs nothing."""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

import attrs

from ..checks import check_loop, check_metadata, check_name, check_session_id, wrong_type
from ..errors import ConfigError, Mistake
from ..events import Event, TurnEnd
from ..providers import Message, Provider
from ..store import Signal
from ..store.rules import wrong_tenant
from ..tools import Approval, Skill, ToolContext
from ..tools.turn_result import TurnResult
from .binding import SessionBinding
from .kinds.ask import ask, compact
from .kinds.call import call
from .kinds.child import run_child
from .options import PlainOptions, TurnOptions, checked, only
from .ownership import SessionProfile, read_binding, read_profile
from .turn.handle import Turn
from .turn.services import Services
from .turn.state import Kind, RunningTurn

if TYPE_CHECKING:
    from .jobs.job import Job
    from .pauses.answers import Answers

T = TypeVar("T")


class Session:
    """A conversation, from `runtime.session(id)`. Its turns run one at a time, whichever process starts them."""

    def __init__(self, services: Services, binding: SessionBinding, loop: asyncio.AbstractEventLoop) -> None:
        self._services, self._binding, self._loop = services, binding, loop

    @property
    def id(self) -> str:
        return self._binding.session

    @overload
    def turn(self, text: str, *, output: type[T], **options: Unpack[PlainOptions]) -> Turn[T]: ...
    @overload
    def turn(self, text: str, **options: Unpack[TurnOptions]) -> Turn: ...
    @overload
    def turn(self, *, retry: Literal[True], **options: Unpack[TurnOptions]) -> Turn: ...
    @overload
    def turn(self, *, resume: Answers, turn: str | None = None, **options: Unpack[TurnOptions]) -> Turn: ...
    def turn(
        self, text: str | None = None, *, retry: bool = False, resume: Answers | None = None, **options: Any
    ) -> Turn:
        """A turn to enter with `async with`. It starts once the session's earlier turns have ended."""
        if resume is not None:
            if text is not None or retry:
                raise ConfigError("A resume sends no message. Answer the pause first, and then ask.")
            return self._turn(_resumption(resume, options.pop("turn", None), options), options)
        if retry:
            if text is not None or any(only(options, retry="from_the_message").values()):
                raise ConfigError("A retry sends the last message as it was. To change it, rewind and ask again.")
            from .kinds.retry import retry as retry_last

            return self._turn(retry_last, options)
        return self._turn(partial(ask, self._checked(text), "person"), options, steerable=True)

    @overload
    async def ask(self, text: str, *, output: type[T], **options: Unpack[PlainOptions]) -> TurnResult[T]: ...
    @overload
    async def ask(self, text: str, **options: Unpack[TurnOptions]) -> TurnResult: ...
    async def ask(self, text: str, **options: Any) -> TurnResult:
        """Run a turn to its end. A failed turn is a result, not an exception."""
        async with self.turn(text, **options) as turn:
            return await turn.wait()

    async def resume(self, answers: Answers, *, turn: str | None = None, **options: Unpack[TurnOptions]) -> TurnResult:
        """Answer a paused turn, from any process. It goes on as its own sender, under the rights that it had.

        Args:
            answers: True, False or an Approval for all of its approvals, or a dict by call id. A call that raised
                Deferred is answered with its result. Calls that are left out stay held.
            turn: The paused turn, which is needed when several are open.
            options: As for `ask`, but `sender` only names who answered.

        Answers that do not fit the pause raise ConfigError. With no pause left to answer, the turn fails.
        """
        return await self._finished(_resumption(answers, turn, options), options)

    def call(self, tool: str, args: object, **options: Unpack[TurnOptions]) -> Turn:
        """A turn that makes one call with no model. The call's result is in `turn.result.output`."""
        return self._call(tool, args, options, is_alone=False)

    async def add(
        self, text: str, *, role: Literal["user", "assistant"] = "user", **options: Unpack[PlainOptions]
    ) -> TurnResult:
        """Store a message and ask for no reply, as for overheard chat, an import or a person's own reply."""
        from .kinds.add import add_assistants_message, add_users_message

        if role not in ("user", "assistant"):
            raise ConfigError(f'A message\'s role is "user" or "assistant", not {role!r}.')
        given = checked(options, "`add`", add="taken")
        if role == "assistant" and given.get("attachments"):
            raise ConfigError("Only a user's message can have attachments.")
        if not (self._checked(text).strip() or given.get("attachments")):
            raise ConfigError("The message is empty. Add some text or a file.")
        return await self._finished(
            partial(add_users_message if role == "user" else add_assistants_message, text), given
        )

    async def take_over(self, *, by: str) -> TurnResult:
        """Let a person answer in the model's place, from the end of any running turn until `hand_back`.

        Meanwhile a turn stores its message and ends as `paused`. The person replies with `add(role="assistant")`.
        """
        from .kinds.take_over import take_over

        if not isinstance(by, str):
            raise wrong_type("by", "the id of the person who takes over", by)
        if not by.strip():
            raise ConfigError("`by` is empty. Give the id of the person who takes over.")
        return await self._finished(take_over, {"sender": by})

    async def hand_back(self) -> TurnResult:
        """End a take-over, if there is one. The model answers the next message, and sees all that was said."""
        from .kinds.take_over import hand_back

        return await self._finished(hand_back, {})

    async def rewind(self, turn_id: str) -> TurnResult:
        """Take that turn and all later ones out of the model's view and of search. The log stays whole."""
        from .kinds.rewind import rewind

        return await self._finished(partial(rewind, _turn_id(turn_id)), {})

    async def annotate(self, turn_id: str, metadata: Mapping[str, Any], *, sender: str | None = None) -> TurnResult:
        """Add these keys to that turn's metadata, or replace them. It is a turn, and `sender` is whose remark it is."""
        from .kinds.annotate import annotate

        kind = partial(annotate, _turn_id(turn_id), check_metadata("metadata", metadata))
        return await self._finished(kind, {"sender": sender})

    async def fork(self, turn_id: str, id: str | None = None) -> Session:
        """A new session, with the history before that turn. This one stays as it is. Its `id` is new by default."""
        from .kinds.fork import fork

        id = secrets.token_hex(6) if id is None else id
        check_session_id(id)
        async with self._turn(partial(fork, _turn_id(turn_id), id), {}) as turn:
            await turn.wait()
        if error := turn._running.error:
            raise error
        return Session(self._services, attrs.evolve(self._binding, session=id), self._loop)

    async def retry(self, **options: Unpack[TurnOptions]) -> TurnResult:
        """Run the last message again, with its sender and its files, in the place of the turn that answered it."""
        async with self.turn(retry=True, **options) as turn:
            return await turn.wait()

    async def compact(self, *, model: str | Provider | None = None) -> TurnResult:
        """Put a summary in the place of all that the model sees. It is a turn, and its text says what was saved."""
        return await self._finished(compact, {"model": model})

    async def changes(self, path: str | os.PathLike[str] | None = None) -> str:
        """A summary and a diff of the latest turn that changed files, or of its changes at or below `path`.

        It is empty if there are none.
        """
        from .kinds.undo import latest_diff

        return await latest_diff(self._services, await self._read_binding(), None if path is None else os.fspath(path))

    async def undo(self) -> TurnResult:
        """Take back what `changes` shows, and tell the model. If that cannot be done whole, the turn fails."""
        from .kinds.undo import undo_changes

        return await self._finished(undo_changes, {})

    async def messages(self) -> list[Message]:
        """The whole stored transcript, which compaction never shortens."""
        check_loop(self._loop)
        store, tenant = self._services.store, self._binding.tenant
        if any(tenant not in (None, info.tenant) for info in await store.sessions(id=self.id)):
            raise wrong_tenant(self.id)
        return await store.messages(self.id)

    async def profile(self) -> SessionProfile:
        """The personality, workspace and owner that a turn would have now. Raises ConfigError if one is not here."""
        check_loop(self._loop)
        return await read_profile(self._services.store, self._services.personalities, self._binding)

    async def skills(self) -> list[Skill]:
        """The skills that a turn which started now would have, by name."""
        services, binding = self._services, await self._read_binding()
        policy = await services.policies.derive(services.personalities.get(binding.personality), binding.workspace)
        return list(await policy.skills.skills(policy, binding.tenant)) if policy.skills else []

    async def schedule(
        self,
        text: str | None = None,
        *,
        id: str | None = None,
        script: str | None = None,
        at: datetime | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        wake: bool = False,
        sender: str | None = None,
        ctx: ToolContext[Any] | None = None,
    ) -> Job:
        """Store a job, which a scheduler fires under the rights that a turn of `sender` has now.

        Args:
            text: A message for the model.
            id: A name for it within the session. A job that has that id is kept if it is the same, or else replaced.
            script: Python source, to run with no model.
            at: The job's one time. A naive one needs `timezone`.
            cron: Five fields, for a job that repeats.
            timezone: An IANA name. It defaults to that of the settings, or else the host's.
            wake: Start a model's turn whenever the script prints or fails.
            ctx: In a tool, its context. The job then has that turn's sender and rights.
        """
        from .jobs.api import Order, add_job

        order = Order(
            id=id, text=text, script=script, at=at, cron=cron, timezone=timezone, wake=wake, sender=sender, ctx=ctx
        )
        return await add_job(self._services, await self._read_binding(), order)

    # These three act at once, in whichever process runs the turn. Await one to learn whether a turn took it.

    def cancel(self) -> asyncio.Future[bool]:
        """Cancel the running turn. Those that wait behind it still run."""
        return self._signal("cancel")

    def steer(self, text: str, *, sender: str | None = None, sender_name: str | None = None) -> asyncio.Future[bool]:
        """Add a message to the running turn, which the model sees at its next step."""
        if not self._checked(text).strip():
            raise ConfigError("The message is empty. Steer with some text.")
        check_name("sender", sender)
        check_name("sender_name", sender_name)
        mask = self._services.masker.mask
        return self._signal("steer", text=mask(text), sender=sender, sender_name=sender_name and mask(sender_name))

    def answer(self, call_id: str, answer: bool | Approval | str) -> asyncio.Future[bool]:
        """Answer an `approval_request` or a `question`."""
        if not isinstance(call_id, str):
            raise wrong_type("call_id", "the `call_id` of the request, which is a string", call_id)
        if not isinstance(answer, bool | Approval | str):
            raise wrong_type("answer", "True, False, an Approval or the text that answers a question", answer)
        if isinstance(answer, Approval):
            return self._signal("answer", call_id=call_id, answer=attrs.asdict(answer))
        return self._signal("answer", call_id=call_id, answer=answer if type(answer) is bool else self._checked(answer))

    async def _read_binding(self) -> SessionBinding:
        check_loop(self._loop)
        return await read_binding(self._services.store, self._services.personalities, self._binding)

    def _call(self, tool: str, args: object, options: TurnOptions, *, is_alone: bool) -> Turn:
        if not isinstance(tool, str):
            raise wrong_type("tool", "the name of a tool", tool)
        return self._turn(partial(call, tool, args, is_alone=is_alone), options)

    async def _finished(self, kind: Kind, options: Mapping[str, Any]) -> TurnResult:
        async with self._turn(kind, options) as turn:
            result = await turn.wait()
        if isinstance(error := turn._running.error, Mistake):
            raise error
        return result

    def _turn(self, kind: Kind, given: Mapping[str, Any], *, steerable: bool = False) -> Turn:
        options = checked(given)

        def start() -> RunningTurn:
            check_loop(self._loop)
            return RunningTurn(self._services, self._binding, options, run_child).start(kind, steerable=steerable)

        return Turn(start)

    def _signal(self, kind: str, **payload: Any) -> asyncio.Future[bool]:
        from .turn.signals import send

        check_loop(self._loop)
        return send(
            self._services, self._binding, Signal(kind=kind, payload=payload | {"tenant": self._binding.tenant})
        )

    def _checked(self, text: object) -> str:
        if not isinstance(text, str):
            raise TypeError(f"A message must be a string, not {type(text).__name__}.")
        if len(text) > (most := self._services.config.sessions.max_message_chars):
            raise ConfigError(
                f"The message has {len(text):,} characters, and the limit is {most:,}. "
                "Put the text in a file in the workspace, or raise max_message_chars under [sessions]."
            )
        return text


def _turn_id(given: object) -> str:
    if not isinstance(given, str):
        raise wrong_type("turn_id", "the `turn` of a result, which is a string", given)
    check_name("turn id", given)
    return given


def without_tools(session: Session) -> Session:
    """For the server: a handle whose turns have no tools, which the session does not remember."""
    return Session(session._services, attrs.evolve(session._binding, offers_tools=False), session._loop)


async def latest_end(session: Session) -> TurnEnd | None:
    """For the server: how the last turn ended. It waits for one that runs, and ends one whose process has died."""
    found: list[Event] = []

    async def read(turn: RunningTurn) -> None:
        await turn.take_lease()
        found.extend(await turn.services.store.events(session=session.id, after_seq=turn.hold.lease.last_seq - 1))

    await session._finished(read, {})
    return next((event for event in found if isinstance(event, TurnEnd)), None)


def _resumption(answers: Answers, paused_turn: str | None, options: Mapping[str, Any]) -> Kind:
    from .pauses.answers import check_answers

    check_answers(answers)
    check_name("turn", paused_turn)
    for name, value in only(options, pause="refused").items():
        if value:
            raise ConfigError(f"A resume takes no {name}. Send them in a message of their own.")
    from .kinds.resume import resume

    return partial(resume, dict(answers) if isinstance(answers, Mapping) else answers, paused_turn)
