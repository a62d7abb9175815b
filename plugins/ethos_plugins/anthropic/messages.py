"""Requests in the Messages format."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from ethos_runtime.providers import (
    Chunk,
    EncodingCache,
    HttpProvider,
    Image,
    Message,
    ModelSettings,
    Part,
    Request,
    Text,
    Thinking,
    ToolSpec,
    ToolUse,
    encode_json,
    sendable_image,
)

from .stream import MessagesReader

# The service's limit of 5 MiB applies to the base64 form.
_MAX_IMAGE_BYTES = 5 * 1024 * 1024 * 3 // 4
_CACHE = {"cache_control": {"type": "ephemeral"}}
_CACHE_ENDING = b',"cache_control":{"type":"ephemeral"}}'


class Messages(HttpProvider):
    last_events = ("message_stop",)

    def path(self) -> str:
        versioned = self.endpoint.base_url.partition("?")[0].rstrip("/").endswith("/v1")
        return "/messages" if versioned else "/v1/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def reader(self) -> Callable[[dict[str, Any] | None], Iterable[Chunk]]:
        return MessagesReader().read

    def unstreamed(self, reply: dict[str, Any]) -> list[dict[str, Any]]:
        if not isinstance(reply.get("content"), list):
            return []
        # With no index, each block ends where the next one starts.
        blocks = [{"type": "content_block_start", "content_block": block} for block in reply["content"]]
        end = {"stop_reason": reply.get("stop_reason") or "end_turn"}
        return [*blocks, {"type": "message_delta", "delta": end, "usage": reply.get("usage")}]

    def body(self, request: Request) -> bytes:
        settings = request.settings
        body = {"model": request.model, "stream": True, "max_tokens": _output_limit(request), **_thinking(settings)}
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        # The cache mark on the instructions covers the tools too, and outlives a change of context.
        system = [{"type": "text", "text": request.instructions, **_CACHE}] if request.instructions.strip() else []
        system += [{"type": "text", "text": request.context}] if request.context.strip() else []
        if system:
            body["system"] = system
        history = self._history(request.messages)
        return encode_json(body | settings.extra, tools=self._tools(request.tools), messages=history)

    def _history(self, messages: Sequence[Message]) -> list[bytes]:
        """Roles must alternate, so the results of one reply's calls and whatever the user adds form one message."""
        runs: list[tuple[bytes, list[bytes]]] = []
        for message, blocks in zip(messages, self._blocks(messages), strict=True):
            role = b"assistant" if message.role == "assistant" else b"user"
            if runs and runs[-1][0] == role:
                runs[-1][1].extend(blocks)
            elif blocks:
                runs.append((role, list(blocks)))
        # One mark writes this prompt to the cache. The other finds the last one, however many blocks back it is.
        for role, content in runs[-3:]:
            if role == b"user":
                content[-1] = content[-1][:-1] + _CACHE_ENDING
        return [b'{"role":"%b","content":[%b]}' % (role, b",".join(content)) for role, content in runs]

    @cached_property
    def _tools(self) -> EncodingCache[ToolSpec, bytes]:
        return EncodingCache(_tool)

    @cached_property
    def _blocks(self) -> EncodingCache[Message, list[bytes]]:
        return EncodingCache(_encode_blocks)


def _output_limit(request: Request) -> int:
    """The API has no default. Thinking counts against the limit, so a budget for it comes on top of ours."""
    roomy = "claude" in request.model and "claude-3" not in request.model
    settings = request.settings
    return settings.max_output_tokens or max(32_000 if roomy else 0, (settings.thinking_tokens or 0) + 8192)


def _thinking(settings: ModelSettings) -> dict[str, Any]:
    if settings.thinking_tokens:
        return {"thinking": {"type": "enabled", "budget_tokens": settings.thinking_tokens}}
    if settings.reasoning == "none":
        return {"thinking": {"type": "disabled"}}
    if settings.reasoning:
        effort = "low" if settings.reasoning == "minimal" else settings.reasoning
        return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}
    return {}


def _tool(tool: ToolSpec) -> bytes:
    schema = {"type": "object", **tool.input_schema}
    return encode_json({"name": tool.name, "description": tool.description, "input_schema": schema})


def _encode_blocks(message: Message) -> list[bytes]:
    blocks = _content(message.parts)
    if not blocks and message.role == "user":
        blocks = [{"type": "text", "text": "(empty)"}]
    return [encode_json(block) for block in blocks]


def _content(parts: Iterable[Part]) -> list[dict[str, Any]]:
    return [block for part in parts if (block := _block(part))]


def _block(part: Part) -> dict[str, Any] | None:
    """None for what the service would refuse: blank text, and thinking that it has not signed."""
    if isinstance(part, Image):
        part = sendable_image(part, _MAX_IMAGE_BYTES)
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} if part.text.strip() else None
    if isinstance(part, Image):
        return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.base64}}
    if isinstance(part, ToolUse):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.args}
    if isinstance(part, Thinking):
        match part.provider_data:
            case {"signature": signature}:
                return {"type": "thinking", "thinking": part.text, "signature": signature}
            case {"redacted": data}:
                return {"type": "redacted_thinking", "data": data}
        return None
    text = part.text if part.text.strip() else "(no output)"
    content = _content([Text(text=text), *part.images]) if part.images else text
    return {"type": "tool_result", "tool_use_id": part.call_id, "content": content, "is_error": part.is_error}
