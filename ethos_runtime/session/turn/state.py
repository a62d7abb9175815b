"""The life of one turn: wait for the session, hold it, do the work, and record exactly one end.

A turn is two tasks. The first runs the function of its kind, and it is the only one that a cancel reaches. The second
waits for the first to end in any way, records the end and gives the session back, so that nothing can cut that short.

    Phase       Entered by     The turn is                                       It goes on to
    QUEUED      start          behind the session's other turns in this process  LEASING, or ENDING
    LEASING     take_lease     waiting for the lease, and looking up its key     PREPARING, or ENDING
    PREPARING   open_log       passing `on_message`, finding its model           WORKING
    WORKING     start_work     past `turn_start`, doing what its kind does       ENDING
    ENDING                     recording `turn_end`, giving the session back     ENDED

A turn that ends before PREPARING, because it was cancelled, not admitted or a repeat, stores nothing. From PREPARING
on the log gets a start and an end, so a turn that fails there passes through WORKING at once.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from enum import Enum, auto
from typing import TypedDict, Unpack

from attrs import evolve
from msgspec import Struct

from ...agent.client import ModelClient
from ...agent.requests.setting import Setting
from ...agent.spending import Spending
from ...concurrency import resolved
from ...errors import ConfigError, Halt, describe
from ...eventlog.journal import Journal
from ...events import TurnStart
from ...masking import Masker, secrets_in
from ...providers.messages import Origin
from ...providers.models import Model
from ...text import map_strings
from ...tools.files.attachments import AttachmentCopy
from ...tools.middleware import TurnContext
from ...tools.scope import ChildTask, Scope
from ...tools.turn_result import TurnResult
from ..attachments import StoredFiles
from ..binding import SessionBinding
from ..kept_changes import settle_changes
from ..options import TurnOptions
from ..ownership import completed, remember_owner, with_personality
from .end import Cancelled, Repeated, ended_by, record_end
from .hold import SessionHold
from .inbox import Inbox
from .queue import enclosing_turns
from .services import Services
from .trace import traceparent_for

Kind = Callable[["RunningTurn"], Awaitable[None]]
RunChild = Callable[["RunningTurn", Scope, ChildTask], Awaitable[TurnResult]]


class Phase(Enum):
    """Where a turn is in its life. The table at the top of this file says what each means."""

    QUEUED = auto()
    LEASING = auto()
    PREPARING = auto()
    WORKING = auto()
    ENDING = auto()
    ENDED = auto()


_NEXT = {
    Phase.QUEUED: (Phase.LEASING, Phase.ENDING),
    Phase.LEASING: (Phase.PREPARING, Phase.ENDING),
    Phase.PREPARING: (Phase.WORKING,),
    Phase.WORKING: (Phase.ENDING,),
    Phase.ENDING: (Phase.ENDED,),
}


class Opening(TypedDict, total=False):
    """What `turn_start` says of how the turn began."""

    text: str
    origin: Origin
    sender_name: str | None
    resumes: str
    continues: str
    traceparent: str | None


class Parent(Struct, frozen=True, kw_only=True):
    """The call that a child turn works for. `adopt` binds the child's scope to its parent's."""

    turn: RunningTurn
    scope: Scope
    call_id: str
    adopt: Callable[[Scope], Scope]


class RunningTurn:
    """The runtime's side of a turn. `start` puts it in its session's queue, and `task` is done once it has ended."""

    task: asyncio.Task[None]
    hold: SessionHold

    def __init__(
        self,
        services: Services,
        binding: SessionBinding,
        options: TurnOptions,
        run_child: RunChild,
        parent: Parent | None = None,
    ) -> None:
        self.id = f"turn_{secrets.token_hex(8)}"
        self.services, self.binding, self.options = services, binding, options
        self.run_child, self.parent = run_child, parent
        self.phase = Phase.QUEUED
        self.model: Model | None = None
        self.client: ModelClient | None = None
        # While it works. A hand-off replaces it.
        self.scope: Scope | None = None
        self.setting: Setting | None = None
        self.result: TurnResult | None = None
        # Of the message that came with its key.
        self.fingerprint: str | None = None
        # What ended the turn, unless it completed.
        self.error: BaseException | None = None
        # The whole results of the held calls that it has released, by call id. Their events have only previews.
        self.released: dict[str, str] = {}
        self._opening = Opening(text="", traceparent=traceparent_for(options.get("traceparent")))
        self._has_deps = parent is not None
        self._text = ""
        self._output: object = None
        self.masker = _masker_for(options, services)
        self.journal = Journal(
            services.store, self.masker, session=binding.session, turn=self.id, tenant=binding.tenant
        )
        context = TurnContext(
            session=binding.session,
            turn=self.id,
            sender=options.get("sender"),
            tenant=binding.tenant,
            deps=options.get("deps"),
        )
        self.inbox = Inbox(self.journal, self.masker, services.middleware, context)
        # A child works for its parent's session, and reads the same files.
        self.attachments: AttachmentCopy = (
            parent.turn.attachments
            if parent
            else AttachmentCopy(StoredFiles(services.store, binding.session, self.journal))
        )
        self.spending: Spending = Spending(self.journal, parent.turn.spending if parent else None)

    @property
    def context(self) -> TurnContext:
        return self.inbox.context

    def start(self, kind: Kind, *, steerable: bool = False) -> RunningTurn:
        """Raises SessionBusy if the session can take no more turns."""
        place = self.services.queue.join(self.inbox)
        parent_session = self.parent.turn.binding.session if self.parent else None
        self.hold = SessionHold(self.services, self.binding, place, parent_session)
        # With a key it may turn out that there is nothing to run, and then a steer would never be seen.
        self.inbox.takes_steers = steerable and not self.options.get("key")
        self.inbox.sender_only = _is_sender_only(self.options)
        working = self.inbox.work = asyncio.create_task(self._run(kind))
        self.task = place.task = asyncio.create_task(self._see_out(working))
        return self

    # The steps of a kind, in their order.

    async def take_lease(self) -> None:
        await self.hold.take_lock()
        self._enter(Phase.LEASING)
        await self.hold.take_lease()
        hold, services = self.hold, self.services
        if hold.tenant != self.binding.tenant:
            self.binding = evolve(self.binding, tenant=hold.tenant)
            self.inbox.context, self.journal.tenant = evolve(self.context, tenant=hold.tenant), hold.tenant
        if hold.lease.last_seq and not self.binding.ceiling:  # one with a ceiling has brought its own rights
            state = await with_personality(services.store, self.binding.session, hold.lease.state)
            self.binding = completed(self.binding, state, services.personalities)

    def open_log(self, *, steerable: bool = False) -> None:
        self._enter(Phase.PREPARING)
        self.journal.open(self.hold.lease, self.inbox.store_failed)
        self.inbox.takes_steers = steerable
        self.inbox.listen(self.services.store, self.hold.lease)

    def go_on_with(self, options: TurnOptions, binding: SessionBinding | None = None) -> None:
        """For a resume or a retry, which learns from the store whose turn it is, and takes no steer until then."""
        self.options, self.binding = options, binding or self.binding
        self.inbox.context = evolve(self.context, sender=options.get("sender"))
        self.inbox.sender_only = _is_sender_only(options)

    async def find_deps(self, *, if_any: bool = False) -> None:
        """Ask the runtime's factory, once, if the turn has brought none. Call it once its sender is known.

        `if_any` is for a turn that is no user's and runs no tool. It goes on without `deps` if the factory halts.
        """
        factory, had_deps, self._has_deps = self.services.deps_factory, self._has_deps, True
        if had_deps or factory is None or self.options.get("deps") is not None:
            return
        try:
            async with asyncio.timeout(self.services.config.limits.watcher_timeout_s):
                deps = await resolved(factory(self.context))
        except Halt:
            if if_any:
                return
            raise
        except Exception as error:
            why = "it gave no answer within watcher_timeout_s" if isinstance(error, TimeoutError) else describe(error)
            raise RuntimeError(f"deps_factory failed: {why}") from error
        for secret in secrets_in(deps):
            self.masker.add(secret)
        self.options, self.inbox.context = self.options | {"deps": deps}, evolve(self.context, deps=deps)

    def opens_with(self, **facts: Unpack[Opening]) -> None:
        """Give only what may be logged: `turn_start` has it even if the turn fails before its work."""
        self._opening |= facts

    def start_work(self, personality: str | None, model: Model | None, *, is_users: bool = True) -> None:
        self._enter(Phase.WORKING)
        self.model = model
        self.journal.emit(
            TurnStart,
            sender=self.context.sender,
            personality=personality,
            model=model.id if model else None,
            parent=self.parent.call_id if self.parent else None,
            metadata=map_strings(self.options.get("metadata") or {}, self.masker.mask_event),
            **self._opening,
        )
        # Even a turn that was refused says whose the session is, but not one whose personality cannot be found.
        with suppress(ConfigError):
            remember_owner(self.binding, self.journal, self.services.personalities)
        self.inbox.start_logging(self.context.sender if is_users else None)

    def give(self, text: str, output: object = None) -> None:
        """The text and the output of the turn's result, however it goes on to end."""
        self._text, self._output = text, output

    def _enter(self, phase: Phase) -> None:
        assert phase in _NEXT[self.phase], f"A turn cannot go from {self.phase.name} to {phase.name}."
        self.phase = phase

    async def _run(self, kind: Kind) -> None:
        """The first task."""
        enclosing_turns.set((*enclosing_turns.get(), self.id))
        await kind(self)

    async def _see_out(self, working: asyncio.Task[None]) -> None:
        """The second task."""
        try:
            async with self.hold:
                try:
                    await asyncio.wait([working])
                finally:
                    working.cancel()  # it still runs only if the event loop is shutting down
                await self.inbox.aclose()
                if not self.parent:
                    await self.attachments.aclose()
                if self.phase is Phase.PREPARING:
                    self.start_work(None, None)
                self._enter(Phase.ENDING)
                self.error = (self.inbox.interruption or Cancelled()) if working.cancelled() else working.exception()
                if isinstance(self.error, Repeated):
                    self.journal.feed.publish(self.error.end)
                self.result = self.error.result if isinstance(self.error, Repeated) else await self._end()
                self.hold.all_stored = self.journal.failure is None
            self._enter(Phase.ENDED)
        finally:
            self.services.queue.leave(self.hold.place)
            self.journal.feed.close()

    async def _end(self) -> TurnResult:
        shared = self.inbox.shared
        if self.journal.is_open:
            self._keep_unread_steers()
            if shared and shared.changes and not self.parent:  # a child's changes to files are among its parent's
                was_stopped = isinstance(self.error, Cancelled)
                await settle_changes(self.services.store, self.journal, shared.changes, was_stopped=was_stopped)
        result = TurnResult(
            turn=self.id,
            status="completed",
            text=self._text,
            usage=self.spending.usage,
            output=self._output,
            attachments=shared.attachments if shared else (),
        )
        if self.error:
            result = ended_by(self.error, result, self.masker)
        return await record_end(self.journal, result, self.masker)

    def _keep_unread_steers(self) -> None:
        """Their senders were told that they were taken, so the next turn must see them."""
        for message in self.inbox.take_steers():
            if self.hold.history:
                self.hold.history.add(message)
            else:
                self.journal.add(message)
                self.hold.cached.view = None


def _is_sender_only(options: TurnOptions) -> bool:
    """A steer runs with the turn's `deps` and approver, so by default nobody is lent a sender's."""
    return options.get("steerable_by", "anyone" if options.get("sender") is None else "sender") == "sender"


def _masker_for(options: TurnOptions, services: Services) -> Masker:
    """A provider's key, or a secret in `deps`, is masked in its turn. The runtime's masker would keep it for ever."""
    own = [*getattr(options.get("model"), "secrets", ()), *secrets_in(options.get("deps"))]
    if not (own or services.deps_factory):
        return services.masker
    masker = deepcopy(services.masker)
    for secret in own:
        masker.add(secret)
    return masker
