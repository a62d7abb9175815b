"""Builds HTML in which every plain string is escaped. Only what is made here counts as markup."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from html import escape

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from ...text import printable
from ..markdown import PARSER

_META = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'{}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">"""


class Html(str):
    """Text that is markup already."""


Content = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: str) -> Html:
    """`name` may carry classes, as in `div.row.failed`. An underscore in an attribute's name is a hyphen."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    spelled = "".join(f' {key.replace("_", "-")}="{escape(printable(text))}"' for key, text in attributes.items())
    return Html(f"<{element}{spelled}>{_joined(content)}</{element}>")


# No text can hold this, since `tag` spells a NUL out.
SLOT = Html("\0")


def filled(frame: Html, parts: Iterable[Html]) -> Iterator[str]:
    """The frame with the parts in the place of its `SLOT`, in pieces, so that a long page is never whole in memory."""
    before, _, after = frame.partition(SLOT)
    yield before
    yield from parts
    yield after


def page_head(title: str, style: Html, script: Html | None = None) -> Html:
    """Its policy lets the page fetch nothing. It names our `script` by its hash, so a browser would run no other."""
    digest = script and base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    meta = Html(_META.format(f"; script-src 'sha256-{digest}'" if script else ""))
    return tag("head", meta, tag("title", title), tag("style", style))


def figure(label: str, value: Content, detail: str = "", *, alarming: bool = False) -> Html:
    """One of the large numbers at the top of a page."""
    kind = "div.figure.alarming" if alarming else "div.figure"
    return tag(kind, tag("dt", label), tag("dd.value", value), tag("dd", detail))


def markdown(text: str) -> Html:
    return Html(printable(PARSER.render(printable(text))))


def source(code: str, language: str) -> Html:
    lexer = get_lexer_by_name(language if language in ("python", "js", "bash", "json") else "text")
    return tag("pre.source", Html(highlight(printable(code), lexer, HtmlFormatter(nowrap=True))))


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(printable(content))
    return "".join(map(_joined, content or ()))
