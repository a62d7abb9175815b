"""How a model is shown who wrote a message, and which files came with it. The stored message keeps these apart."""

import hashlib
import re

from attrs import evolve

from ..eventlog.labels import mark_untrusted
from ..providers import Message, Text
from ..providers.messages import AttachedFile

# Services join consecutive messages, so only these tags tell where one person's words end.
_SPEAKER_TAG = re.compile(r"<(?=\s*(?:/\s*)?speaker\b)", re.IGNORECASE)
_FILE_TAG = re.compile(r"<(?=\s*(?:/\s*)?attached_file\b)", re.IGNORECASE)
_PLAIN_IN_A_TAG = str.maketrans('"<>', "'()")


def presented(message: Message) -> Message:
    """A user's message as a model reads it. One that needs no change stays the same object."""
    if not (message.sender_name or message.files or (message.sender and _SPEAKER_TAG.search(message.text))):
        return message
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    text = _SPEAKER_TAG.sub("&lt;", "\n\n".join([*texts, *map(_describe, message.files)]))
    if message.sender_name:
        text = f"<speaker {_who(message.sender_name, message.sender)}>\n{text}\n</speaker>"
    media = [part for part in message.parts if not isinstance(part, Text)]
    return evolve(message, parts=(Text(text=text), *media), files=())


def _who(name: str, sender: str | None) -> str:
    """People choose their own names, so a digest of the sender tells two of the same name apart."""
    if sender is None:
        return f'name="{_attribute(name)}"'
    digest = hashlib.sha256(sender.encode(errors="surrogatepass")).hexdigest()[:8]
    return f'name="{_attribute(name)}" id="{digest}"'


def _describe(file: AttachedFile) -> str:
    facts = f'path="{file.path}" type="{_attribute(file.media_type)}" bytes="{file.size}"'
    if file.note:
        facts += f' note="{file.note}"'
    if file.text is None:
        return f"<attached_file {facts}/>"
    text = mark_untrusted(file.text, file.untrusted_source) if file.untrusted_source else file.text
    return f"<attached_file {facts}>\n{_FILE_TAG.sub('&lt;', text)}\n</attached_file>"


def _attribute(text: str) -> str:
    return " ".join(text.translate(_PLAIN_IN_A_TAG).split())
