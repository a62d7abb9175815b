"""Reads a request of either of OpenAI's APIs as a history, a new message and instructions."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import frozen

from ..chats import NOT_INLINE, ChatEntry, EncodedFile, Part, Unusable, parts_of
from ..refusal import Refusal
from .shapes import ChatRequest, ResponseRequest

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


@frozen(kw_only=True)
class ChatPrompt:
    system: list[ChatEntry]
    earlier: list[ChatEntry]
    last: ChatEntry
    wants_json: bool
    schema: dict[str, Any] | None

    @property
    def is_housekeeping(self) -> bool:
        """Open WebUI asks for a chat's title, tags and follow-ups in this form, and quotes the chat in it."""
        return not self.earlier and self.last.text.startswith("### Task:") and "<chat_history>" in self.last.text


def chat_prompt(request: ChatRequest) -> ChatPrompt:
    entries = [_entry(f"messages[{index}]", message) for index, message in enumerate(request.messages)]
    form = request.response_format
    return _prompt(
        entries, form.type if form else "text", form.json_schema.schema if form and form.json_schema else None
    )


def response_prompt(request: ResponseRequest, replies: Mapping[str, str]) -> ChatPrompt:
    """`replies` has the text of the earlier answers that the input names by their ids."""
    items = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
    entries = [ChatEntry(place="instructions", role="system", parts=[request.instructions or ""])]
    for index, item in enumerate(items):
        if message := _as_message(item, replies):
            entries.append(_entry(f"input[{index}]", message))
    form = request.text.format if request.text else None
    return _prompt(entries, form.type if form else "text", form.schema if form else None)


def referred_to(item: Mapping[str, Any]) -> str | None:
    """The id of the stored item that this one stands for. A reference need not state its type."""
    is_reference = item.get("type") == "item_reference" or item.keys() <= {"id", "type"}
    return item["id"] if is_reference and isinstance(item.get("id"), str) else None


def _prompt(entries: list[ChatEntry], form: str, schema: dict[str, Any] | None) -> ChatPrompt:
    talk = [entry for entry in entries if entry.role != "system"]
    if not talk or talk[-1].role != "user":
        raise Refusal(400, "The last message must be the user's, with some text or a file.")
    return ChatPrompt(
        system=[entry for entry in entries if entry.role == "system"],
        earlier=talk[:-1],
        last=talk[-1],
        wants_json=form != "text",
        schema=schema if form == "json_schema" else None,
    )


def _as_message(item: Mapping[str, Any], replies: Mapping[str, str]) -> Mapping[str, Any] | None:
    """None for another model's reasoning or call, as Chat Completions' `tool_calls` are passed over."""
    if id := referred_to(item):
        gone = Unusable("The server has no answer with this id. It may have been erased or pruned.")
        return {"role": "assistant", "content": replies.get(id, gone)}
    match item:
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            return {"role": "tool", "content": item.get("output")}
        case {"type": "reasoning" | "function_call" | "custom_tool_call"}:
            return None
    return item


def _entry(place: str, message: Mapping[str, Any]) -> ChatEntry:
    if not isinstance(role := message.get("role"), str) or role not in _ROLES:
        return ChatEntry(
            place=place, role="assistant", parts=[Unusable("It is of a kind that the server cannot read.")]
        )
    parts = parts_of(message.get("content"), _part)
    return ChatEntry(place=place, role=_ROLES[role], parts=parts, name=message.get("name"))


def _part(part: object) -> Part:
    match part:
        case str() | Unusable():
            return part
        case {"type": "text" | "input_text" | "output_text", "text": str(text)} | {"refusal": str(text)}:
            return text
        case {"image_url": str(url) | {"url": str(url)}}:
            return EncodedFile(url) if url.startswith("data:") else NOT_INLINE
        case {"file": {"file_data": str(data), **file}} | {"file_data": str(data), **file}:
            return EncodedFile(data, name=file.get("filename"))
        case {"input_audio": {"data": str(data), "format": str(kind)}}:
            return EncodedFile(data, f"audio/{kind}")
        case {"type": "image_url" | "input_image" | "file" | "input_file"}:
            return NOT_INLINE
    return Unusable("A message's content can be only text, images, audio and files.")
