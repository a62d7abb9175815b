"""The services that get more than the common form of a request, and what both of OpenAI's formats share."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ethos_runtime.providers import (
    Document,
    HttpProvider,
    Image,
    ModelSettings,
    Text,
    ToolSpec,
    Usage,
    sendable_image,
    sendable_tool,
)

OPENAI_URL = "https://api.openai.com/v1"
GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
OPENROUTER_URL = "https://openrouter.ai/api/v1"

_MAX_IMAGE_BYTES = 15_000_000
_MOST_TOOLS = 128
_OPENAI = re.compile(r"https://([\w-]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE)
_AZURE = re.compile(
    r"https://[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us)(:443)?/openai\b", re.IGNORECASE
)
_JSON_WEB_TOKEN = re.compile(r"eyJ[\w-]*\.[\w-]+\.[\w-]+")
_ALWAYS_REASONING = re.compile(r"o[134](-|$)|gpt-5(-|$)|gpt-6-astra|gpt-6\.\d+-(astra|sol)")


def is_openai(url: str) -> bool:
    """At its main address or a regional one."""
    return bool(_OPENAI.match(url))


def serves_openai_models(url: str) -> bool:
    return is_openai(url) or bool(_AZURE.match(url))


class OpenAiFormat(HttpProvider):
    """What a server refuses in either of OpenAI's formats."""

    def headers(self, key: str | None) -> dict[str, str]:
        """Outside /openai/v1, Azure takes a key only in a header of its own, and an Entra token only as a bearer."""
        if key and self._is_older_azure and not _JSON_WEB_TOKEN.fullmatch(key):
            return {"api-key": key}
        return super().headers(key)

    @cached_property
    def _is_older_azure(self) -> bool:
        url = self.endpoint.base_url
        return "/openai/deployments/" in url or (bool(_AZURE.match(url)) and "/openai/v1" not in url)

    def refused_setting(self, model: str, settings: ModelSettings) -> str | None:
        if settings.reasoning == "none" and _ALWAYS_REASONING.match(model.removeprefix("openai/")):
            return 'this model always reasons. Set reasoning = "low" in place of "none".'
        return None

    def takes_pdfs(self, model: str) -> bool:
        """Few of the servers that copy these formats take files. For one that does, set `pdfs = true`."""
        return self.name in ("openai", "openrouter") or serves_openai_models(self.endpoint.base_url)

    def unusable_tools(self, model: str, tools: Sequence[ToolSpec]) -> dict[str, str]:
        """Most servers copy OpenAI's limit on the number of tools. Those of MCP servers are the first to give way."""
        reasons = super().unusable_tools(model, tools)
        routed_elsewhere = self.name == "openrouter" and not model.startswith("openai/")
        if len(tools) > _MOST_TOOLS and not (routed_elsewhere or self.name in ("gemini", "ollama")):
            names = [tool.name for tool in tools if tool.name not in reasons]
            names.sort(key=lambda name: name.startswith("mcp__"))
            reasons |= dict.fromkeys(names[_MOST_TOOLS:], f"a request holds at most {_MOST_TOOLS} tools")
        return reasons


def file_fields(pdf: Document) -> dict[str, str]:
    """The service goes by the name's ending."""
    name = pdf.name if pdf.name.lower().endswith(".pdf") else f"{pdf.name}.pdf"
    return {"filename": name, "file_data": f"data:application/pdf;base64,{pdf.base64}"}


def image_url(image: Image) -> str | Text:
    """A data URL, or a note in place of an image that cannot be sent."""
    part = sendable_image(image, _MAX_IMAGE_BYTES)
    return part if isinstance(part, Text) else f"data:{part.media_type};base64,{part.base64}"


def function_of(tool: ToolSpec) -> dict[str, Any]:
    tool = sendable_tool(tool)
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}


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
