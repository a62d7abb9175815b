"""Reads the three forms in which Slack gives a message's words: marked-up text, blocks and attachments."""

import html
import re
from typing import Any

from .messages import lines_of, linked

Json = dict[str, Any]

_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
# The parts of a block that hold what people read, in the order in which Slack shows them.
_BLOCK_PARTS = ("title", "text", "details", "output", "fields", "elements", "accessory")


def plain(markup: str) -> str:
    """What the person typed, from Slack's form of it, in which a link is <address|label>."""

    def unwrap(match: re.Match[str]) -> str:
        target, label = match.groups()
        if target.startswith("!"):
            return label or f"@{target[1:]}"
        if target.startswith("#"):
            return f"#{label or target[1:]}"
        return linked(label, target)

    return html.unescape(_MARKUP.sub(unwrap, markup))


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def typed_markup(message: Json) -> str:
    """A person's message, whose `text` says all that its rich text does, and keeps the formatting too."""
    text = message.get("text", "")
    blocks = [block for block in message.get("blocks", ()) if not text or block.get("type") != "rich_text"]
    return lines_of(text, *map(_block, blocks))


def posted_markup(post: Json) -> str:
    """An app's message, or a shared one. Beside blocks its `text` is a summary, which may or may not add to them."""
    text, blocks = post.get("text", ""), post.get("blocks", ())
    shown = lines_of(*map(_block, blocks))
    is_repeat = text in shown or any(block.get("type") == "rich_text" for block in blocks)
    return shown if is_repeat else lines_of(text, shown)


def attachment_markup(attachment: Json) -> str:
    """A shared message, an alert or the preview of a link."""
    shared = [block for one in attachment.get("message_blocks", ()) for block in one["message"].get("blocks", ())]
    body = lines_of(
        attachment.get("pretext"),
        linked(attachment.get("title"), attachment.get("title_link")),
        posted_markup(attachment | {"blocks": attachment.get("blocks", shared)}),
        *(f"{field.get('title', '')}: {field.get('value', '')}" for field in attachment.get("fields", ())),
        *(linked(action.get("text"), action["url"]) for action in attachment.get("actions", ()) if "url" in action),
        *map(attachment_markup, attachment.get("attachments", ())),
    )
    return lines_of(body or attachment.get("fallback"), attachment.get("image_url"), attachment.get("footer"))


def _block(node: Any) -> str:
    """A block or any part of one, as markup."""
    match node:
        case list():
            return lines_of(*map(_block, node))
        case str():
            return escape(node)
        case {"type": "mrkdwn", "text": str(markup)}:
            return markup
        case {"type": "user", "user_id": id}:
            return f"<@{id}>"
        case {"type": "channel", "channel_id": id}:
            return f"<#{id}>"
        case {"type": "broadcast", "range": who} | {"type": "usergroup", "usergroup_id": who}:
            return f"@{who}"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"type": "date", "fallback": text}:
            return _block(text)
        case {"type": "image"}:
            return escape(linked(node.get("alt_text"), node.get("image_url")))
        case {"type": "rich_text_section" | "rich_text_quote" | "rich_text_preformatted", "elements": spans}:
            return "".join(map(_block, spans))
        case {"rows": rows}:
            return lines_of(*(" | ".join(map(_block, row)) for row in rows))
        case dict():
            return linked(_block([node.get(part) for part in _BLOCK_PARTS]), _block(node.get("url")))
    return ""
