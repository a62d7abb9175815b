"""Reads a Messages stream."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ethos_runtime.providers import (
    Chunk,
    Finish,
    ProviderError,
    TextChunk,
    ThinkingChunk,
    ToolCallChunk,
    Usage,
    stream_error,
)

from .tools import rename_keys

_FINISHES = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
# A reply that ends so is no answer, and none of its calls may run.
_UNUSABLE = {
    "schema_enforcement_failed": "the reply did not fit its schema",
    "server_timeout": "the reply ran out of time",
    "pause_turn": "the reply was left unfinished",
    "compaction": "the reply was left unfinished",
}
_STILL_WORKING = TextChunk("")


class MessagesReader:
    """`prefix` is stored with each thinking block. `real_names` undoes the aliases in each tool's arguments."""

    def __init__(self, prefix: str | None = None, real_names: Mapping[str, dict[str, str]] | None = None) -> None:
        self._prefix, self._real_names = prefix, real_names or {}
        # By index: each open block, with the pieces of its arguments or of its signature.
        self._open: dict[object, tuple[dict[str, Any], list[str]]] = {}
        self._counts: dict[str, Any] = {}
        self._finish: str | None = None
        self._explanation = ""
        self._called = False

    def read(self, event: dict[str, Any] | None) -> Iterator[Chunk]:
        if event is None:
            yield from self._end()
            return
        match event.get("type"):
            case "content_block_delta":
                yield self._delta(event.get("index"), event["delta"])
            case "content_block_start":
                yield from self._close(event.get("index"))
                block = event["content_block"]
                self._open[event.get("index")] = block, []
                yield ThinkingChunk(str(block.get("thinking") or ""))
                yield TextChunk(str(block.get("text") or ""))
            case "content_block_stop":
                yield from self._close(event.get("index"))
            case "message_start":
                yield self._count((event.get("message") or {}).get("usage"))
            case "message_delta":
                yield self._count(event.get("usage"))
                delta = event.get("delta") or {}
                self._finish = delta.get("stop_reason") or self._finish
                self._explanation = str((delta.get("stop_details") or {}).get("explanation") or self._explanation)
            case "ping" if self._open:
                # Thinking that is not shown sends nothing else, for minutes on end.
                yield _STILL_WORKING
            case kind if kind == "error" or event.get("error"):
                raise stream_error(event.get("error") or event)

    def _delta(self, index: object, delta: dict[str, Any]) -> Chunk:
        match delta.get("type"):
            case "text_delta":
                return TextChunk(str(delta["text"] or ""))
            case "thinking_delta":
                return ThinkingChunk(str(delta["thinking"] or ""))
            case "signature_delta":
                self._open[index][1].append(delta["signature"])
            case "input_json_delta":
                piece = delta["partial_json"]
                self._open[index][1].append(piece if isinstance(piece, str) else json.dumps(piece))
        return _STILL_WORKING

    def _close(self, index: object) -> Iterator[Chunk]:
        block, pieces = self._open.pop(index, ({}, []))
        joined = "".join(pieces)
        match block.get("type"):
            case "tool_use":
                self._called = True
                yield self._call(block, joined or (json.dumps(block["input"]) if block.get("input") else ""))
            case "thinking" if signature := joined or block.get("signature"):
                yield ThinkingChunk("", {"signature": signature, "prefix": self._prefix})
            case "redacted_thinking":
                yield ThinkingChunk("", {"redacted": block["data"], "prefix": self._prefix})

    def _call(self, block: dict[str, Any], arguments: str) -> ToolCallChunk:
        name, kept = str(block.get("name") or ""), None
        if real_names := self._real_names.get(name):
            kept = {"aliases": {real: alias for alias, real in real_names.items()}}
            with suppress(ValueError, RecursionError):  # the core tells the model what is wrong with them
                arguments = json.dumps(rename_keys(json.loads(arguments), real_names))
        return ToolCallChunk(id=str(block.get("id") or ""), name=name, arguments=arguments, provider_data=kept)

    def _count(self, usage: dict[str, Any] | None) -> Usage:
        """Later counts are totals so far, and may leave out those that have not changed."""
        self._counts |= {name: count for name, count in (usage or {}).items() if count}
        fresh, read, written, output = (
            int(self._counts.get(f"{name}_tokens", 0))
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        return Usage(
            input_tokens=fresh + read + written,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

    def _end(self) -> Iterator[Chunk]:
        if self._finish is None:
            return
        if cause := _UNUSABLE.get(self._finish):
            raise ProviderError("incomplete", message=f"The server said that {cause} ({self._finish}).")
        for index in list(self._open):
            yield from self._close(index)
        if self._finish == "tool_use" and not self._called:
            raise stream_error("the reply ended for a call that it does not hold")
        yield Finish(_FINISHES.get(self._finish, "stop"), self._explanation)
