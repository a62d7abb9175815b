"""`session_search`."""

import re
from typing import Annotated, Any

from attrs import evolve
from msgspec import Meta

from ethos_runtime import ToolContext, ToolResult, tool
from ethos_runtime.store import SearchHit
from ethos_runtime.tools import effect_of, mark_untrusted

from .settings import Settings

_EXCERPT_CHARS = 600
# The running turn's own messages match too, and are dropped.
_SPARE_HITS = 5


class SessionSearch:
    def __init__(self, settings: Settings) -> None:
        self._whole_tenant = settings.search_scope == "tenant"

    @tool(toolset="memory", effect=effect_of("memory", repeats_model=True), read_only=True, data=list[SearchHit])
    async def session_search(
        self,
        ctx: ToolContext[Any],
        query: Annotated[str, Meta(min_length=1, max_length=500)],
        limit: Annotated[int, Meta(ge=1, le=50)] = 10,
    ) -> ToolResult:
        """Search earlier messages, including those that are no longer in your context.

        Args:
            query: Plain words. A message must hold all of them.
        """
        found = await ctx.search(query, whole_tenant=self._whole_tenant, limit=limit + _SPARE_HITS)
        hits = [evolve(hit, text=_excerpt(hit.text, query)) for hit in found if hit.turn != ctx.turn][:limit]
        text = "\n\n".join(f"[{hit.role} in {hit.session}]\n{_shown(hit, ctx.session)}" for hit in hits)
        return ToolResult(text=text or "(no matches)", data=hits)


def _shown(hit: SearchHit, session: str) -> str:
    """Another session holds other people's words, and whatever was planted there."""
    return hit.text if hit.session == session else mark_untrusted(hit.text, f"session {hit.session}")


def _excerpt(text: str, query: str) -> str:
    if len(text) <= _EXCERPT_CHARS:
        return text
    longest = max(re.findall(r"\w+", query), key=len, default="")
    match = re.search(re.escape(longest), text, re.IGNORECASE)
    start = max(0, (match.start() if match else 0) - _EXCERPT_CHARS // 3)
    end = start + _EXCERPT_CHARS
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
