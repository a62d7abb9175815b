"""Routes that read what is stored."""

import re
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import web

from ...eventlog.reader import check_types, has_lost_events, read_events
from ...eventlog.turns import read_turn_events
from ...providers import Message
from ...providers.messages import message_to_dict
from ...session.sent_files import key_of
from ...store import RecordKind, SessionInfo, TurnFilter
from ...store.contract import all_records, rewound_turns
from ...text import map_strings, to_json
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..refusal import Refusal
from ..results import mask_key_shapes
from ..transcripts import read_transcript

_PAGE_BYTES = 4 * 2**20
_MORE_THAN_ANY_INDEX = 2**31

# A model may have written the file, so no browser may run it as a page of this origin.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}


async def sessions(api: Api, call: Call) -> web.Response:
    """List sessions, latest first."""
    query = call.query(shapes.SessionsQuery)
    found = await api.runtime.sessions(
        tenant=call.tenancy.choose(query.tenant),
        personality=query.personality,
        sender=query.sender,
        parent=query.parent and await call.tenancy.stored_id(api.runtime, query.parent),
        since=query.since,
        after=query.after,
        limit=query.limit + 1,
    )
    page = found[: query.limit]
    summaries = [await _summary(api, call, one) for one in page]
    return respond(shapes.SessionList(summaries, next=page[-1].cursor if len(found) > len(page) else None))


async def _summary(api: Api, call: Call, info: SessionInfo) -> shapes.SessionSummary:
    state = await api.runtime.store.state(info.id)
    return shapes.SessionSummary(
        id=call.tenancy.name_of(info.id),
        tenant=info.tenant,
        parent=info.parent and call.tenancy.name_of(info.parent),
        personality=info.personality,
        handed_from=state.get("handed", {}).get("from"),
        taken_over_by=next(iter(state.get("taken_over_by", ())), None),
        created=info.created,
        updated=info.updated,
        message_count=info.message_count,
    )


async def events(api: Api, call: Call) -> web.StreamResponse:
    """Read or follow stored events, in commit order."""
    query = call.query(shapes.EventsQuery)
    audience, after = call.audience(query.audience), call.headers(shapes.ResumeHeaders).after or query.after
    types = query.types.split(",") if query.types else None
    check_types(types or ())
    await api.check_cursor(after)
    store = api.runtime.store
    chosen = chosen_turns(call, query, session=await api.session_filter(call), turn=query.turn)
    of_any_event: dict[str, Any] = {name: getattr(chosen, name) for name in ("session", "since", "tenant", "turn")}
    if chosen == TurnFilter(**of_any_event):
        stored = read_events(
            store, after=after, audience=audience, types=types, follow=query.follow, until=api.drained, **of_any_event
        )
    elif query.follow:  # whole turns would come out of the order of their cursors, which reconnecting relies on
        raise Refusal(
            400, "`follow` cannot filter by personality, status, cause or metadata. Follow `turn_end` instead."
        )
    else:
        call.require("dashboard", "Choosing turns")
        stored = read_turn_events(store, chosen, after=after, audience=audience, types=types)
    is_behind = after and await has_lost_events(store, after, None, chosen.session)
    with api.streams.place():
        return await api.send_events(call, stored, {"X-Ethos-Pruned": "true"} if is_behind else {})


def chosen_turns(
    call: Call, query: shapes.TurnsQuery, *, session: str | None = None, turn: str | None = None
) -> TurnFilter:
    try:
        metadata = None if query.metadata is None else msgspec.json.decode(query.metadata, type=dict[str, Any])
    except (ValueError, RecursionError):
        raise Refusal(
            400, 'The query parameter `metadata` must be a JSON object, such as {"rating": "down"}.'
        ) from None
    return TurnFilter(
        since=query.since,
        tenant=call.tenancy.choose(query.tenant),
        session=session,
        turn=turn,
        personality=query.personality,
        status=query.status,
        cause=query.cause,
        metadata=metadata or None,
    )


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


async def list_files(api: Api, call: Call) -> web.Response:
    """List the files that a turn sent."""
    store, session = api.runtime.store, await api.session(call)
    records = await all_records(store, RecordKind.SENT_FILE, session=session.id, turn=call.path["turn"])
    files = [shapes.SentFile(**record.data, size=record.size) for record in records]
    return respond(shapes.SentFileList(sorted(files, key=lambda file: file.index)))


async def get_file(api: Api, call: Call) -> web.Response:
    """Fetch a file that a turn sent."""
    store, session = api.runtime.store, await api.session(call)
    key = key_of(call.path["turn"], call.number("index", least=0))
    if not (record := await store.record(session.id, RecordKind.SENT_FILE, key)):
        raise Refusal(404, "There is no such file. A turn's files can be fetched once it has ended.")
    media_type = record.data["media_type"]
    headers = _INERT | {
        "Content-Type": media_type if re.fullmatch("[ -~]+", media_type) else "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(record.data['name'] or 'file', safe='')}",
    }
    return web.Response(body=record.blob, headers=headers)
