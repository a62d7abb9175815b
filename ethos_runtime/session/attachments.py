"""The files that come with a message: what the model is shown of each, and how the store keeps it."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence

from attrs import evolve
from msgspec import Struct

from ..errors import ConfigError
from ..eventlog.journal import Journal
from ..masking import Masker
from ..providers import Document, Image, Message
from ..providers.messages import AttachedFile
from ..store import RecordKind, Store, StoredRecord
from ..store.contract import all_records
from ..text import head_bytes, valid_unicode
from ..tools import Attachment, Policy, ToolError
from ..tools.files.attachments import ATTACHMENTS_DIRECTORY
from ..tools.middleware import TurnContext

_MOST_FILES, _MOST_IMAGES = 100, 500
_INLINE_BYTES_PER_FILE, _INLINE_BYTES_PER_MESSAGE = 16 * 1024, 64 * 1024
_NAME_CHARS = 1000
_STEM_BYTES, _SUFFIX_BYTES, _MEDIA_TYPE_CHARS = 100, 16, 200
# Anthropic refuses a request of over 32 MB, and base64 adds a third.
_LARGEST_PDF_SHOWN = 20 * 2**20
_MOST_BYTES_COPIED_AT_ONCE = 500 * 2**20

# Takes a person's words through `on_message`.
Screen = Callable[[str], Awaitable[str]]


class TakenIn(Struct):
    """A message's files in their three forms. `parts` are those that a model can take as they are."""

    parts: list[Image | Document] = []
    described: list[AttachedFile] = []
    records: list[StoredRecord] = []


async def take_in(files: Sequence[Attachment], turn: TurnContext, masker: Masker, screen: Screen) -> TakenIn:
    """`screen` is given each name and each text that the model is to read."""
    taken = TakenIn()
    names: dict[str, int] = {}
    inline_room = _INLINE_BYTES_PER_MESSAGE
    for file in files:
        data, media_type = bytes(file.data), masker.mask(valid_unicode(file.media_type))[:_MEDIA_TYPE_CHARS]
        given_name = masker.mask(await screen(file.name)) if file.name else ""
        name = _unique(_safe_name(given_name, media_type), names)
        key = f"{turn.turn}/{name}"
        described = AttachedFile(path=f"{ATTACHMENTS_DIRECTORY}/{key}", media_type=media_type, size=len(data))
        if _is_image(file):
            taken.parts.append(Image(data=data, media_type=file.media_type))
        elif data.startswith(b"%PDF-") and len(data) <= _LARGEST_PDF_SHOWN:
            taken.parts.append(Document(data=data, name=name))
        elif len(data) <= min(_INLINE_BYTES_PER_FILE, inline_room):
            described, data = await _with_text(described, data, screen, masker)
            inline_room -= len(data) if described.text else 0
        else:
            described = evolve(described, note="too large to show here")
        if source := file.untrusted_source:
            source = masker.mask(await screen(source))
            described = evolve(described, untrusted_source=source or "an unnamed source")
        taken.described.append(described)
        taken.records.append(
            StoredRecord(
                session=turn.session,
                kind=RecordKind.ATTACHMENT,
                key=key,
                turn=turn.turn,
                sender=turn.sender,
                blob=data,
            )
        )
    return taken


def without_useless_paths(message: Message, policy: Policy) -> Message:
    """A model sees an image itself, so it is told the path only if it has a tool that could use one."""
    only_images = message.files and all(file.media_type.startswith("image/") for file in message.files)
    if only_images and not any(
        policy.tools[name].effect.on == "files" for name in policy.builtin_tools & policy.tools.keys()
    ):
        return evolve(message, files=())
    return message


