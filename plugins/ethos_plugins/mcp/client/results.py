"""A server's result as ours: marked as untrusted for a model, exact for a script."""

import base64
import binascii
import json
from typing import Any

from mcp import types

from ethos_runtime import ToolContext, ToolResult
from ethos_runtime.providers import Image, sendable_image
from ethos_runtime.tools import mark_untrusted

# What every provider takes. An image that one refuses would stay in the history and fail each later request.
_MAX_IMAGE_BYTES = 3_750_000
_MAX_IMAGES = 8
_MAX_ERROR_BYTES = 2_000
# Room for the mark and the note of a cut.
_MARK_BYTES = 256


def convert_result(result: types.CallToolResult, ctx: ToolContext[Any], source: str | None) -> ToolResult:
    """A trusted server is no `source` of untrusted text."""
    texts, images = [], list[Image]()
    for block in result.content:
        if isinstance(block, types.ImageContent) and len(images) < _MAX_IMAGES and (image := _image(block)):
            images.append(image)
        else:
            texts.append(_text(block))
    data = result.structured_content
    value = "\n".join(texts) if texts or data is None else json.dumps(data, ensure_ascii=False)
    whole = value
    if texts and data is not None and not _repeats(texts, data):
        whole += "\n" + json.dumps(data, ensure_ascii=False)
    if result.is_error:
        message = whole or "The tool failed, and its server gave no reason."
        shown = message if ctx.parent_id else _marked(ctx.mask(message), source, _MAX_ERROR_BYTES)
        return ToolResult.failure("execution_failed", shown)
    room = ctx.files.options.max_output_bytes - _MARK_BYTES
    return ToolResult(text=_marked(ctx.mask(whole), source, room), value=value, data=data, images=tuple(images))


def _repeats(texts: list[str], data: Any) -> bool:
    """Whether the text already holds the structured content, as the protocol advises servers to arrange."""
    # The SDKs wrap what is no object as {"result": ...}, and send a list as one text for each item.
    bare = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    parsed = [_parsed(text) for text in texts]
    return data in parsed or bare in (*parsed, *texts, parsed, texts)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _marked(text: str, source: str | None, room: int) -> str:
    """Cut here, since a later cut would take the closing tag off."""
    if source is None:
        return text
    encoded = text.encode()
    room -= 3 * text[:room].lower().count("untrusted")  # a tag inside grows when it is escaped
    if len(encoded) <= room:
        return mark_untrusted(text, source)
    head = encoded[: max(room, 0)].decode(errors="ignore")
    note = f"[... output truncated: {len(head.encode())} of {len(encoded)} bytes shown ...]"
    return f"{mark_untrusted(head, source)}\n{note}"


def _image(block: types.ImageContent) -> Image | None:
    try:
        data = base64.b64decode(block.data)
    except (binascii.Error, ValueError):
        return None
    # With no type given, only its bytes can vouch for it.
    image = sendable_image(Image(data=data, media_type=""), _MAX_IMAGE_BYTES)
    return image if isinstance(image, Image) else None


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[link: {block.name} {block.uri}]"
        case types.EmbeddedResource():
            return f"[binary resource left out: {block.resource.uri}]"
    return f"[{block.type} left out: {block.mime_type}]"
