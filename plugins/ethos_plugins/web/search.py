"""`web_search`, through Brave, Tavily or SearXNG."""

import asyncio
import json
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from ethos_runtime import ToolContext, ToolError, ToolResult, tool
from ethos_runtime.tools import mark_untrusted

from .settings import Settings

_HOSTED = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}
_REPLY_BYTES = 4_000_000
_SET_UP = (
    "No search service is set up. Set BRAVE_API_KEY, TAVILY_API_KEY or SEARXNG_URL in the environment, or put "
    'provider = "searxng" and its base_url under [plugins.web] in ethos.toml.'
)


class Hit(TypedDict):
    title: str
    url: str
    snippet: str


class WebSearch:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @tool(toolset="web", read_only=True, untrusted=True, data=list[Hit])
    async def web_search(
        self,
        ctx: ToolContext[Any],
        query: Annotated[str, Meta(min_length=1, max_length=400)],
        max_results: Annotated[int, Meta(ge=1, le=20)] = 5,
    ) -> ToolResult:
        """Search the web. Gives a title, an address and a snippet for each result."""
        provider, base_url, key = await self._service()
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                # A script can hold a key that the model never saw.
                rows = await _ask(provider, base_url, key, ctx.mask(query), max_results)
        except TimeoutError:
            raise ToolError("timeout", f"{provider} gave no answer in {self._settings.timeout_s:g} s.") from None
        hits = list(_hits(ctx, rows))[:max_results]
        if not hits:
            withheld = " that this personality's network rules allow" if rows else ""
            return ToolResult(text=f"(no results{withheld})", data=[])
        value = "\n\n".join(f"{hit['title']}\n{hit['url']}\n{hit['snippet']}".strip() for hit in hits)
        return ToolResult(text=mark_untrusted(value, "web search"), value=value, data=hits)

    async def _service(self) -> tuple[str, str, str]:
        """The provider, its address and its key. With none named, the first that has what it needs."""
        settings = self._settings
        keys = {"brave": settings.brave_api_key, "tavily": settings.tavily_api_key}
        for name in [settings.provider] if settings.provider else [*_HOSTED, "searxng"]:
            if name in keys and (key := await keys[name].fetch()):
                return name, settings.base_url or _HOSTED[name], key
            if name == "searxng" and (url := settings.base_url or os.environ.get("SEARXNG_URL")):
                return name, url, ""
        if settings.provider in _HOSTED:
            raise ToolError("not_configured", f"{settings.provider} needs a key. {_key_advice(settings.provider)}")
        raise ToolError("not_configured", _SET_UP)


async def _ask(provider: str, base_url: str, key: str, query: str, count: int) -> list[Any]:
    from .http import parse_url, send

    try:
        base = parse_url(base_url)
    except ToolError:
        raise ToolError("not_configured", f"The address of {provider} must start with http:// or https://.") from None
    headers, body = {"Accept": "application/json"}, None
    if provider == "brave":
        url = (base / "res/v1/web/search").with_query(q=query, count=count)
        headers["X-Subscription-Token"] = key
    elif provider == "tavily":
        url, body = base / "search", {"query": query, "max_results": count}
        headers["Authorization"] = f"Bearer {key}"
    else:
        url = (base / "search").with_query(q=query, format="json")
    response = await send("POST" if body else "GET", url, headers, _REPLY_BYTES, json=body)
    if response.status != 200:
        raise _refusal(provider, response.status)
    try:
        reply = json.loads(response.body)
        # Brave leaves the section out when it finds nothing.
        rows = (reply.get("web") or {"results": []})["results"] if provider == "brave" else reply["results"]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        rows = None
    if not isinstance(rows, list):
        raise ToolError("http_error", f"{url.host} did not answer as {provider} does. Check base_url.")
    return rows


def _refusal(provider: str, status: int) -> ToolError:
    said = f"{provider} answered {status}."
    if status == 429:
        return ToolError("rate_limited", f"{said} Wait before searching again.", status=status)
    if provider == "tavily" and status in (432, 433):
        advice = "The account's usage limit is spent, so searching again will not help until its owner raises it."
        return ToolError("http_error", f"{said} {advice}", status=status)
    if provider == "searxng" and status == 403:
        return ToolError("not_configured", f"{said} Add json to search.formats in its settings.yml.", status=status)
    if provider in _HOSTED and status in (401, 403, 422):
        return ToolError("http_error", f"{said} The key may be wrong. {_key_advice(provider)}", status=status)
    return ToolError("http_error", f"{said} Try again later, or check the service.", status=status)


def _key_advice(provider: str) -> str:
    return f"Set {provider.upper()}_API_KEY, or {provider}_api_key under [plugins.web]."


def _hits(ctx: ToolContext[Any], rows: list[Any]) -> Iterator[Hit]:
    from .http import parse_url

    for row in rows[:100]:
        if not (isinstance(row, dict) and isinstance(row.get("url"), str) and len(row["url"]) <= 2000):
            continue
        try:
            url = parse_url(row["url"])
        except ToolError:
            continue
        if ctx.policy.network.permits(url.raw_host or ""):
            snippet = row.get("content") or row.get("description")
            yield Hit(title=_plain(ctx, row.get("title"), 300), url=str(url), snippet=_plain(ctx, snippet, 1000))


def _plain(ctx: ToolContext[Any], text: object, limit: int) -> str:
    """One line, without the markup that highlights the query's words."""
    from html import unescape

    words = unescape(re.sub(r"</?(?:strong|b|em)>", "", text)).split() if isinstance(text, str) else []
    return ctx.mask(" ".join(words))[:limit]
