"""The life of one turn: wait for the session, hold it, do the work, and record exactly one end.

A turn is two tasks. The first waits, prepares and works, and it is the only one that a cancel reaches. The second
waits for the first to end in any way, records the end and gives the session back, so that nothing can cut that short.

    Phase       The turn is                                       It goes on to
    QUEUED      behind the session's other turns in this process  LEASING, or ENDING
    LEASING     waiting for the lease, and looking up its key     PREPARING, or ENDING
    PREPARING   passing `on_message`, finding its model           WORKING
    WORKING     past `turn_start`, doing its Work                 ENDING
    ENDING      recording `turn_end`, giving the session back     ENDED

A turn that ends before PREPARING, because it was cancelled, not admitted or a repeat, stores nothing. From PREPARING
on the log gets a start and an end, so a turn that fails there passes through WORKING at once.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Sequence
from copy import deepcopy
from enum import Enum, auto
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from ...agent.spending import Spending
from ...eventlog.journal import Journal
from ...events import Notice, Status, TurnStart
from ...masking import Masker
from ...personality.model import Personality
from ...store import StoreError
from ...tools.attached import AttachmentCopy
from ...tools.holding import Pending, Plan
from ...tools.middleware import TurnContext
from ...tools.scope import Budget, ChildTask, Scope, Shared
from ...tools.turn_result import TurnResult
from ...workspace.arguments import counted
from ..attachments import StoredFiles
from ..binding import SessionBinding
from ..kept_changes import change_log, recover_workspace, settle_changes
from ..pauses.pause import Paused, pausing
from .end import explain, recall, record_end
from .handle import TurnOptions
from .hold import SessionHold
from .inbox import CANCELLED, Inbox, Interruption
from .queue import enclosing_turns
from .services import Services

if TYPE_CHECKING:
    from ..kinds.ask import Work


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


@frozen(kw_only=True)
class Parent:
    """The call that a child turn works for. `adopt` binds the child's scope to its parent's."""

    turn: RunningTurn
    call_id: str
    adopt: Callable[[Scope], Scope]
    # Takes the calls that the child holds.
    plan: Plan


class RunningTurn:
    """The runtime's side of a turn. `start` puts it in its session's queue, and `task` is done once it has ended."""

    task: asyncio.Task[None]
    hold: SessionHold

    def __init__(
        self, services: Services, binding: SessionBinding, options: TurnOptions, parent: Parent | None = None
    ) -> None:
        self.id = f"turn_{secrets.token_hex(8)}"
        self.services, self.binding, self.options, self.parent = services, binding, options, parent
        self.phase = Phase.QUEUED
        self.result: TurnResult | None = None
        self.context = TurnContext(
            session=binding.session,
            turn=self.id,
            sender=options.get("sender"),
            tenant=binding.tenant,
            deps=options.get("deps"),
        )
        self.masker = _masker_for(options.get("model"), services.masker)
        self.journal = Journal(
            services.store, self.masker, session=binding.session, turn=self.id, tenant=binding.tenant
        )
        self.inbox = Inbox(self.journal, self.masker, services.middleware, self.context)
        # A child works for its parent's session, and reads the same files.
        self.attachments: AttachmentCopy = (
            parent.turn.attachments
            if parent
            else AttachmentCopy(StoredFiles(services.store, binding.session, self.journal))
        )
        self.spending: Spending = Spending(self.journal, parent.turn.spending if parent else None)

    def start(self, work: Work) -> RunningTurn:
        """Raises SessionBusy if the session can take no more turns."""
        lock = self.services.queue.join(self.binding.session, self)
        parent_session = self.parent.turn.binding.session if self.parent else None
        self.hold = SessionHold(self.services, self.binding, lock, parent_session)
        # With a key it may turn out that there is nothing to run, and then a steer would never be seen.
        self.inbox.takes_steers = work.steerable and not self.options.get("key")
        self.inbox.sender_only = self.options.get("steerable_by") == "sender"
        working = self.inbox.work = asyncio.create_task(self._run(work))
        self.task = asyncio.create_task(self._see_out(working, work))
        return self

    @property
    def waits_for_lease(self) -> bool:
        return self.phase is Phase.LEASING and not self.hold.leased.done()

    def cancel(self, reason: str = CANCELLED) -> bool:
        return self.inbox.interrupt("cancelled", reason)

    def _enter(self, phase: Phase) -> None:
        assert phase in _NEXT[self.phase], f"A turn cannot go from {self.phase.name} to {phase.name}."
        self.phase = phase

    async def _run(self, work: Work) -> TurnResult | None:
        """The first task. It gives the earlier result when the message's key has been seen before."""
        enclosing_turns.set((*enclosing_turns.get(), self.id))
        await work.before_waiting(self)
        await self.hold.take_lock()

        self._enter(Phase.LEASING)
        lease = await self.hold.take_lease()
        if (key := self.options.get("key")) and (earlier := await self._recall(key, work)):
            return earlier
        await work.admit()

        self._enter(Phase.PREPARING)
        self.journal.open(lease, self.inbox.store_failed)
        self.inbox.takes_steers = work.steerable
        self.inbox.listen(self.services.store, lease)
        await work.prepare(self)
        personality = self.services.personalities.get(self.binding.personality)
        model = work.choose_model(self, personality)

        self._start_working(work, personality.id, model)
        scope = await self._open_scope(personality, has_model=model is not None) if work.needs_scope else None
        if key:  # only now, so that a message which was refused can be sent again
            self.journal.remember_key(key)
        if scope is None:
            await work.write(self)
        else:
            async with pausing(self, scope):
                await work.run(self, personality, scope)
        return None

    async def _recall(self, key: str, work: Work) -> TurnResult | None:
        if (earlier := await recall(self.services.store, self.binding.session, key)) is None:
            return None
        end, result = earlier
        self.journal.feed.publish(end)
        return evolve(result, output=work.recall_output(end.text) if end.status == "completed" else None)

    def _start_working(self, work: Work, personality: str | None, model: str | None) -> None:
        self._enter(Phase.WORKING)
        sender, parent = self.options.get("sender"), self.parent.call_id if self.parent else None
        self.journal.emit(
            TurnStart,
            text=work.message,
            sender=sender,
            sender_name=work.sender_name,
            personality=personality,
            model=model,
            parent=parent,
            resumes=work.resumes,
        )
        self.inbox.start_logging(sender)

    async def _open_scope(self, personality: Personality, *, has_model: bool) -> Scope:
        services, options = self.services, self.options
        policy = await services.policies.derive(personality, self.binding.workspace)
        if self.binding.ceiling:
            policy = self.binding.ceiling(policy)
        policy = evolve(policy, files=evolve(policy.files, attachments=self.attachments))
        if notice := services.sandbox.take_notice():
            self.journal.emit(Notice, kind="sandbox", message=notice, audience="dashboard")
        await recover_workspace(policy.files, self.journal)
        changes = change_log(
            services.store, self.journal, policy.files, session=self.binding.session, turn=self.id, has_model=has_model
        )
        scope = Scope(
            policy=policy,
            shared=Shared(
                budget=Budget(policy.max_tool_calls),
                watcher_state=self.hold.cached.watcher_state,
                senders=set(self.journal.state.get("senders", ())),
                changes=changes,
            ),
            recorder=self.journal,
            masker=self.masker,
            session=self.binding.session,
            turn=self.id,
            tenant=self.binding.tenant,
            sender=options.get("sender"),
            deps=options.get("deps"),
            approve=options.get("approve"),
            clarify=options.get("clarify"),
            personality=personality,
            workspace=self.binding.workspace,
            store=services.store,
            middleware=services.middleware,
            run_child=self._run_child,
        )
        if self.parent:
            scope = self.parent.adopt(scope)
        self.inbox.shared, self.spending.cap = scope.shared, scope.policy.max_cost_usd
        return scope

    async def _run_child(self, scope: Scope, task: ChildTask) -> TurnResult:
        from ..kinds.child import run_child

        return await run_child(self, scope, task)

    async def _see_out(self, working: asyncio.Task[TurnResult | None], work: Work) -> None:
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
                    self._start_working(work, None, None)
                self._enter(Phase.ENDING)
                self.result = await self._end(working, work)
                self.hold.all_stored = self.journal.failure is None
            self._enter(Phase.ENDED)
        finally:
            self.services.queue.leave(self.binding.session, self)
            self.journal.feed.close()

    async def _end(self, working: asyncio.Task[TurnResult | None], work: Work) -> TurnResult:
        status: Status = "completed"
        reason, store_failed = None, False
        pending: Sequence[Pending] = ()
        if working.cancelled():
            interruption = self.inbox.interruption or Interruption("cancelled", CANCELLED)
            status, reason = interruption.status, interruption.reason
            store_failed = self.inbox.interrupted_by_store
        elif isinstance(error := working.exception(), Paused):
            status, reason, pending = "paused", str(error), error.pending
        elif error:
            status, reason = explain(error, self.masker)
            store_failed = isinstance(error, StoreError)
        elif earlier := working.result():
            return earlier
        if self.journal.is_open:
            self._keep_unread_steers()
            await self._keep_changes(status)
        result = TurnResult(
            turn=self.id,
            status=status,
            reason=reason and self.masker.mask(reason),
            text=work.text,
            usage=self.spending.usage,
            output=work.output,
            pending=pending,
            attachments=self.inbox.shared.attachments if self.inbox.shared else (),
            store_failed=store_failed,
        )
        return await record_end(self.journal, result, self.masker)

    async def _keep_changes(self, status: Status) -> None:
        """A child's changes to files are among its parent's."""
        if (changes := self.inbox.shared and self.inbox.shared.changes) and not self.parent:
            count = await settle_changes(self.services.store, self.journal, changes)
            if count and status == "cancelled":
                message = f"The turn had changed {counted(count, 'path')} when it was stopped. An undo takes that back."
                self.journal.emit(Notice, kind="undo", message=message)

    def _keep_unread_steers(self) -> None:
        """Their senders were told that they were taken, so the next turn must see them."""
        for message in self.inbox.take_steers():
            if self.hold.history:
                self.hold.history.add(message)
            else:
                self.journal.add(message)
                self.hold.cached.view = None


def _masker_for(model: object, shared: Masker) -> Masker:
    """A provider's key is masked in the turn that brings it. The runtime's own masker would keep it for ever."""
    if not (keys := getattr(model, "secrets", ())):
        return shared
    masker = deepcopy(shared)
    for key in keys:
        masker.add(key)
    return masker
