"""Routes for the files that a turn's tools sent."""

import re
from urllib.parse import quote

from aiohttp import web

from ...store import RecordKind
from ...store.contract import all_records
from .. import shapes
from ..api import Api
from ..call import Call, respond
from ..refusal import Refusal
from ..sent_files import key_of

# A model may have written the file, so no browser may run it as a page of this origin.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}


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
