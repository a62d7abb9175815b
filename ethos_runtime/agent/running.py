"""The life of one turn: wait for the session, hold it, do the work, and record exactly one end."""

from __future__ import annotations

import asyncio
import logging
import secrets
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import attrs
from attrs import evolve, frozen

from ..concurrency import stop
from ..errors import EthosError, describe
from ..events import Notice, Status, Steer, TurnEnd, TurnStart, UsageEvent
from ..personality.model import Personality
from ..providers import Message, Text, Usage
from ..store import Lease, Signal, StoreError
from ..tools import Approval
from ..tools.policy import Policy
from ..tools.scope import Budget, Scope
from .journal import Journal
from .lanes import Memory, enclosing_turns
from .loop import Halt
from .services import Place, Services
from .turn import TurnOptions, TurnResult

log = logging.getLogger("ethos_runtime")


class Work(Protocol):
    """What a turn does. `text`, `usage` and `output` are read however it ends."""

    prompt: str
    steerable: bool

    @property
    def text(self) -> str: ...

    @property
    def usage(self) -> Usage: ...

    @property
    def output(self) -> object: ...

    def choose_model(self, turn: RunningTurn, personality: Personality) -> str | None: ...

    async def run(self, turn: RunningTurn, personality: Personality, scope: Scope) -> None: ...


@frozen(kw_only=True)
class Parent:
    """The call that a child turn works for. `narrow` takes from the child's policy what it may not have."""

    scope: Scope
    call_id: str
    narrow: Callable[[Policy], Policy]


