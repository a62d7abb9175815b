"""Makes a stored transcript valid for a provider. The transcript itself is never changed."""

from collections.abc import Sequence

from attrs import evolve

from ..providers import Image, Message, Text, Thinking, ToolReply
from ..tools import ToolResult
from ..tools.dispatcher import INTERRUPTED


def reply_message(call_id: str, result: ToolResult, turn: str | None = None) -> Message:
    reply = ToolReply(call_id=call_id, text=result.text, is_error=result.is_error, images=result.images)
    return Message(role="tool", parts=(reply,), turn=turn)


def for_model(transcript: Sequence[Message], model: str) -> list[Message]:
    """Each call is followed by exactly one result, in the calls' order, and no message is empty."""
    replies = {
        message.parts[0].call_id: message
        for message in transcript
        if message.role == "tool" and isinstance(message.parts[0], ToolReply)
    }
    valid = []
    for message in transcript:
        if message.role == "user":
            valid.append(message)
        elif message.role == "assistant":
            message = message if message.model == model else _without_provider_data(message)
            if calls := message.calls:
                valid += [
                    message,
                    *(replies.get(call.id) or reply_message(call.id, INTERRUPTED) for call in calls),
                ]
            elif message.text.strip():
                valid.append(message)
    return valid


def _without_provider_data(message: Message) -> Message:
    """Another model's reasoning and signatures would be refused."""
    parts = [
        part if isinstance(part, Image | ToolReply) or part.provider_data is None else evolve(part, provider_data=None)
        for part in message.parts
        if not isinstance(part, Thinking) and not (isinstance(part, Text) and not part.text.strip())
    ]
    return message if tuple(parts) == message.parts else evolve(message, parts=tuple(parts))