def _safe_name(name: str, media_type: str) -> str:
    """A name that is one plain word to a shell, a glob and any file system."""
    last = name.replace("\\", "/").rpartition("/")[2]
    if len(last) > 2 * _NAME_CHARS:  # only its two ends can matter
        last = last[:_NAME_CHARS] + last[-_NAME_CHARS:]
    last = unicodedata.normalize("NFC", last)
    plain = "".join(char if char in "._-" or unicodedata.category(char)[0] in "LMN" else "_" for char in last)
    stem, suffix = os.path.splitext(re.sub("_+", "_", plain).lstrip(".-").rstrip("."))
    if not stem.strip("_"):
        import mimetypes

        stem, suffix = "file", suffix or mimetypes.guess_extension(media_type.partition(";")[0].strip()) or ""
    return head_bytes(stem, _STEM_BYTES) + head_bytes(suffix, _SUFFIX_BYTES)


def _unique(name: str, taken: dict[str, int]) -> str:
    """The name, with a number if it is taken. `taken` has each name in folded case, with the last number it got."""
    (stem, suffix), unique = os.path.splitext(name), name
    while unique.casefold() in taken:
        taken[name.casefold()] += 1
        unique = f"{stem}-{taken[name.casefold()]}{suffix}"
    taken[unique.casefold()] = 1
    return unique


async def attachments_of(store: Store, session: str, message: Message) -> list[Attachment]:
    """What came with a stored message. One that describes no files may still hold images."""
    if not message.files:
        return [Attachment(part.data, part.media_type) for part in message.parts if isinstance(part, Image)]
    found = []
    for file in message.files:
        key = file.path.removeprefix(f"{ATTACHMENTS_DIRECTORY}/")
        if (record := await store.record(session, RecordKind.ATTACHMENT, key)) is None:
            raise ConfigError(f"{file.path} is no longer in the store. Send the message again.")
        name = os.path.basename(key)
        found.append(Attachment(record.blob or b"", file.media_type, name, untrusted_source=file.untrusted_source))
    return found


class StoredFiles(Struct):
    """One session's files, as a turn's tools are given them. It is a `tools.files.attachments.FileSource`."""

    store: Store
    session: str
    journal: Journal | None = None

    async def keys(self, turn: str | None, name: str | None) -> list[str]:
        if self.journal:
            await self.journal.commit()  # the turn's own files may still be on their way
        records = await all_records(self.store, RecordKind.ATTACHMENT, session=self.session, turn=turn)
        records = [one for one in records if name in (None, os.path.basename(one.key))]
        if turn is None and sum(record.size for record in records) > _MOST_BYTES_COPIED_AT_ONCE:
            message = "This session's attachments are too large to go through at once. Name one file or one turn."
            raise ToolError("too_large", message)
        return [record.key for record in records]

    async def read(self, key: str) -> bytes | None:
        record = await self.store.record(self.session, RecordKind.ATTACHMENT, key)
        return None if record is None else record.blob


def check_amount(files: Sequence[Attachment], most_mb: float) -> None:
    """Raises ConfigError if one message cannot bring all of these."""
    if sum(len(file.data) for file in files) > most_mb * 2**20:
        raise ConfigError(
            f"The attachments are over {most_mb:g} MB. Send less, or raise max_attachments_mb under [sessions]."
        )
    if (count := sum(not _is_image(file) for file in files)) > _MOST_FILES:
        raise ConfigError(f"A message takes at most {_MOST_FILES} files, not {count:,}. Send them in an archive.")
    if (count := len(files) - count) > _MOST_IMAGES:
        raise ConfigError(f"A message takes at most {_MOST_IMAGES} images, not {count:,}. Send them in an archive.")


def _is_image(file: Attachment) -> bool:
    return file.media_type.startswith("image/")


async def _with_text(file: AttachedFile, data: bytes, screen: Screen, masker: Masker) -> tuple[AttachedFile, bytes]:
    """The file with its text, decoded as read_file would, or with the reason why it has none. Then its bytes."""
    from ..workspace.content import decode

    try:
        content = decode(data, file.path)
    except ToolError:
        return evolve(file, note="not shown: binary, or UTF-16 with no byte-order mark"), data
    note = f"not valid {content.encoding.upper()}: \ufffd stands for bytes in another encoding"
    if (text := await screen(content.normalised)) != content.normalised:
        data = valid_unicode(text).encode()  # what middleware took out must not be in the store, or within tools' reach
    return evolve(file, text=masker.mask(text), size=len(data), note=note if content.lossy else None), data
