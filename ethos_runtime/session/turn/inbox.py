"""What reaches a turn from outside while it runs: steers, answers and cancels."""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from ...concurrency import settle, stop
from ...errors import EthosError, Halt
from ...eventlog.journal import Journal
from ...events import ApprovalRequest, Event, Notice, Question, Steer
from ...masking import Masker
from ...providers import Message, Text
from ...store import Lease, Signal, Store
from ...tools import Approval
from ...tools.middleware import Filtered, MiddlewareChain, TurnContext
from ...tools.scope import SharedState
from .end import Cancelled, not_stored

_MAX_UNREAD_STEERS = 100


@frozen(eq=False, repr=False)
class _Said:
    """A steer as it arrives."""

    text: str
    sender: str | None
    sender_name: str | None
    id: str | None


def request_kind(answer: object) -> type[Event]:
    """Text answers a question, and anything else an approval."""
    return Question if isinstance(answer, str) else ApprovalRequest


class Inbox:
    """One turn's signals. It takes them until `work` ends or is interrupted, and says whether it took each."""

    def __init__(self, journal: Journal, masker: Masker, middleware: MiddlewareChain, context: TurnContext) -> None:
        self._journal, self._masker, self._middleware, self.context = journal, masker, middleware, context
        self.work: asyncio.Task[Any] | None = None
        self.interruption: EthosError | None = None
        self.takes_steers = False
        # Whether a steer must come from the turn's own sender, whose rights it would run with.
        self.sender_only = False
        # Set once the turn has a scope, whose calls may then wait for answers.
        self.shared: SharedState | None = None
        # Each with its id.
        self._steers: list[tuple[Message, str | None]] = []
        # Steers that wait for middleware, and the task that takes them through it in order.
        self._unfiltered: deque[_Said] = deque()
        self._filtering: asyncio.Task[None] | None = None
        self._logging = False
        self._listener: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self.work is not None and not self.work.done() and self.interruption is None

    def deliver(self, signal: Signal) -> bool:
        """Act on a cancel, a steer or an answer. False if it came too late, or is not for this turn."""
        payload = signal.payload
        if not self.is_open or payload.get("tenant") not in (None, self.context.tenant):
            return False
        # Middleware must see a text once, and the process that sent this may have shown it already.
        as_text = Filtered if payload.get("filtered") else str
        if self.sender_only and (signal.kind == "steer" or "sender" in payload) and self._refuses(payload):
            return False
        match signal.kind:
            case "cancel" if "halt" in payload:
                return self.interrupt(Halt(payload["halt"]))
            case "cancel":
                return self.interrupt(Cancelled())
            case "steer":
                name = payload.get("sender_name")
                said = _Said(as_text(payload["text"]), payload.get("sender"), name and as_text(name), payload.get("id"))
                return self._steer(said)
            case "answer":
                return self._answer(payload["call_id"], payload["answer"], as_text)
        return False

    def interrupt(self, why: EthosError) -> bool:
        """Stop the turn's work. The first reason stands."""
        if not (self.work and self.is_open):
            return False
        self.interruption = why
        return self.work.cancel()

    def store_failed(self, error: Exception) -> None:
        self.interrupt(not_stored(error))

    def listen(self, store: Store, lease: Lease) -> None:
        """From now on, also take the signals that other processes send through the store."""

        async def receive() -> None:
            try:
                while True:
                    self.deliver(await store.receive(lease))
            except Exception as error:
                self.store_failed(error)

        self._listener = asyncio.create_task(receive())

    async def aclose(self) -> None:
        if listener := self._listener:
            self._listener = None
            await stop([listener])
        if self._filtering:  # their senders were told that these steers were taken
            await settle([self._filtering])

    def start_logging(self, sender: str | None) -> None:
        """Call it after `turn_start`, which no steer may come before in the log."""
        self._logging = True
        self._note_sender(sender)
        for steer in self._steers:
            self._log(*steer)

    async def has_steers(self) -> bool:
        while self._filtering:
            await asyncio.wait([self._filtering])
        return bool(self._steers)

    def take_steers(self) -> list[Message]:
        steers, self._steers = self._steers, []
        return [message for message, _ in steers]

    def _refuses(self, payload: Mapping[str, Any]) -> bool:
        """Whether this steer, or the halt that middleware made of it, is somebody else's."""
        if payload.get("sender") == self.context.sender:
            return False
        if self._logging and "id" in payload:
            message = "A steer was refused, since only the turn's sender may steer it."
            self._journal.emit(Notice, kind="steer", message=message, steer=payload["id"], audience="dashboard")
        return True

    def _steer(self, said: _Said) -> bool:
        if not self.takes_steers or len(self._steers) + len(self._unfiltered) >= _MAX_UNREAD_STEERS:
            return False
        if self._middleware.has("on_message"):
            self._unfiltered.append(said)
            self._filtering = self._filtering or asyncio.create_task(self._filter_steers())
        else:
            self._keep_steer(said)
        return True

    async def _filter_steers(self) -> None:
        try:
            while self._unfiltered:
                said = self._unfiltered.popleft()
                context = evolve(self.context, sender=said.sender)
                try:
                    text = await self._middleware.on_message(context, said.text)
                    name = said.sender_name and await self._middleware.on_message(context, said.sender_name)
                except EthosError as error:
                    self.interrupt(error)
                    continue
                if text.strip():
                    self._keep_steer(evolve(said, text=text, sender_name=name))
                else:
                    self._journal.emit(Notice, kind="steer", message="Middleware left nothing of a steer.")
        finally:
            self._filtering = None

    def _keep_steer(self, said: _Said) -> None:
        message = Message(
            role="user",
            parts=(Text(text=self._masker.mask(str(said.text))),),
            sender=said.sender,
            sender_name=self._masker.mask(said.sender_name or "").strip() or None,
            turn=self.context.turn,
        )
        self._steers.append((message, said.id))
        if self._logging:
            self._log(message, said.id)

    def _log(self, steer: Message, id: str | None) -> None:
        self._journal.emit(Steer, text=steer.text, sender=steer.sender, sender_name=steer.sender_name, id=id)
        self._note_sender(steer.sender)

    def _note_sender(self, sender: str | None) -> None:
        if sender is None:
            return
        known = self._journal.state.get("senders", [])
        if sender not in known and len(known) < 2:
            self._journal.remember(senders=[*known, sender])
        if self.shared:
            self.shared.senders.add(sender)

    def _answer(self, call_id: str, answer: Any, as_text: type[str]) -> bool:
        waiter = self.shared.waiting.get(call_id) if self.shared else None
        if not waiter or waiter.done() or self._journal.asked is not request_kind(answer):
            return False
        if isinstance(answer, dict):
            approval = Approval(**answer)
            answer = evolve(approval, message=approval.message and as_text(approval.message))
        waiter.set_result(as_text(answer) if isinstance(answer, str) else answer)
        return True
