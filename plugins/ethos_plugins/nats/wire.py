"""How an event looks as a NATS message."""

import hashlib
import json
import re
from typing import Any

from ethos_runtime.events import Event, event_to_dict

_UNSAFE = re.compile(rb"[^A-Za-z0-9_:-]")
_LONGEST_TOKEN = 200
_ALWAYS_WHOLE = frozenset({"type", "session", "turn", "time", "audience", "tenant", "cursor"})


def session_token(session: str) -> str:
    """The id as one token of a subject, so that a dot, a space or a wildcard in it means nothing."""
    raw = session.encode(errors="surrogatepass")
    token = _UNSAFE.sub(lambda match: b"%%%02X" % match[0][0], raw).decode()
    return token if len(token) <= _LONGEST_TOKEN else f"~{hashlib.sha256(raw).hexdigest()}"


def payload(event: Event, limit: int) -> bytes:
    """The event's JSON. One that is too large for the server is cut to fit: refused, it would block all after it."""
    record = event_to_dict(event)
    room = limit
    while len(encoded := json.dumps(record, separators=(",", ":")).encode()) > limit and room:
        room //= 2
        record = {name: value if name in _ALWAYS_WHOLE else _cut(value, room) for name, value in record.items()}
        record["truncated"] = True
    return encoded


def _cut(value: Any, room: int) -> Any:
    if isinstance(value, dict | list) and len(json.dumps(value)) > room:
        return type(value)()
    return value[:room] if isinstance(value, str) else value
