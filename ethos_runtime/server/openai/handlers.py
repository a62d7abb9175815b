"""The routes of the OpenAI-compatible endpoint."""

import asyncio
import secrets
from contextlib import nullcontext
from typing import Any
from urllib.parse import quote

from aiohttp import web
from attrs import evolve

from ...runtime import Runtime
from ...session.session import Session
from ...session.turn import TurnOptions
from ..api import Api
from ..call import Call, decode, respond
from ..refusal import Refusal
from ..sse import data_frame
from . import shapes
from .prompt import Prompt, read_prompt
from .reply import Answering

_IGNORED_HEADER = "X-Ethos-Ignored"
# The key of a message that seeds a session ends with its index, or with "last".
_SEED_KEY = "openai-seed:{}"


async def list_models(api: Api, call: Call) -> web.Response:
    """List the personalities that are offered, as OpenAI models."""
    return respond(shapes.ModelList([shapes.Model(name) for name in api.personalities]))


async def get_model(api: Api, call: Call) -> web.Response:
    """Look up one personality, as an OpenAI model."""
    _check_offered(api, call.path["model"])
    return respond(shapes.Model(call.path["model"]))


async def complete(api: Api, call: Call) -> web.StreamResponse:
    """Run a turn as an OpenAI chat completion. The turn is cancelled if the client leaves."""
    body = await call.raw_body()
    request, name = decode(body, shapes.ChatRequest), call.headers(shapes.ChatHeaders).session
    _check_offered(api, request.model)
    prompt = read_prompt(request)
    if name is None or prompt.is_housekeeping:
        name = f"openai:{secrets.token_hex(12)}"
    session = await api.session(call, name, personality=request.model)
    if prompt.is_housekeeping:
        session = _without_tools(api, call, session, request.model)
    options = TurnOptions(
        sender=request.user,
        sender_name=prompt.last.name,
        attachments=prompt.last.files,
        instructions=prompt.instructions,
        approve=api.approver(deferring=True),
        output=dict[str, Any] if prompt.wants_json else None,
    )
    turn = session.turn(prompt.last.text, **options)
    headers = {shapes.SESSION_HEADER: name} | _ignored(body)
    with api.streams.place() if request.stream else nullcontext():
        api.turns.check_room()
        if prompt.earlier and await _needs_seeding(api.runtime, session.id):
            await _seed(session, prompt, request.user)
        ended = await api.start(turn, session, call.tenancy.tenant)
        answering = Answering(turn=turn, ended=ended, session=name, model=request.model, wants_json=prompt.wants_json)
        try:
            if not request.stream:
                return respond(await answering.completion(), headers)
            with_usage = bool(request.stream_options and request.stream_options.include_usage)
            return await api.streams.send(call.request, answering.chunks(with_usage=with_usage), _frame, headers)
        finally:
            turn.cancel()  # leaving is the only way that such a client has to say stop


def _check_offered(api: Api, model: str) -> None:
    if model not in api.personalities:
        message = f"There is no model {model!r}. Use {' or '.join(api.personalities)}."
        raise Refusal(404, message, code="model_not_found")


def _without_tools(api: Api, call: Call, session: Session, model: str) -> Session:
    """With its tools, an agent that is asked for a title might do again what the quoted chat asks for."""
    personality = evolve(api.runtime.personality(api.personalities[model]), toolset=(), plugins=(), mcp_servers=())
    return api.runtime.session(
        session.id, personality=personality, workspace=call.workspace, tenant=call.tenancy.tenant
    )


async def _needs_seeding(runtime: Runtime, session: str) -> bool:
    """Whether the session has no message yet, or an earlier request stopped part of the way through its history."""
    if not ((found := await runtime.session_info(session)) and found.message_count):
        return True
    if await runtime.store.turn_for_key(session, _SEED_KEY.format("last")):
        return False
    return await runtime.store.turn_for_key(session, _SEED_KEY.format(0)) is not None


async def _seed(session: Session, prompt: Prompt, sender: str | None) -> None:
    """Store the earlier messages, each once. One that middleware halts is left out, as when it was first sent."""
    for index, said in enumerate(prompt.earlier):
        key = _SEED_KEY.format("last" if said is prompt.earlier[-1] else index)
        # If the client left in the middle of an addition, its key would stand for a cancelled turn for good.
        added = await asyncio.shield(
            session.add(
                said.text, role=said.role, sender=sender, sender_name=said.name, attachments=said.files, key=key
            )
        )
        if added.status in ("failed", "cancelled"):
            raise Refusal(424, f"An earlier message could not be stored: {added.reason}", code=f"turn_{added.status}")


def _ignored(body: bytes) -> dict[str, str]:
    """Chat UIs always send settings that are the operator's here, so those are named rather than refused."""
    given = decode(body, dict[str, Any])
    names = [name for name in given if name not in shapes.ChatRequest.__struct_fields__ and given[name] is not None]
    return {_IGNORED_HEADER: quote(",".join(names), safe=",")[:1000]} if names else {}


def _frame(value: object) -> bytes:
    return b"data: [DONE]\n\n" if value is None else data_frame(value)
