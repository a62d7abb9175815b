"""The routes of the OpenAI-compatible endpoints. A model's name is a personality's id."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web
from attrs import evolve
from msgspec import Struct

from ...runtime import Runtime
from ...session.options import TurnOptions
from ...session.session import Session, without_tools
from ...session.turn.handle import interrupt
from ..api import Api, how_to_choose
from ..call import Call, convert, respond
from ..chats import ChatEntry, Importer, check_instructions
from ..refusal import Refusal
from . import completions, responses, shapes
from .prompt import ChatPrompt, chat_prompt, referred_to, response_prompt
from .reply import Answering
from .stored_responses import StoredResponses

_NO_TOOLS = ":no-tools"
_IGNORED_HEADER = "X-Ethos-Ignored"
# The key of a message that seeds a session ends with its index, or with "last".
_SEED_KEY = "openai-seed:{}"


async def list_models(api: Api, call: Call) -> web.Response:
    """List the personalities that are offered, as OpenAI models, and then each of them without its tools."""
    return respond(shapes.ModelList([shapes.Model(name) for name in _models(api)]))


async def get_model(api: Api, call: Call) -> web.Response:
    """Look up one personality, as an OpenAI model."""
    _personality_of(api, call.path["model"])
    return respond(shapes.Model(call.path["model"]))


async def complete(api: Api, call: Call) -> web.StreamResponse:
    """Run a turn as an OpenAI chat completion. The turn is cancelled if the client leaves."""
    given = await call.json_object()
    request = convert(given, shapes.ChatRequest)
    prompt = await asyncio.to_thread(chat_prompt, request)
    with_usage = bool(request.stream_options and request.stream_options.include_usage)
    chunks = partial(completions.chunks, with_usage=with_usage)
    return await _run(api, call, request, prompt, _unknown_fields(given, request), completions.completion, chunks)


async def create_response(api: Api, call: Call) -> web.StreamResponse:
    """Run a turn as a response of OpenAI's Responses API. The turn is cancelled if the client leaves."""
    given = await call.json_object()
    request, stored = convert(given, shapes.ResponseRequest), StoredResponses(api, call)
    if request.conversation:
        raise Refusal(400, f"The server has no `conversation`. Name a session in the header {shapes.SESSION_HEADER}.")
    items = [] if isinstance(request.input, str) else request.input
    replies = await stored.replies(filter(None, map(referred_to, items)))
    prompt = await asyncio.to_thread(response_prompt, request, replies)
    if request.previous_response_id:
        prompt = evolve(prompt, earlier=[*await stored.history(request.previous_response_id), *prompt.earlier])
    return await _run(api, call, request, prompt, _unknown_fields(given, request), responses.response, responses.events)


async def _run(
    api: Api,
    call: Call,
    request: shapes.TurnRequest,
    prompt: ChatPrompt,
    ignored: list[str],
    whole: Callable[[Answering], Awaitable[Struct]],
    frames: Callable[[Answering], AsyncGenerator[bytes]],
) -> web.StreamResponse:
    name, session, tenant = await _session_for(api, call, request, prompt)
    key = call.headers(shapes.ChatHeaders).key
    importer = Importer(session, api.runtime.config.sessions, request.user or None)
    last = await asyncio.to_thread(prompt.last.as_newest, importer.limits)
    options = TurnOptions(
        key=key,
        sender=importer.sender,
        sender_name=last.name,
        attachments=last.files,
        instructions=await asyncio.to_thread(_instructions, prompt, importer),
        approve=api.approver(deferring=True),
        output=dict[str, Any] if prompt.wants_json else None,
    )
    if prompt.schema is not None:
        options["output"] = await api.schema_checks.output_for(prompt.schema)
    turn = session.turn(last.text, **options)
    with api.streams.place() if request.stream else nullcontext():
        api.turns.check_room()
        if prompt.earlier and await _needs_seeding(api.runtime, session.id):
            await _seed(importer, prompt.earlier)
        headers = {shapes.SESSION_HEADER: name}
        if ignored := ignored + importer.left_out:
            headers[_IGNORED_HEADER] = quote(",".join(ignored)[:1000], safe=",[]", errors="replace")[:1000]
        ended = await api.start(turn, session, tenant)
        answering = Answering(
            turn=turn, ended=ended, session=name, model=request.model, wants_json=prompt.wants_json, has_key=bool(key)
        )
        try:
            if request.stream:
                return await api.streams.send(call.request, frames(answering), bytes, headers)
            return respond(await whole(answering), headers)
        finally:
            if key:  # its client may come back for the rest
                interrupt(turn, "abandoned")
            else:
                turn.cancel()  # leaving is the only way that such a client has to say stop


