"""The services that get more than the common form of a request, and what both of OpenAI's formats share."""

from typing import Any

from ethos_runtime.providers import Image, Text, ToolSpec, Usage, sendable_image

OPENAI_URL = "https://api.openai.com/v1"
GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
OPENROUTER_URL = "https://openrouter.ai/api/v1"

_MAX_IMAGE_BYTES = 15_000_000


def image_url(image: Image) -> str | Text:
    """A data URL, or a note in place of an image that cannot be sent."""
    part = sendable_image(image, _MAX_IMAGE_BYTES)
    return part if isinstance(part, Text) else f"data:{part.media_type};base64,{part.base64}"


def function_of(tool: ToolSpec) -> dict[str, Any]:
    """OpenAI refuses a schema without `properties`, which is how many MCP servers describe no arguments."""
    schema = {"type": "object", "properties": {}, **tool.input_schema}
    return {"name": tool.name, "description": tool.description, "parameters": schema}


def cache_key(session: str) -> str:
    """Sends a session's requests to the machine that holds its prefix, without giving away the session's id."""
    import hashlib

    return hashlib.sha256(session.encode(errors="replace")).hexdigest()[:32]


def read_usage(usage: dict[str, Any], prompt: str, answer: str) -> Usage:
    """The two formats differ in the names of the counts."""
    details = usage.get(f"{prompt}_details") or {}
    sent, cost = int(usage.get(prompt) or 0), usage.get("cost")
    return Usage(
        input_tokens=sent,
        # Some services count reasoning in the total alone, and bill it as output.
        output_tokens=max(int(usage.get(answer) or 0), int(usage.get("total_tokens") or 0) - sent if sent else 0),
        cache_read_tokens=int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        cache_write_tokens=int(details.get("cache_write_tokens") or 0),
        # With the user's own upstream key, OpenRouter reports only its fee.
        cost_usd=float(cost) if isinstance(cost, int | float) and cost > 0 and not usage.get("is_byok") else None,
    )
