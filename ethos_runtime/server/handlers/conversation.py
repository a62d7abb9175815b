"""Routes that start a turn or change the history."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext
from typing import Any

import msgspec
from aiohttp import web

from ...events import Audience, Event, TurnEnd, UnknownEvent
from ...session.keys import check_repeat, fingerprint
from ...session.options import TurnOptions
from ...session.session import Session
from ...session.turn.handle import Turn
from ...tools import Attachment, wait_for_answer
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..delivery import Delivery
from ..refusal import Refusal
from ..results import result_shape


async def post_message(api: Api, call: Call) -> web.StreamResponse:
    """Send a message. The turn's events are streamed, and it goes on if the client leaves."""
    message = await call.body(shapes.MessageBody)
    if not (message.text.strip() or message.attachments):
        raise Refusal(400, "The message is empty. Give it text or an attachment.")
    session, tenant = await api.session_for_turn(
        call, personality=message.personality, tenant=message.tenant, private=message.private
    )
    options = turn_options(api, call, deferring=message.defer) | TurnOptions(
        sender=message.sender,
        sender_name=message.sender_name,
        steerable_by=message.steerable_by,
        metadata=message.metadata,
        attachments=_attachments(message.attachments),
    )
    if key := options["key"]:
        await check_key(api, session, tenant, key, await fingerprint(message.text, options))
    turn = session.turn(message.text, **options)
    return await deliver(api, call, session, tenant, turn, stream=message.stream)


async def add(api: Api, call: Call) -> web.Response:
    """Store a message, and ask for no reply."""
    body, key = await call.body(shapes.AddBody), call.headers(shapes.KeyHeaders).key
    tenant = await api.tenant_of(call, body.tenant)
    session = await api.session(call, tenant=tenant)
    api.turns.check_room()
    if body.role == "assistant" and (body.sender_name or await _is_taken_over(api, session)):
        call.check_approves("reply as a person")
    result = await session.add(
        body.text,
        role=body.role,
        sender=body.sender,
        sender_name=body.sender_name,
        attachments=_attachments(body.attachments),
        key=key,
    )
    return respond(result_shape(result, call.path["session"]))


async def take_over(api: Api, call: Call) -> web.Response:
    """Let a person answer in the model's place."""
    call.check_approves("take a conversation over")
    body = await call.body(shapes.TakeOverBody)
    session = await api.session(call, tenant=await api.tenant_of(call))
    api.turns.check_room()
    return respond(result_shape(await session.take_over(by=body.by), call.path["session"]))


async def hand_back(api: Api, call: Call) -> web.Response:
    """End a take-over."""
    call.check_approves("hand a conversation back")
    session = await api.session(call, tenant=await api.tenant_of(call))
    api.turns.check_room()
    return respond(result_shape(await session.hand_back(), call.path["session"]))


async def rewind(api: Api, call: Call) -> web.Response:
    """Take a turn and all later ones out of the model's view."""
    body, session = await call.body(shapes.RewindBody), await api.session(call, tenant=await api.tenant_of(call))
    api.turns.check_room()
    return respond(result_shape(await session.rewind(body.turn), call.path["session"]))


async def annotate(api: Api, call: Call) -> web.Response:
    """Add to a turn's metadata, as a thumbs-down does."""
    body = await call.body(shapes.AnnotationBody)
    session = await api.session(call, tenant=await api.tenant_of(call))
    api.turns.check_room()
    result = await session.annotate(call.path["turn"], body.metadata, sender=body.sender)
    return respond(result_shape(result, call.path["session"]))


async def retry(api: Api, call: Call) -> web.StreamResponse:
    """Run the last message again. The turn's events are streamed, and it goes on if the client leaves."""
    body, tenant = await call.body(shapes.RetryBody), await api.tenant_of(call)
    session, _ = await api.session_for_turn(call, personality=body.personality, tenant=tenant)
    options = turn_options(api, call, deferring=body.defer) | TurnOptions(
        sender=body.sender, steerable_by=body.steerable_by
    )
    return await deliver(api, call, session, tenant, session.turn(retry=True, **options), stream=body.stream)


def turn_options(api: Api, call: Call, *, deferring: bool) -> TurnOptions:
    """What every turn that `deliver` runs is given."""
    key = call.headers(shapes.MessageHeaders).key
    return TurnOptions(key=key, approve=api.approver(deferring=deferring), clarify=wait_for_answer)


async def check_key(api: Api, session: Session, tenant: str | None, key: str, digest: str) -> None:
    """The stream of a repeat begins before its turn has the session, and so before that turn could refuse it."""
    earlier = await api.runtime.store.turn_for_key(session.id, key)
    if earlier and (found := await api.runtime.session_info(session.id)) and found.tenant == tenant:
        await check_repeat(api.runtime.store, session.id, earlier, digest)


async def deliver(
    api: Api, call: Call, session: Session, tenant: str | None, turn: Turn, *, stream: bool
) -> web.StreamResponse:
    """Start the turn, and respond with its events or its result."""
    audience = call.audience(call.query(shapes.AudienceQuery).audience)
    headers = call.headers(shapes.MessageHeaders)
    if (after := headers.after or None) and not headers.key:
        raise Refusal(400, "Without an Idempotency-Key this would run again. Resume from the session's events.")
    await api.check_cursor(after)
    with api.streams.place() if stream else nullcontext():
        ended = await api.start(turn, session, tenant)
        delivery = Delivery(
            store=api.runtime.store, session=session.id, tenant=tenant, key=headers.key, turn=turn, ended=ended
        )
        async with aclosing(delivery):
            if stream:
                return await api.send_events(call, _with_files(delivery, audience, after))
            return respond(result_shape(await delivery.result(), call.path["session"]))


async def _is_taken_over(api: Api, session: Session) -> bool:
    return bool((await api.runtime.store.state(session.id)).get("taken_over_by"))


def _attachments(files: list[shapes.File]) -> list[Attachment]:
    return [Attachment(file.data, file.media_type, file.name) for file in files]


async def _with_files(delivery: Delivery, audience: Audience, after: str | None) -> AsyncGenerator[Event]:
    """Files that tools sent are not in the log, so they go to the client that posted, just before the turn's end."""
    async with aclosing(delivery.events(audience, after)) as events:
        async for event in events:
            if isinstance(event, TurnEnd) and event.turn == delivery.turn.id:
                for file in result_shape(await delivery.result(), event.session).files:
                    header: dict[str, Any] = {"session": event.session, "turn": event.turn, "tenant": event.tenant}
                    yield UnknownEvent(type="file", **header, fields=msgspec.to_builtins(file))
            yield event