def _models(api: Api) -> dict[str, str]:
    """The id of each model's personality."""
    with_tools = {id: id for id in api.personalities}
    return with_tools | {id + _NO_TOOLS: id for id in with_tools if id + _NO_TOOLS not in with_tools}


def _personality_of(api: Api, model: str) -> str:
    if model not in (models := _models(api)):
        raise Refusal(404, f"There is no model {model!r}. {how_to_choose(models)}", code="model_not_found")
    return models[model]


async def _session_for(
    api: Api, call: Call, request: shapes.TurnRequest, prompt: ChatPrompt
) -> tuple[str, Session, str | None]:
    """The caller's name for the session, the session, and its tenant.

    With its tools, an agent that is asked for a title might do again what the quoted chat asks for. Nor is such a
    request a part of the chat, though a client may send it with the chat's headers.
    """
    id, headers = _personality_of(api, request.model), call.headers(shapes.ChatHeaders)
    is_aside = id != request.model or prompt.is_housekeeping
    if (name := headers.session) is None or is_aside:
        # A request that comes again with its key must find the session of its first try.
        same = ascii((headers.key, request.model, request.user, prompt.last.text)).encode()
        name = f"openai:{hashlib.sha256(same).hexdigest()[:24] if headers.key else secrets.token_hex(12)}"
    session, tenant = await api.session_for_turn(call, name, personality=id)
    return name, without_tools(session) if is_aside or request.tool_choice == "none" else session, tenant


def _instructions(prompt: ChatPrompt, importer: Importer) -> str | None:
    check_instructions("\n\n".join(entry.text for entry in prompt.system), importer.limits)
    said = {entry.place: entry.as_earlier(importer.limits) for entry in prompt.system}
    importer.left_out.extend(place for place in said if not said[place].whole)
    return "\n\n".join(one.text for one in said.values() if one.text) or None


async def _needs_seeding(runtime: Runtime, session: str) -> bool:
    """Whether the session has no message yet, or an earlier request stopped part of the way through its history."""
    if not ((found := await runtime.session_info(session)) and found.message_count):
        return True
    if await runtime.store.turn_for_key(session, _SEED_KEY.format("last")):
        return False
    if not await runtime.store.turn_for_key(session, _SEED_KEY.format(0)):
        return False
    # Middleware may have refused the last one, and then a model has been asked since.
    return not await runtime.store.events(session=session, types=("usage",), limit=1)


async def _seed(importer: Importer, earlier: Sequence[ChatEntry]) -> None:
    """Store the earlier messages, each once."""
    entries = importer.recent(earlier)
    for index, entry in enumerate(entries):
        if failed := await importer.add(entry, _SEED_KEY.format("last" if entry is entries[-1] else index)):
            raise Refusal(424, f"An earlier message could not be stored: {failed.reason}", code=f"turn_{failed.status}")


def _unknown_fields(given: Mapping[str, object], request: Struct) -> list[str]:
    """Chat UIs always send settings that are the operator's here, so those are named rather than refused."""
    return [name for name in given if name not in request.__struct_fields__ and given[name] is not None]
