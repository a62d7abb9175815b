"""The provider contract: messages, chunks and errors, with helpers for providers that speak HTTP."""

from .contract import (
    Chunk,
    Finish,
    ModelInfo,
    Provider,
    ProviderError,
    Request,
    TextChunk,
    ThinkingChunk,
    ToolCallChunk,
    ToolSpec,
    Usage,
)
from .http import HttpClient
from .messages import (
    Image,
    Message,
    Part,
    Text,
    Thinking,
    ToolReply,
    ToolUse,
    message_from_dict,
    message_to_dict,
)
from .settings import Endpoint, ModelSettings

__all__ = [
    "Chunk",
    "Endpoint",
    "Finish",
    "HttpClient",
    "Image",
    "Message",
    "ModelInfo",
    "ModelSettings",
    "Part",
    "Provider",
    "ProviderError",
    "Request",
    "Text",
    "TextChunk",
    "Thinking",
    "ThinkingChunk",
    "ToolCallChunk",
    "ToolReply",
    "ToolSpec",
    "ToolUse",
    "Usage",
    "message_from_dict",
    "message_to_dict",
]
