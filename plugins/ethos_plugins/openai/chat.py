"""The Chat Completions wire format."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from ethos_runtime.providers import (
    Chunk,
    Endpoint,
    Finish,
    HttpClient,
    Image,
    Message,
    ModelInfo,
    ProviderError,
    Request,
    Text,
    TextChunk,
    ThinkingChunk,
    ToolCallChunk,
    ToolReply,
    Usage,
)

_FINISH_REASONS = {"length": "length", "content_filter": "refusal"}


class ChatCompletions:
    def __init__(self, name: str, endpoint: Endpoint, http: HttpClient, *, official: bool) -> None:
        self.name = name
        self.secrets = [endpoint.api_key] if endpoint.api_key else []
        self._key = endpoint.api_key.reveal() if endpoint.api_key else None
        self._key_name = (endpoint.api_key and endpoint.api_key.env) or f"api_key under [providers.{name}]"
        self._url = endpoint.base_url.rstrip("/") + "/chat/completions"
        self._http, self._official = http, official
        self.default_model = "gpt-5" if name == "openai" and self._key else None

    def info(self, model: str) -> ModelInfo:
        return ModelInfo()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        if self._official and not self._key:
            raise ProviderError("auth", message=f"There is no API key. Set {self._key_name}.")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        body = json.dumps(self._body(request), separators=(",", ":")).encode()
        calls, finish = _Calls(), None
        async with aclosing(self._http.events(self._url, body, headers, key_name=self._key_name)) as groups:
            async for events in groups:
                for event in events:
                    if error := event.get("error"):
                        said = error.get("message") if isinstance(error, dict) else error
                        raise ProviderError("server", message=f"The server reported an error: {said}")
                    if usage := event.get("usage"):
                        yield _usage(usage)
                    for choice in event.get("choices") or ():
                        delta = choice.get("delta") or {}
                        if thinking := delta.get("reasoning_content"):
                            yield ThinkingChunk(thinking)
                        if text := delta.get("content") or delta.get("refusal"):
                            yield TextChunk(text)
                        for piece in delta.get("tool_calls") or ():
                            calls.take(piece)
                        finish = choice.get("finish_reason") or finish
        if finish:
            for call in calls.finished():
                yield call
            yield Finish(_FINISH_REASONS.get(finish, "stop"))

    def _body(self, request: Request) -> dict[str, Any]:
        system = "\n\n".join(filter(None, (request.instructions, request.context)))
        body: dict[str, Any] = {
            "model": request.model,
            "messages": [{"role": "system", "content": system}] * bool(system) + list(map(_message, request.messages)),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.input_schema,
                    },
                }
                for tool in request.tools
            ]
        if (limit := request.settings.max_output_tokens) is not None:
            body["max_completion_tokens" if self._official else "max_tokens"] = limit
        if request.settings.temperature is not None:
            body["temperature"] = request.settings.temperature
        return body


class _Calls:
    """Joins the pieces of streamed calls. Servers differ on `index` and `id`, so a name is what starts a call."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, str, list[str]]] = []
        self._open: dict[object, list[str]] = {}

    def take(self, piece: dict[str, Any]) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        if function.get("name") or index not in self._open:
            self._open[index] = []
            self._calls.append((piece.get("id") or "", function.get("name") or "", self._open[index]))
        if arguments := function.get("arguments"):
            self._open[index].append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def finished(self) -> Iterator[ToolCallChunk]:
        return (ToolCallChunk(id=id, name=name, arguments="".join(pieces)) for id, name, pieces in self._calls)


def _usage(usage: dict[str, Any]) -> Usage:
    return Usage(
        input_tokens=usage.get("prompt_tokens") or 0,
        output_tokens=usage.get("completion_tokens") or 0,
        cache_read_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
    )


def _message(message: Message) -> dict[str, Any]:
    if isinstance(reply := message.parts[0], ToolReply):
        return {"role": "tool", "tool_call_id": reply.call_id, "content": reply.text}
    wire: dict[str, Any] = {"role": message.role, "content": message.text or None}
    if any(isinstance(part, Image) for part in message.parts):
        wire["content"] = [_content(part) for part in message.parts if isinstance(part, Text | Image)]
    if calls := message.calls:
        wire["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.args)},
            }
            for call in calls
        ]
    return wire


def _content(part: Text | Image) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.base64}"}}
