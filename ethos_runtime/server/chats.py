"""The messages of a chat that its client keeps, and sends whole with each request.

The newest one is refused if any of it cannot be used. An earlier one never is, since its user cannot take it back:
what cannot be used is left out, and a note tells the model so.
"""

import asyncio
import base64
import mimetypes
from collections.abc import Callable, Sequence
from typing import Literal

from attrs import evolve, field, frozen

from ..config.sessions import SessionSettings
from ..errors import ConfigError
from ..session.attachments import check_amount
from ..session.session import Session
from ..text import clip
from ..tools import Attachment
from ..tools.turn_result import TurnResult

MOST_PARTS = 1000
MOST_MESSAGES = 2000
# The earlier messages together may have this many times the text of one.
_MOST_TEXT_IN_MESSAGES = 4
_NAME_CHARS = 200
_DATA_URL_HEADER_CHARS = 1000


@frozen
class EncodedFile:
    """A file in base64, bare or as a `data:` URL. It is decoded only if its message is needed."""

    data: str
    media_type: object = None
    name: object = None


@frozen
class Unusable:
    """A part that no session can take."""

    reason: str


NOT_INLINE = Unusable("The server fetches no URL and keeps no upload. Send each image or file itself, in base64.")
Part = str | EncodedFile | Attachment | Unusable


@frozen(kw_only=True)
class Said:
    """One message, as a session takes it. It is not `whole` if something was left out."""

    text: str
    files: list[Attachment]
    name: str | None
    whole: bool = True


@frozen(kw_only=True)
class ChatEntry:
    """One message, in no protocol's terms. `place` says where the client has it, as in `messages[3]`."""

    place: str
    role: Literal["system", "user", "assistant", "tool"]
    parts: Sequence[Part]
    name: object = None
    # Who wrote it, where the server knows that better than the request.
    sender: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def is_blank(self) -> bool:
        return all(isinstance(part, str) and not part.strip() for part in self.parts)

    def as_newest(self, limits: SessionSettings) -> Said:
        """Raises ConfigError unless all of it can be used."""
        files = [_attachment(part) for part in self.parts if not isinstance(part, str)]
        check_amount(files, limits.max_attachments_mb)
        if self.is_blank:
            raise ConfigError("The last message is empty. Give it some text or a file.")
        return Said(text=self.text, files=files, name=plain_name(self.name))

    def as_earlier(self, limits: SessionSettings) -> Said:
        files, reasons = [], []
        for part in self.parts:
            if isinstance(part, str):
                continue
            try:
                if self.role not in ("user", "tool") and not isinstance(part, Unusable):
                    raise ConfigError("Only a user's message can have a file.")
                files.append(_attachment(part))
            except ConfigError as error:
                reasons.append(str(error))
        try:
            check_amount(files, limits.max_attachments_mb)
        except ConfigError as error:
            files, reasons = [], [*reasons, str(error)]
        notes = [f"[A part of this message was left out. {reason}]" for reason in dict.fromkeys(reasons)]
        # A tool's result comes from a stretch of the chat that another model held.
        heading = "A tool returned:" if self.role == "tool" else ""
        text = "\n".join(filter(None, [heading, self.text, *notes]))
        return Said(
            text=clip(text, limits.max_message_chars),
            files=files,
            name=plain_name(self.name) if self.role == "user" else None,
            whole=not reasons and len(text) <= limits.max_message_chars,
        )


@frozen
class Importer:
    """Adds a chat's earlier messages to a session. `left_out` gathers the places of those that were not taken whole."""

    session: Session
    limits: SessionSettings
    sender: str | None
    left_out: list[str] = field(factory=list)

    def recent(self, entries: Sequence[ChatEntry]) -> list[ChatEntry]:
        """As many of the latest as are worth storing. The first of them says so if there were more."""
        entries = [entry for entry in entries if not entry.is_blank]
        kept: list[ChatEntry] = []
        room = _MOST_TEXT_IN_MESSAGES * self.limits.max_message_chars
        for entry in reversed(entries[-MOST_MESSAGES:]):
            chars = sum(len(part) for part in entry.parts if isinstance(part, str))
            if (room := room - min(chars, self.limits.max_message_chars)) < 0:
                break
            kept.append(entry)
        if dropped := len(entries) - len(kept):
            self.left_out.append(f"{entries[0].place}-{entries[dropped - 1].place}")
            note = f"[The {dropped:,} message(s) before this one were left out.]"
            kept[-1] = evolve(kept[-1], parts=[note, *kept[-1].parts])
        return kept[::-1]

    async def add(self, entry: ChatEntry, key: str) -> TurnResult | None:
        """Gives the result only if storing failed. What middleware refuses is left out, as it was when first sent."""
        said = await asyncio.to_thread(entry.as_earlier, self.limits)
        # If the client left in the middle of an addition, its key would stand for a cancelled turn for good.
        added = await asyncio.shield(
            self.session.add(
                said.text,
                role="assistant" if entry.role == "assistant" else "user",
                sender=entry.sender or self.sender,
                sender_name=said.name,
                attachments=said.files,
                key=key,
            )
        )
        if not said.whole or added.status != "completed":
            self.left_out.append(entry.place)
        return added if added.store_failed or added.status == "cancelled" else None


def plain_name(given: object) -> str | None:
    """A person's or a file's name is only a label, so an odd one is tidied and not refused."""
    if not isinstance(given, str):
        return None
    return "".join(filter(str.isprintable, given[-_NAME_CHARS:])).strip() or None


def parts_of(content: object, read_part: Callable[[object], Part]) -> list[Part]:
    """A message's content is nothing, one part or a list of them."""
    if not isinstance(content, list):
        return [] if content is None else [read_part(content)]
    if len(content) > MOST_PARTS:
        return [Unusable(f"A message has at most {MOST_PARTS:,} parts, not {len(content):,}.")]
    return list(map(read_part, content))


def check_instructions(text: str, limits: SessionSettings) -> None:
    if len(text) > limits.max_message_chars:
        raise ConfigError(
            f"The instructions have {len(text):,} characters, and the limit is {limits.max_message_chars:,}. "
            "Send fewer, or raise max_message_chars under [sessions]."
        )


def _attachment(file: EncodedFile | Attachment | Unusable) -> Attachment:
    if isinstance(file, Unusable):
        raise ConfigError(file.reason)
    if isinstance(file, Attachment):
        return file
    encoded, media_type, name = file.data, file.media_type, plain_name(file.name)
    header, comma, _ = encoded[:_DATA_URL_HEADER_CHARS].partition(",")
    if comma and header.startswith("data:") and header.endswith(";base64"):
        encoded, media_type = encoded[len(header) + 1 :], header.removeprefix("data:").partition(";")[0] or media_type
    elif ":" in header:
        raise ConfigError(NOT_INLINE.reason)
    try:
        data = base64.b64decode(encoded.encode("ascii").translate(None, b" \t\r\n"), validate=True)
    except ValueError:
        raise ConfigError("An image or a file is not valid base64.") from None
    media_type = plain_name(media_type) or mimetypes.guess_type(name or "")[0] or "application/octet-stream"
    return Attachment(data, media_type, name)
