"""Reads a Responses stream."""

import json
from collections.abc import Iterator
from typing import Any

from ethos_runtime.providers import (
    Chunk,
    Finish,
    ProviderError,
    TextChunk,
    ThinkingChunk,
    ToolCallChunk,
    stream_error,
)

from .services import read_usage

_CUT_SHORT = {"max_output_tokens": "length", "max_tokens": "length", "content_filter": "refusal"}
_STILL_WORKING = TextChunk("")


class ResponsesReader:
    """Words are passed on as they come. Calls are taken whole from their items, so ids and indexes do not matter."""

    def __init__(self) -> None:
        # The types of the items whose words have been passed on, and which have not ended yet.
        self._streamed: set[str] = set()
        self._ended: list[object] = []
        self._refused = False

    def read(self, event: dict[str, Any] | None) -> Iterator[Chunk]:
        if event is None:
            return
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed.add("message")
                yield TextChunk(str(event["delta"] or ""))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed.add("reasoning")
                yield ThinkingChunk(str(event["delta"] or ""))
            case "response.reasoning_summary_part.added" if "reasoning" in self._streamed:
                yield ThinkingChunk("\n\n")
            case "response.output_item.added" | "response.function_call_arguments.delta":
                yield _STILL_WORKING
            case "response.output_item.done":
                self._ended.append(event["item"].get("type"))
                yield from self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                yield from self._end(event.get("response") or {}, kind.removeprefix("response."))
            case kind if kind == "error" or event.get("error"):
                raise stream_error(event.get("error") or event)

    def _item(self, item: dict[str, Any]) -> Iterator[Chunk]:
        kind = item.get("type", "")
        streamed = kind in self._streamed
        self._streamed.discard(kind)
        kept = {"item": {key: item[key] for key in ("id", "phase") if item.get(key)}}
        if kind == "reasoning":
            yield ThinkingChunk("" if streamed else _words(item.get("summary") or item.get("content")), {"item": item})
        elif kind == "message":
            self._refused |= any(part.get("type") == "refusal" for part in item.get("content") or ())
            yield TextChunk("" if streamed else _words(item.get("content")), kept)
        elif kind == "function_call":
            arguments = item.get("arguments") or ""
            yield ToolCallChunk(
                id=str(item.get("call_id") or ""),
                name=str(item.get("name") or ""),
                arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
                provider_data=kept,
            )

    def _end(self, response: dict[str, Any], outcome: str) -> Iterator[Chunk]:
        outcome = str(response.get("status") or outcome) if outcome == "completed" else outcome
        if outcome in ("failed", "cancelled") or response.get("error"):
            raise stream_error(response.get("error"))
        # An item that was cut short, or that a server never announced, is only in this list.
        for item in response.get("output") or ():
            if item.get("type") in self._ended:
                self._ended.remove(item.get("type"))
            else:
                yield from self._item(item)
        if usage := response.get("usage"):
            yield read_usage(usage, "input_tokens", "output_tokens")
        if outcome != "incomplete":
            yield Finish("refusal" if self._refused else "stop")
        elif (reason := (response.get("incomplete_details") or {}).get("reason")) in _CUT_SHORT:
            yield Finish(_CUT_SHORT[reason])
        else:
            raise ProviderError("incomplete", message=f"The model's reply was cut off ({reason or 'no reason given'}).")


def _words(parts: list[dict[str, Any]] | None) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts or ())
