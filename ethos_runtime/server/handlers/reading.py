"""Routes that read what is stored."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from aiohttp import web
from attrs import evolve

from ...eventlog.reading import check_types, read_events
from ...events import Event, Steer, TurnStart
from ...providers import Message
from ...providers.messages import Thinking, ToolUse, message_to_dict
from ...runtime import Runtime
from ...store import QueriesLog
from ...store.abilities import rewound_turns
from ...text import map_strings
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..results import mask_key_shapes


async def sessions(api: Api, call: Call) -> web.Response:
    """List sessions, latest first."""
    query, name_of = call.query(shapes.SessionsQuery), call.tenancy.name_of
    found = await api.runtime.sessions(tenant=call.tenancy.choose(query.tenant), limit=query.limit)
    summaries = [
        shapes.SessionSummary(
            name_of(one.id), one.tenant, one.parent and name_of(one.parent), one.created, one.updated, one.message_count
        )
        for one in found
    ]
    return respond(shapes.SessionList(summaries))


async def events(api: Api, call: Call) -> web.StreamResponse:
    """Read or follow stored events, in commit order."""
    query = call.query(shapes.EventsQuery)
    audience, after = call.audience(query.audience), call.headers(shapes.ResumeHeaders).after or query.after
    types = query.types.split(",") if query.types else None
    check_types(types or ())
    await api.check_cursor(after)
    tenant = call.tenancy.choose(query.tenant)
    if query.since or query.turn:
        api.store_that(QueriesLog, "find events by time or turn")
    stored = read_events(
        api.runtime.store,
        after=after,
        session=await api.session_filter(call),
        audience=audience,
        types=types,
        follow=query.follow,
        until=api.drained,
        since=query.since,
        turn=query.turn,
        tenant=tenant if isinstance(api.runtime.store, QueriesLog) else None,
    )

    async def own() -> AsyncGenerator[Event]:
        """Not every store can filter by tenant."""
        async with aclosing(stored):
            async for event in stored:
                if tenant in (None, event.tenant):
                    yield event

    with api.streams.place():
        return await api.send_events(call, own())


async def transcript(api: Api, call: Call) -> web.Response:
    """Read a session's transcript, oldest first."""
    query, session = call.query(shapes.TranscriptQuery), await api.session(call)
    whole = call.audience(query.audience) == "internal"
    messages, rewound = await session.messages(), await rewound_turns(api.runtime.store, session.id)
    numbered = enumerate(messages) if whole else await _said(api.runtime, session.id, messages)
    visible = [(index, message) for index, message in numbered if index >= query.start]
    page = [_shown(index, message, rewound) for index, message in visible[: query.limit]]
    return respond(shapes.Transcript(page, next=visible[query.limit][0] if len(visible) > query.limit else None))


async def _said(runtime: Runtime, session: str, messages: Sequence[Message]) -> list[tuple[int, Message]]:
    """What people and the agent said to each other, without reasoning, calls, or what the runtime told the model."""
    logged: dict[str | None, set[str]] = {}
    async for event in runtime.events(session=session, types=("turn_start", "steer")):
        if isinstance(event, TurnStart | Steer):
            logged.setdefault(event.turn, set()).add(event.text)

    def is_a_persons(message: Message) -> bool:
        """The runtime's own messages have the user's role too, but no sender and no event."""
        if message.sender is not None or message.files or not message.text:
            return True
        if message.turn not in logged:  # pruned. Those of the runtime's that quote a tool open with a bracket
            return not message.text.startswith("[")
        return mask_key_shapes(message.text) in logged[message.turn]

    said = []
    for index, message in enumerate(messages):
        parts = tuple(part for part in message.parts if not isinstance(part, Thinking | ToolUse))
        if (message.role == "assistant" and parts) or (message.role == "user" and is_a_persons(message)):
            said.append((index, evolve(message, parts=parts)))
    return said


def _shown(index: int, message: Message, rewound: set[str]) -> shapes.TranscriptMessage:
    stored = message_to_dict(message)
    for part in stored["parts"]:
        part.pop("provider_data", None)
        part.update({name: map_strings(part[name], mask_key_shapes) for name in ("text", "args") if name in part})
    return shapes.TranscriptMessage(
        index=index,
        role=message.role,
        turn=message.turn,
        sender=message.sender,
        sender_name=message.sender_name,
        rewound=message.turn in rewound,
        text=mask_key_shapes(message.text),
        parts=stored["parts"],
        files=map_strings(stored.get("files", []), mask_key_shapes),
    )
