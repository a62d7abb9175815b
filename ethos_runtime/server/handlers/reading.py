"""Routes that read what is stored."""

from contextlib import aclosing

from aiohttp import web

from ...eventlog.reading import check_types, read_events
from ...providers import Message
from ...providers.messages import message_to_dict
from ...store.contract import rewound_turns
from ...text import map_strings, to_json
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..results import mask_key_shapes
from ..transcripts import read_transcript

_PAGE_BYTES = 4 * 2**20
_MORE_THAN_ANY_INDEX = 2**31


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
        tenant=call.tenancy.choose(query.tenant),
    )
    with api.streams.place():
        return await api.send_events(call, stored)


async def transcript(api: Api, call: Call) -> web.Response:
    """Read a session's transcript, oldest first."""
    query, session = call.query(shapes.TranscriptQuery), await api.session(call)
    whole = call.audience(query.audience) == "internal"
    rewound = await rewound_turns(api.runtime.store, session.id)
    page: list[shapes.TranscriptMessage] = []
    start, size = min(query.start, _MORE_THAN_ANY_INDEX), 0
    async with aclosing(read_transcript(api.runtime.store, session.id, start, whole=whole)) as messages:
        async for index, message in messages:
            if len(page) == query.limit or size >= _PAGE_BYTES:
                return respond(shapes.Transcript(page, next=index))
            page.append(_shown(index, message, rewound))
            size += len(to_json([page[-1].parts, page[-1].files]))
    return respond(shapes.Transcript(page, next=None))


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
