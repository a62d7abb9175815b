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
from .failures import stream_error
from .http import HttpClient, trusted_authorities
from .http_provider import HttpProvider
from .messages import (
    Document,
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
from .schemas import sendable_tool
from .settings import Endpoint, ModelSettings, Price
from .wire import EncodingCache, encode_json, sendable_image

__all__ = [
    "Chunk",
    "Document",
    "EncodingCache",
    "Endpoint",
    "Finish",
    "HttpClient",
    "HttpProvider",
    "Image",
    "Message",
    "ModelInfo",
    "ModelSettings",
    "Part",
    "Price",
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
    "encode_json",
    "message_from_dict",
    "message_to_dict",
    "sendable_image",
    "sendable_tool",
    "stream_error",
    "trusted_authorities",
]
