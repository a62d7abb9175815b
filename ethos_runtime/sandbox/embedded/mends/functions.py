"""Tools as functions, and `ethos.ToolError`.

Monty's modules cannot answer for any name, and a script cannot make a class of errors or give an error a member. So
the rewriter sends those uses here, and an error that Monty never raises stands in, with its members in its text.
"""

import binascii
import re
from typing import Any

import ethos  # type: ignore[import-not-found]

from .iterators import drained

ToolError = binascii.Incomplete


def named(name: str) -> Any:
    """`ethos.<name>`."""
    if name == "ToolError":
        return ToolError
    if name == "call_many":
        return lambda calls: ethos.call_many(drained(calls))
    if name in ("call", "tools", "describe"):
        return getattr(ethos, name)

    def function(*positional: Any, **keywords: Any) -> Any:
        reply = ethos.call_function(name, positional, keywords)
        if not reply["ok"]:
            raise ToolError(f"{name} ({reply['code']}): {reply['error']}")
        return reply["result"]

    return function


def member(owner: Any, name: str) -> Any:
    """`owner.<name>`, for the names that a ToolError and its class have."""
    if owner is ToolError and name == "__name__":
        return "ToolError"
    if isinstance(owner, ToolError) and (parts := re.match(r"(?s)(?P<tool>.*?) \((?P<code>.*?)\): ", str(owner))):
        return str(owner)[parts.end() :] if name == "message" else parts[name]
    return getattr(owner, name)
