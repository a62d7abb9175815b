"""Requests in the Messages format."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from ethos_runtime.providers import (
    Chunk,
    Document,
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

from . import claude
from .prefixes import EncodedMessage, check_prefixes, digest_of
from .stream import MessagesReader
from .tools import EncodedTool, encode_tool, rename_keys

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
        end = {"stop_reason": reply.get("stop_reason") or "end_turn", "stop_details": reply.get("stop_details")}
        return [*blocks, {"type": "message_delta", "delta": end, "usage": reply.get("usage")}]

    def refused_setting(self, model: str, settings: ModelSettings) -> str | None:
        return claude.refused_setting(model, settings)

    def takes_pdfs(self, model: str) -> bool:
        return True

    def body(self, request: Request) -> bytes:
        return self.exchange(request)[0]

    def exchange(self, request: Request) -> tuple[bytes, Callable[[dict[str, Any] | None], Iterable[Chunk]]]:
        tools, messages = self._tools(request.tools), self._messages(request.messages)
        fields = _fields(request)
        opening = digest_of([encode_json(fields.get("system")), *(tool.digest for tool in tools)])
        valid_from, prefix = check_prefixes(opening, messages)
        thinking_from = valid_from if claude.binds_thinking(request.model) else 0
        blocks = [one.blocks if index >= thinking_from else one.without_thinking for index, one in enumerate(messages)]
        body = encode_json(fields, tools=(tool.data for tool in tools), messages=_history(request.messages, blocks))
        real_names = {spec.name: tool.real_names for spec, tool in zip(request.tools, tools, strict=True)}
        return body, MessagesReader(prefix, real_names).read

    @cached_property
    def _tools(self) -> EncodingCache[ToolSpec, EncodedTool]:
        return EncodingCache(encode_tool)

    @cached_property
    def _messages(self) -> EncodingCache[Message, EncodedMessage]:
        return EncodingCache(_encode_message)


def _fields(request: Request) -> dict[str, Any]:
    """All of the body but its tools and messages."""
    model, settings = request.model, request.settings
    body = {"model": model, "stream": True, "max_tokens": claude.output_limit(model, settings)}
    body |= claude.thinking_fields(model, settings)
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    # The cache mark on the instructions covers the tools too, and outlives a change of context.
    system = [{"type": "text", "text": request.instructions, **_CACHE}] if request.instructions.strip() else []
    system += [{"type": "text", "text": request.context}] if request.context.strip() else []
    if system:
        body["system"] = system
    return body | settings.extra


def _history(messages: Sequence[Message], encoded: Sequence[list[bytes]]) -> list[bytes]:
    """Roles must alternate, so the results of one reply's calls and whatever the user adds form one message."""
    runs: list[tuple[bytes, list[bytes]]] = []
    for message, blocks in zip(messages, encoded, strict=True):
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


def _encode_message(message: Message) -> EncodedMessage:
    content = _content(message.parts)
    if not content and message.role == "user":
        content = [{"type": "text", "text": "(empty)"}]
    blocks = [encode_json(block) for block in content]
    plain = [data for data, block in zip(blocks, content, strict=True) if not block["type"].endswith("thinking")]
    kept = (part.provider_data for part in message.parts if isinstance(part, Thinking))
    return EncodedMessage(
        blocks=blocks,
        without_thinking=plain,
        digest=digest_of([message.role.encode(), *plain]),
        prefix=next((data.get("prefix") for data in kept if isinstance(data, dict)), None),
    )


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
    if isinstance(part, Document):
        source = {"type": "base64", "media_type": "application/pdf", "data": part.base64}
        return {"type": "document", "source": source, "title": part.name}
    if isinstance(part, ToolUse):
        aliases = part.provider_data.get("aliases") if isinstance(part.provider_data, dict) else None
        args = rename_keys(part.args, aliases) if aliases else part.args
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": args}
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
