"""Reads a Chat Completions stream, in all the ways that servers bend it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ethos_runtime.providers import Chunk, Finish, TextChunk, ThinkingChunk, ToolCallChunk, stream_error

from .services import read_usage

_FINISHES = dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length")
_FINISHES |= dict.fromkeys(("content_filter", "safety", "sensitive", "refusal"), "refusal")
_FAILURES = (
    "error",
    "abort",
    "network_error",
    "insufficient_system_resource",
    "function_call_filter",
    "malformed_function_call",
)
_STILL_WORKING = TextChunk("")


class ChatReader:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._open: dict[object, _Call] = {}
        self._finish: str | None = None
        self._refused = self._spoke = False
        # Some servers send the whole message in place of its pieces, and some as well as them.
        self._whole: dict[str, Any] | None = None
        self._named_the_field = False
        # None until the server sends `reasoning_content`, and then whether any of it held text.
        self._reasoned: bool | None = None
        self._first_character = ""
        # What the server wants back on the assistant's message, as it was given.
        self._fields: dict[str, Any] = {}

    def read(self, event: dict[str, Any] | None) -> Iterable[Chunk]:
        """Nearly every event only has more of a text that has begun, and is spared the rest."""
        if event is None:
            return self._end()
        if self._first_character and len(choices := event.get("choices") or []) == 1:
            choice = choices[0]
            delta = choice.get("delta") or {}
            text = delta.get("content")
            has_more = choice.get("finish_reason") or "message" in choice or event.get("usage") or "error" in event
            if text and type(text) is str and len(delta) == 1 and not has_more and "type" not in event:
                return (TextChunk(text),)
        return self._read_all(event)

    def _read_all(self, event: dict[str, Any]) -> Iterator[Chunk]:
        if event.get("error") or event.get("type") == "error":
            raise stream_error(event.get("error") or event)
        if usage := event.get("usage"):
            yield read_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            if delta := choice.get("delta"):
                self._spoke |= bool(delta.get("content"))
                yield from self._delta(delta)
            self._whole = choice.get("message") or self._whole
            if reason := choice.get("finish_reason"):
                # Gemini adds its own cause after a colon.
                self._finish = str(reason).partition(":")[0].lower()
                if self._finish in _FAILURES:
                    raise stream_error(choice.get("error") or f"the reply ended with {reason!r}")

    def _delta(self, delta: dict[str, Any]) -> Iterator[Chunk]:
        if (thinking := delta.get("reasoning_content")) is not None:
            self._reasoned = self._reasoned or bool(thinking)
        if thinking:
            yield ThinkingChunk(str(thinking))
        elif thinking := delta.get("reasoning"):
            yield from self._thinking_in("reasoning", str(thinking))
        for detail in delta.get("reasoning_details") or ():
            _join_detail(self._fields.setdefault("reasoning_details", []), detail)
        if extra := delta.get("extra_content"):
            self._fields["extra_content"] = extra
        if isinstance(content := delta.get("content"), list):
            for part in content:
                if thinking := "".join(piece.get("text", "") for piece in part.get("thinking", ())):
                    yield from self._thinking_in("content", thinking)
                yield TextChunk(str(part.get("text") or ""))
        elif content:
            self._first_character = self._first_character or str(content).lstrip()[:1]
            yield TextChunk(str(content))
        if refusal := delta.get("refusal"):
            self._refused = True
            yield TextChunk(str(refusal))
        for piece in delta.get("tool_calls") or ():
            self._take_call(piece)
            yield _STILL_WORKING

    def _thinking_in(self, field: str, text: str) -> Iterator[Chunk]:
        """A server may refuse to get its reasoning back in another field."""
        if not self._named_the_field:
            self._named_the_field = True
            yield ThinkingChunk("", {"field": field})
        yield ThinkingChunk(text)

    def _take_call(self, piece: dict[str, Any]) -> None:
        """`index` and `id` may each be missing, blank or shared, so no one of them can be relied on."""
        function, index, id = piece.get("function") or {}, piece.get("index"), str(piece.get("id") or "").strip()
        name, arguments = str(function.get("name") or ""), function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._open.get((index, id) if id else index)
        if call is None and not name:
            call = self._open.get(index) or (self._calls[-1] if index is None and self._calls else None)
        if call is None or call.is_followed_by(name, arguments):
            repeats = call is not None and call.name == name and any(call.arguments)
            call = _Call(may_be_echo=repeats and (bool(id) or index is not None))
            self._calls.append(call)
        self._open[index] = self._open[index, id] = call
        call.repeats_name |= bool(name and call.name)
        call.id, call.name = call.id or id, call.name or name
        call.arguments.append(arguments)
        if extra := piece.get("extra_content"):
            call.provider_data = {"fields": {"extra_content": extra}}

    def _end(self) -> Iterator[Chunk]:
        if self._finish is None:
            return
        if self._whole and not (self._spoke or self._calls):
            calls = [call | {"index": index} for index, call in enumerate(self._whole.get("tool_calls") or ())]
            yield from self._delta(self._whole | {"tool_calls": calls})
        if self._first_character == "<" and not (self._reasoned or self._named_the_field):
            # Any thinking that the core finds in this reply came in tags, and this server may know no other way.
            yield ThinkingChunk("", {"field": "think_tags"})
        if self._reasoned is False:
            self._fields["reasoning_content"] = ""
        if self._fields:
            yield ThinkingChunk("", {"fields": self._fields})
        for call in self._calls:
            if (arguments := "".join(call.arguments)) or (call.name and not call.may_be_echo):
                yield ToolCallChunk(id=call.id, name=call.name, arguments=arguments, provider_data=call.provider_data)
        if self._finish == "tool_calls" and not self._calls:
            raise stream_error("the reply ended for a call that it does not hold")
        yield Finish("refusal" if self._refused else _FINISHES.get(self._finish, "stop"))


class _Call:
    def __init__(self, *, may_be_echo: bool) -> None:
        # It has the name, index and id of the call before it. Unless arguments follow, it is only that call's end.
        self.may_be_echo = may_be_echo
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.provider_data: Any = None
        self.repeats_name = False

    def is_followed_by(self, name: str, arguments: str) -> bool:
        """Whether a piece starts another call. A name usually does, but some servers put it on every piece."""
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        if self.repeats_name:
            return arguments.lstrip().startswith("{") and _is_json("".join(self.arguments))
        return not arguments or (any(self.arguments) and arguments.lstrip().startswith("{"))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _join_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """OpenRouter streams a reasoning block in pieces, with the signature on the last, and wants it back whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if key and not last.get("signature") and all(last.get(same) == piece.get(same) for same in ("type", "index")):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(dict(piece))
