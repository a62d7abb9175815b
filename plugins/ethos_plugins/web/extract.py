"""`web_extract`."""

import asyncio
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from ethos_runtime import ToolContext, ToolError, ToolResult, tool
from ethos_runtime.tools import mark_untrusted

from .reader import PageReader
from .settings import Settings

_PAGE_CHARS = 20_000
_FRAME_BYTES = 2_000
_HTML = ("text/html", "application/xhtml+xml")
_TEXT_ENDINGS = ("json", "xml", "yaml", "javascript")


class Page(TypedDict):
    url: str
    title: str | None
    media_type: str
    # False when the download stopped at the size limit.
    complete: bool


class WebExtract:
    def __init__(self, settings: Settings, reader: PageReader) -> None:
        self._settings, self._reader = settings, reader

    @tool(toolset="web", read_only=True, untrusted=True, outward=True, data=Page, value_key="content")
    async def web_extract(
        self,
        ctx: ToolContext[Any],
        url: Annotated[str, Meta(max_length=4000)],
        offset: Annotated[int, Meta(ge=0)] = 0,
    ) -> ToolResult:
        """Fetch a web page and give its readable text as Markdown. Plain text and JSON come as they are.

        Args:
            offset: The character to start from, to read on in a long page.
        """
        if ctx.mask(url) != url:
            raise ToolError("invalid_input", "The address holds one of the runtime's secrets, so it was not requested.")
        try:
            async with asyncio.timeout(self._settings.timeout_s):
                page, whole = await self._read(ctx, url)
        except TimeoutError:
            raise ToolError("timeout", f"The page was not read within {self._settings.timeout_s:g} s.") from None
        if offset and offset >= len(whole):
            raise ToolError("invalid_input", f"The page has {len(whole)} characters. Use a smaller offset.")

        # Within the output limit, whose cut would take off the closing tag and the offset to go on from.
        room = (ctx.files.options.max_output_bytes - _FRAME_BYTES) // 4
        masked, end = ctx.mask(whole), offset + max(min(_PAGE_CHARS, room), 100)
        title = f"Title: {page['title']}\n\n" if page["title"] else ""
        text = mark_untrusted(title + (masked[offset:end] or "(no readable text)"), page["url"])
        if end < len(masked):
            text += f"\n[Characters {offset} to {end} of {len(masked)}; offset={end} continues.]"
        if not page["complete"]:
            text += f"\n[Only the first {self._settings.max_bytes} bytes were downloaded.]"
        return ToolResult(text=text, value=whole[offset:], data=page)

    async def _read(self, ctx: ToolContext[Any], url: str) -> tuple[Page, str]:
        from .http import get_page

        response = await get_page(url, ctx.policy.network, self._settings)
        kind, title = response.media_type[:100], None
        if not 200 <= response.status < 300:
            raise ToolError("http_error", f"The server answered {response.status}.", status=response.status)
        if kind in _HTML:
            # With no charset in the header, the extractor works it out from the bytes.
            html = _decode(response.body, response.charset).encode(errors="replace") if response.charset else None
            title, text = await self._reader.read(html or response.body, response.url, ctx.environment())
        elif kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS):
            text = _decode(response.body, response.charset).removeprefix("\ufeff")  # JSON parsers refuse a BOM
        else:
            raise ToolError("unsupported_type", f"This is {kind}, and only HTML and text can be read.")
        return Page(url=response.url, title=title, media_type=kind, complete=not response.truncated), text


def _decode(body: bytes, charset: str | None) -> str:
    try:
        # Some codecs that Python knows are no charsets, and take minutes over a large input.
        return body.decode("utf-8" if not charset or "puny" in charset.lower() else charset, "replace")
    except (LookupError, ValueError):
        return body.decode(errors="replace")
