"""The `ethos` module of a script: each tool as a function, and call, call_many, tools and describe."""

from __future__ import annotations

import _thread
import contextlib
import itertools
import json
import os
from types import ModuleType
from typing import Any, Callable, Iterable

from .. import framing

CHANNEL = 3
# A larger buffer would be mapped and unmapped for each read.
_READ_BYTES = 1 << 16

_encoder = json.JSONEncoder(allow_nan=False, ensure_ascii=False)
_ids = itertools.count(1)
_reader = framing.FrameReader()
_replies: dict[int, bytes] = {}
# Plain locks, because `threading` has work to do after each fork, which would add a quarter to the cost of a script.
_sending = _thread.allocate_lock()
_reading = _thread.allocate_lock()
# A held lock for each thread that waits while another reads.
_sleepers: list[_thread.LockType] = []
_owner: int | None = None


class ToolError(Exception):
    """A tool that was called as a function failed, or its result was cut."""

    __module__ = "ethos"

    def __init__(self, code: str, message: str = "", tool: str = "") -> None:
        super().__init__(code, message, tool)
        self.code, self.message, self.tool = code, message, tool

    def __str__(self) -> str:
        return f"{self.tool} ({self.code}): {self.message}"


def function_for(name: str) -> Callable[..., Any]:
    """Any name gives a function, since only the host knows the tools. A wrong one fails when it is called."""
    if name.startswith("__"):
        raise AttributeError(f"module 'ethos' has no attribute {name!r}")

    def function(*positional: Any, **keywords: Any) -> Any:
        (reply,) = _exchange([function_request(name, positional, keywords)])
        if not reply["ok"]:
            raise ToolError(reply["code"], reply["error"], name)
        return reply["result"]

    function.__name__ = function.__qualname__ = name
    return function


def call(*positional: Any, **keywords: Any) -> Any:
    """Run one tool: call(name, {key: value}) or call(name, key=value).

    Gives {ok, value, data, truncated} or {ok, error, code}, and never raises.
    """
    return _exchange([call_request(positional, keywords)])[0]


def call_many(calls: Iterable[Any]) -> list[Any]:
    """Run (name, args) pairs side by side. The results are in the same order."""
    try:
        pairs = iter(calls)
    except TypeError:
        return [_failure("invalid_input", "call_many takes a list of (name, args) pairs.")]
    return _exchange([pair_request(pair) for pair in pairs])


def tools(query: str = "") -> Any:
    """The name and summary of the callable tools that match the query, best first."""
    return _exchange([{"op": "tools", "query": query}])[0]


def describe(name: str) -> Any:
    """One tool's description, argument schema and result shape."""
    return _exchange([{"op": "describe", "name": name}])[0]


# It has none of this module's other names, which would hide the tools of the same names.
MODULE = ModuleType("ethos", __doc__)
vars(MODULE).update({member.__name__: member for member in (ToolError, call, call_many, tools, describe)})
vars(MODULE).update(__getattr__=function_for, __all__=[name for name in vars(MODULE) if not name.startswith("_")])


def function_request(name: str, positional: Iterable[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    return {"op": "call", "name": name, "args": keywords, "positional": list(positional)}


def call_request(positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """A tool may have arguments called `name` and `args`, so those are ours only where nothing else could be."""
    keywords = dict(keywords)
    name = positional[0] if positional else keywords.pop("name", None)
    args = positional[1] if len(positional) > 1 else None
    if len(positional) < 2 and list(keywords) == ["args"] and isinstance(keywords["args"], (dict, type(None))):
        args = keywords.pop("args")
    if len(positional) > 2 or (keywords and not isinstance(args, (dict, type(None)))):
        return {"op": "call", "name": name, "problem": "give them as one dict, or as keywords"}
    return {"op": "call", "name": name, "args": {**(args or {}), **keywords} if keywords else args}


def pair_request(pair: Any) -> dict[str, Any]:
    if isinstance(pair, (list, tuple)) and len(pair) in (1, 2):
        return {"op": "call", "name": pair[0], "args": pair[1] if len(pair) == 2 else None}
    return {"op": "call", "problem": "each entry must be a (name, args) pair"}


def _failure(code: str, error: str) -> dict[str, Any]:
    return {"ok": False, "error": error, "code": code}


def _frame(request_id: int, request: dict[str, Any]) -> bytes:
    try:
        payload = _encoder.encode(request).encode("utf-8", "backslashreplace")
        return framing.encode(framing.REQUEST, request_id, payload)
    except Exception as error:
        # The host still hears of it, since every attempt counts.
        name = request.get("name")
        stand_in = {
            "op": "call",
            "name": name[:100] if isinstance(name, str) else "",
            "problem": str(error)[:500],
        }
        return framing.encode(framing.REQUEST, request_id, json.dumps(stand_in).encode())


def _exchange(requests: list[dict[str, Any]]) -> list[Any]:
    ids = [next(_ids) for _ in requests]
    unsent = memoryview(b"".join(map(_frame, ids, requests)))
    try:
        if os.getpid() != _owner:
            raise OSError("only the script's own process can call tools; use threads")
        with _sending:
            while unsent:
                unsent = unsent[os.write(CHANNEL, unsent) :]
        return [json.loads(_reply(request_id).decode()) for request_id in ids]
    except (OSError, framing.FrameError) as error:
        return [_failure("execution_failed", f"The link to the host is broken: {error}") for _ in ids]


def _reply(request_id: int) -> bytes:
    """Waiting threads take turns at reading, and each files whatever arrives for the others."""
    while request_id not in _replies:
        if not _reading.acquire(False):
            _sleep_through_read(request_id)
            continue
        try:
            if request_id not in _replies:
                _read()
        finally:
            _reading.release()
            while _sleepers:
                with contextlib.suppress(IndexError):  # the next reader has woken the last one
                    _sleepers.pop().release()
    return _replies.pop(request_id)


def _read() -> None:
    if not (data := os.read(CHANNEL, _READ_BYTES)):
        raise OSError("it was closed")
    for _, number, payload in _reader.feed(data):
        _replies[number] = payload


def _sleep_through_read(request_id: int) -> None:
    sleeper = _thread.allocate_lock()
    sleeper.acquire()
    _sleepers.append(sleeper)
    if _reading.locked() and request_id not in _replies:  # or the read has ended meanwhile, and nobody would wake us
        sleeper.acquire()
