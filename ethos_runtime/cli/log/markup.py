"""Builds HTML in which every plain string is escaped. Only what is made here counts as markup."""

from collections.abc import Iterable, Iterator
from html import escape

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from ...text import printable
from ..markdown import PARSER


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


def markdown(text: str) -> Html:
    return Html(printable(PARSER.render(printable(text))))


def source(code: str, language: str) -> Html:
    lexer = get_lexer_by_name(language if language in ("python", "js", "bash", "json") else "text")
    return tag("pre.source", Html(highlight(printable(code), lexer, HtmlFormatter(nowrap=True))))


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(printable(content))
    return "".join(map(_joined, content or ()))
