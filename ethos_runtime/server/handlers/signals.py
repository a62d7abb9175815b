"""Routes that reach a running turn."""

import asyncio

from aiohttp import web

from ...events import Answer, ApprovalRequest, ApprovalResult, Question
from ...tools import Approval
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..refusal import Refusal

_NO_TURN = "No turn is running in this session. Post a message to start one."


async def cancel(api: Api, call: Call) -> web.Response:
    """Cancel the running turn."""
    session = await api.session(call)
    return await _signalled(session.cancel())


async def steer(api: Api, call: Call) -> web.Response:
    """Add a message to the running turn."""
    body, session = await call.body(shapes.SteerBody), await api.session(call)
    refusal = "No turn is running in this session, or it takes steers only from its own sender. Post a message."
    return await _signalled(session.steer(body.text, sender=body.sender, sender_name=body.sender_name), refusal)


async def approve(api: Api, call: Call) -> web.Response:
    """Answer an approval_request."""
    call.check_approves()
    body = await call.body(shapes.ApprovalBody)
    approval = Approval(body.approved, by=body.by, message=body.message, scope=body.scope, args=body.args)
    return await _reply(api, call, "approval_request", body.call_id, approval)


async def answer(api: Api, call: Call) -> web.Response:
    """Answer a question."""
    body = await call.body(shapes.AnswerBody)
    return await _reply(api, call, "question", body.call_id, body.text)


async def _reply(api: Api, call: Call, asked: str, call_id: str, answer: Approval | str) -> web.Response:
    """A client has seen only stored requests, so the log can refuse at once where the session would wait."""
    session, latest = await api.session(call), None
    types = ("approval_request", "approval_result", "question", "answer")
    async for event in api.runtime.events(session=session.id, types=types):
        if isinstance(event, ApprovalRequest | ApprovalResult | Question | Answer) and event.call_id == call_id:
            latest = event.type
    if latest != asked:
        raise Refusal(409, f"No {asked} with the call_id {call_id!r} is open. It may have been answered or expired.")
    return await _signalled(session.answer(call_id, answer))


async def _signalled(taken: asyncio.Future[bool], refusal: str = _NO_TURN) -> web.Response:
    if not await asyncio.shield(taken):
        raise Refusal(409, refusal)
    return respond(shapes.Ok())