class RunningTurn:
    def __init__(
        self, services: Services, place: Place, work: Work, options: TurnOptions, parent: Parent | None = None
    ) -> None:
        self.id = f"turn_{secrets.token_hex(8)}"
        self.services, self.place, self.options, self.parent = services, place, options, parent
        self.journal = Journal(
            services.store, services.masker, session=place.session, turn=self.id, tenant=place.tenant
        )
        self.result: TurnResult | None = None
        self.memory = Memory()
        # None whenever the model could no longer see a steer.
        self.steers: list[Message] | None = [] if work.steerable else None
        self._work = work
        self._scope: Scope | None = None
        self._lease: Lease | None = None
        self._started = False
        self._interruption: tuple[Status, str] | None = None
        self._lock = services.lanes.join(place.session, self)
        self._locked = False
        # Only the body is ever cancelled, so that nothing can cut the recording of the end short.
        self._body = asyncio.create_task(self._run())
        self.task = asyncio.create_task(self._supervise())

    @property
    def waits_for_another_process(self) -> bool:
        return self._locked and self._lease is None

    def cancel(self, reason: str = "The turn was cancelled.", status: Status = "cancelled") -> bool:
        if self._interruption or self._body.done():
            return False
        self._interruption = status, reason
        return self._body.cancel()

    def signal(self, signal: Signal) -> bool:
        """Act on a cancel, a steer or an answer. False if it came too late."""
        payload = signal.payload
        if signal.kind == "cancel":
            return self.cancel()
        if signal.kind == "steer" and self.steers is not None and not (self._body.done() or self._interruption):
            text, sender = self.services.masker.mask(payload["text"]), payload.get("sender")
            self.steers.append(Message(role="user", parts=(Text(text=text),), sender=sender, turn=self.id))
            if self._started:
                self._note_steer(self.steers[-1])
            return True
        waiter = self._scope.waiting.get(payload["call_id"]) if signal.kind == "answer" and self._scope else None
        if waiter and not waiter.done():
            answer = payload["answer"]
            waiter.set_result(Approval(**answer) if isinstance(answer, dict) else answer)
            return True
        return False

    async def _run(self) -> TurnResult | None:
        """Returns the first result when the message's key has been seen before."""
        enclosing_turns.set((*enclosing_turns.get(), self))
        services, place = self.services, self.place
        self._locked = await self._lock.acquire()
        parent = self.parent.scope.session if self.parent else None
        lease = self._lease = await services.store.acquire(place.session, tenant=place.tenant, parent=parent)
        self.memory = services.lanes.memory(place.session)
        if self.memory.token != lease.token - 1:
            self.memory.transcript = None
        self.memory.token = lease.token
        if (key := self.options.get("key")) and (earlier := await self._recall(key)):
            return earlier

        self.journal.open(lease)
        if key:
            self.journal.remember_key(key)
        listener = asyncio.create_task(self._listen(lease))
        try:
            personality = services.personalities.get(place.personality)
            self._record_start(personality.id, self._work.choose_model(self, personality))
            self._scope = await self._open_scope(personality)
            await self._work.run(self, personality, self._scope)
        finally:
            self.steers = None
            await stop([listener])
        return None

    async def _open_scope(self, personality: Personality) -> Scope:
        services, options, parent = self.services, self.options, self.parent
        policy = await services.policies.derive(personality, self.place.workspace)
        if notice := services.sandbox.take_notice():
            self.journal.emit(Notice, kind="sandbox", message=notice, audience="dashboard")
        return Scope(
            policy=parent.narrow(policy) if parent else policy,
            recorder=self.journal,
            masker=services.masker,
            budget=parent.scope.budget if parent else Budget(policy.max_tool_calls),
            depth=parent.scope.depth + 1 if parent else 0,
            session=self.place.session,
            turn=self.id,
            tenant=self.place.tenant,
            sender=options.get("sender"),
            senders=set(self.journal.state.get("senders", ())),
            deps=options.get("deps"),
            approve=options.get("approve"),
            clarify=options.get("clarify"),
            # Shared with the parent, so that delegating is no way around a watcher.
            state=parent.scope.state if parent else self.memory.watcher_state,
            run_child=self._run_child,
            store=services.store,
        )

    async def _run_child(self, scope: Scope, **child: Any) -> TurnResult:
        from .children import run_child

        return await run_child(self, scope, **child)

    def _record_start(self, personality: str | None, model: str | None) -> None:
        self._started, sender = True, self.options.get("sender")
        parent = self.parent.call_id if self.parent else None
        self.journal.emit(
            TurnStart,
            text=self._work.prompt,
            sender=sender,
            personality=personality,
            model=model,
            parent=parent,
        )
        self._note_sender(sender)
        for message in self.steers or ():
            self._note_steer(message)

    def _note_steer(self, message: Message) -> None:
        self.journal.emit(Steer, text=message.text, sender=message.sender)
        self._note_sender(message.sender)

    def _note_sender(self, sender: str | None) -> None:
        """Two senders are enough to know that a session is shared."""
        known = self.journal.state.get("senders", [])
        if sender is not None and sender not in known and len(known) < 2:
            self.journal.remember(senders=[*known, sender])
        if sender is not None and self._scope:
            self._scope.senders.add(sender)

    async def _listen(self, lease: Lease) -> None:
        try:
            while True:
                self.signal(await self.services.store.receive(lease))
        except StoreError as error:
            self.cancel(str(error), "failed")

    async def _recall(self, key: str) -> TurnResult | None:
        store, session = self.services.store, self.place.session
        if (turn := await store.turn_for_key(session, key)) is None:
            return None
        events = await store.events(session=session, turn=turn, types=("usage", "turn_end"), limit=100_000)
        if not events or not isinstance(end := events[-1], TurnEnd):
            return None
        self.journal.feed.publish(end)
        usage = sum((_usage_of(event) for event in events if isinstance(event, UsageEvent)), Usage())
        return TurnResult(turn=turn, status=end.status, text=end.text, reason=end.reason, usage=usage)

    async def _supervise(self) -> None:
        try:
            await asyncio.wait([self._body])
            earlier = None if self._body.cancelled() or self._body.exception() else self._body.result()
            self.result = earlier or await self._record_end(self._outcome())
        finally:
            self._body.cancel()
            try:
                if self._lease:
                    with suppress(StoreError):  # the lease then runs out by itself
                        await self.services.store.release(self._lease)
            finally:
                if self._locked:
                    self._lock.release()
                self.services.lanes.leave(self.place.session, self)
                self.journal.feed.close()

    def _outcome(self) -> TurnResult:
        status: Status = "completed"
        reason = None
        if self._body.cancelled():
            status, reason = self._interruption or ("cancelled", "The turn was cancelled.")
        elif error := self._body.exception():
            status, reason = "halted" if isinstance(error, Halt) else "failed", describe(error)
            if not isinstance(error, EthosError):
                log.debug(
                    "The turn failed:\n%s",
                    self.services.masker.mask("".join(traceback.format_exception(error))),
                )
        return TurnResult(
            turn=self.id,
            status=status,
            reason=reason and self.services.masker.mask(reason),
            text=self._work.text,
            usage=self._work.usage,
            output=self._work.output,
            attachments=self._scope.attachments if self._scope else (),
        )

    async def _record_end(self, result: TurnResult) -> TurnResult:
        """`turn_end` is shown only once it is stored. One that could not be stored has no `seq`."""
        journal = self.journal
        if journal.is_open:
            if not self._started:
                self._record_start(None, None)
            end = journal.record(TurnEnd, status=result.status, text=result.text, reason=result.reason)
            try:
                await journal.close()
            except Exception as error:
                self.memory.transcript = None
                reason = self.services.masker.mask(f"The turn could not be stored: {describe(error)}")
                result = evolve(result, status="failed", reason=reason)
            else:
                journal.feed.publish(end)
                return result
        journal.feed.publish(journal.unstored(TurnEnd, status=result.status, text=result.text, reason=result.reason))
        return result


def _usage_of(event: UsageEvent) -> Usage:
    return Usage(**{name: getattr(event, name) for name in attrs.fields_dict(Usage)})
