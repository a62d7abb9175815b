"""Gets a cancel, a steer or an answer to a session's running turn, in this process or another."""

import asyncio
import logging
import secrets
from contextlib import suppress

from attrs import evolve

from ...errors import Halt
from ...events import Answer, ApprovalResult, Event, Notice, Steer, TurnEnd
from ...store import Signal, Store
from ...tools.middleware import MiddlewareFailed, TurnContext
from ..binding import SessionBinding
from .inbox import request_kind
from .queue import Place
from .services import Services

_LEASE_SECONDS = 0.1
_CONFIRM_SECONDS = 5
# The turn that just ended may have been followed by one that took the signal.
_AFTER_END_SECONDS = 0.5
_UNSTORED_SECONDS = 0.5
_ASKING = ("approval_request", "approval_result", "question", "answer")
log = logging.getLogger("ethos_runtime")


def send(services: Services, binding: SessionBinding, signal: Signal) -> asyncio.Future[bool]:
    """It acts whether or not anyone awaits the result, which says if a turn took the signal."""
    turn = next(iter(services.queue.turns(binding.session)), None)
    if (turn is None or (turn.has_lock and not turn.leased.done())) and not services.queue.closed:
        sending = services.queue.start(_send_through_store(services, binding, signal, turn))
        if signal.kind == "cancel":
            services.queue.keep_behind(binding.session, sending)
        return sending
    taken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    taken.set_result(turn is not None and turn.inbox.deliver(signal))
    return taken


async def _send_through_store(services: Services, binding: SessionBinding, signal: Signal, meant: Place | None) -> bool:
    """`meant` is the turn that was first in this process when the signal was sent."""
    store = services.store

    def local_turn() -> Place | None:
        """A steer or an answer is of use to a turn that has begun since. A cancel was never meant for that one."""
        return meant if signal.kind == "cancel" else next(iter(services.queue.turns(binding.session)), None)

    def give() -> bool:
        return (turn := local_turn()) is not None and turn.inbox.deliver(signal)

    if turn := local_turn():  # most often nobody else has the session, and the turn is about to start
        await asyncio.wait([turn.leased], timeout=_LEASE_SECONDS)
        if turn.leased.done():
            return give()
    if binding.tenant is not None and any(
        info.tenant != binding.tenant for info in await store.sessions(id=binding.session)
    ):
        return False
    if signal.kind == "cancel":
        return await store.post(binding.session, signal) or give()
    if signal.kind == "answer" and not await _is_asked(store, binding.session, signal):
        return False
    try:
        signal = await _filtered(services, binding, signal)
    except Halt as halt:
        # With its sender, so that a turn which would have refused the steer is not halted by it.
        whose = {"sender": signal.payload.get("sender")} if signal.kind == "steer" else {}
        await store.post(
            binding.session, Signal(kind="cancel", payload={"tenant": binding.tenant, "halt": halt.reason, **whose})
        )
        return False
    except MiddlewareFailed as failure:
        log.warning("The %s was not sent. %s", signal.kind, failure)
        return False
    signal_id = secrets.token_hex(4)
    signal = evolve(signal, payload={**signal.payload, "id": signal_id})
    cursor = await store.head()
    if not await store.post(binding.session, signal):
        return give()
    # The holder may be past its last step, and a user's words must not vanish: only the log can say.
    with suppress(TimeoutError):
        async with asyncio.timeout(_CONFIRM_SECONDS) as deadline:
            while True:
                head = await store.head()
                while page := await store.events(after=cursor, session=binding.session):
                    if any(_confirms(event, signal) for event in page):
                        return True
                    if any(isinstance(event, Notice) and event.steer == signal_id for event in page):
                        return False
                    if isinstance(page[-1], TurnEnd):
                        deadline.reschedule(asyncio.get_running_loop().time() + _AFTER_END_SECONDS)
                    cursor = page[-1].cursor
                await store.wait_for_events(head)
    return False


async def _filtered(services: Services, binding: SessionBinding, signal: Signal) -> Signal:
    """The store keeps a signal while it travels, so a person's words meet middleware here, away from their turn."""
    if not services.middleware.has("on_message"):
        return signal
    payload = {**signal.payload, "filtered": True}
    context = TurnContext(
        session=binding.session, turn="", sender=payload.get("sender"), tenant=binding.tenant, deps=None
    )
    if signal.kind == "steer":
        payload["text"] = await services.middleware.on_message(context, payload["text"])
        if name := payload.get("sender_name"):
            payload["sender_name"] = await services.middleware.on_message(context, name)
    elif isinstance(answer := payload["answer"], str):
        payload["answer"] = await services.middleware.on_message(context, answer)
    elif isinstance(answer, dict) and answer["message"]:
        payload["answer"] = answer | {"message": await services.middleware.on_message(context, answer["message"])}
    return Signal(kind=signal.kind, payload=payload)


async def _is_asked(store: Store, session: str, answer: Signal) -> bool:
    """Whether the log has an open request that the answer fits. One that was just shown may be on its way there."""
    wanted, latest, seen = request_kind(answer.payload["answer"]), None, 0
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _UNSTORED_SECONDS
    while True:
        late, head = loop.time() >= deadline, await store.head()
        while page := await store.events(session=session, after_seq=seen, types=_ASKING):
            for event in page:
                seen = event.seq or seen
                if getattr(event, "call_id", None) == answer.payload["call_id"]:
                    latest = type(event)
        if latest is wanted or late:
            return latest is wanted
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await store.wait_for_events(head)


def _confirms(event: Event, signal: Signal) -> bool:
    payload = signal.payload
    if signal.kind == "steer":
        return isinstance(event, Steer) and event.id == payload["id"]
    if not isinstance(event, ApprovalResult | Answer) or (event.call_id, event.cause) != (
        payload["call_id"],
        "answered",
    ):
        return False
    answer = payload["answer"]  # someone else may have answered first
    return isinstance(event, Answer) or event.approved == (answer["approved"] if isinstance(answer, dict) else answer)
