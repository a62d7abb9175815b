"""Keeps thinking blocks in a request only while they are valid.

Claude binds each block to its prefix: the system prompt, the tools and the messages before it. So each block is stored
with a digest of the prefix that it was given, and is sent back only while the digest still matches. Blocks may be left
out from the start of a conversation but not from its middle, so every block before a stale one goes with it.
"""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec import Struct


class EncodedMessage(Struct, frozen=True, kw_only=True):
    blocks: list[bytes]
    without_thinking: list[bytes]
    # Of the role and of all but the thinking, so that leaving old blocks out does not spoil the later ones.
    digest: bytes
    # What its thinking is bound to. None also for thinking that was stored with no digest.
    prefix: str | None


def digest_of(pieces: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def check_prefixes(opening: bytes, messages: Sequence[EncodedMessage]) -> tuple[int, str]:
    """The index of the first message whose thinking may be sent, and the prefix of the reply to come.

    `opening` is the digest of the system prompt and the tools.
    """
    prefix, valid_from = hashlib.sha256(opening), 0
    for index, message in enumerate(messages):
        if len(message.blocks) > len(message.without_thinking) and message.prefix != prefix.hexdigest()[:32]:
            valid_from = index + 1
        prefix.update(message.digest)
    return valid_from, prefix.hexdigest()[:32]
