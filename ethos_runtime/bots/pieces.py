"""Joins what a person sent in one go and a service delivered in pieces: an album, forwards, a long paste."""

from collections.abc import Sequence

from attrs import define, evolve

from .inbox import Entry, Item
from .messages import KeptMessage
from .service import Service

# No service says which piece is the last, so only silence tells.
_QUIET_SECONDS = 1.5
# A chat's later messages wait behind the pieces, so one person must not keep them coming for ever.
_LONGEST_WAIT_SECONDS = 15


@define
class Bundle:
    """Entries that are dealt with as one `item`. No more can join them after the Unix time `due`."""

    entries: list[Entry]
    item: Item
    due: float = 0

    async def begin(self) -> bool:
        """Store the whole in the first entry, so that any later try has the same. False if that entry is gone."""
        first, *others = self.entries
        first.item = self.item
        first.progress.tries += 1
        first.progress.joined = [other.key for other in others]
        if not await first.save():
            return False
        for other in others:
            await other.finish()
        return True


def bundles_of(entries: Sequence[Entry], service: Service) -> list[Bundle]:
    """In the order in which they began. It goes by the stored times alone, so every worker finds the same."""
    bundles: list[Bundle] = []
    # Each person's latest bundle, and by key the bundles that had been joined when their worker was cut off.
    latest: dict[str, Bundle] = {}
    joined: dict[str, Bundle] = {}
    for entry in entries:
        if entry.key in joined:
            joined[entry.key].entries.append(entry)
            continue
        if entry.progress.tries or not isinstance(piece := entry.item, KeptMessage):
            bundles.append(Bundle([entry], entry.item))
            joined |= dict.fromkeys(entry.progress.joined, bundles[-1])
            continue
        due = entry.came + (_QUIET_SECONDS if _may_go_on(piece, service) else service.comment_wait)
        theirs = latest.get(piece.sender.id)
        so_far = theirs.item if theirs and entry.came < theirs.due else None
        if theirs and isinstance(so_far, KeptMessage) and (piece.in_series or _may_go_on(so_far, service)):
            theirs.entries.append(entry)
            theirs.item = _joined(so_far, piece, service)
            theirs.due = min(due, theirs.entries[0].came + _LONGEST_WAIT_SECONDS)
        else:
            latest[piece.sender.id] = Bundle([entry], piece, due)
            bundles.append(latest[piece.sender.id])
    return bundles


def _may_go_on(message: KeptMessage, service: Service) -> bool:
    # Telegram Desktop cuts a paste anywhere past half the limit, and a piece may have lost a mention since.
    return message.in_series or message.typed_chars > service.limit // 3


def _joined(so_far: KeptMessage, piece: KeptMessage, service: Service) -> KeptMessage:
    # A piece that fills a message was cut wherever the limit fell, perhaps inside a word.
    gap = "\n" if so_far.text and piece.text and so_far.typed_chars != service.limit else ""
    # It has the last piece's key. Under the first's, new words that follow a redelivery would pass for a repeat.
    return evolve(
        piece,
        text=so_far.text + gap + piece.text,
        addressed=so_far.addressed or piece.addressed,
        files=[*so_far.files, *piece.files],
        refusal=so_far.refusal or piece.refusal,
        was_cut=so_far.was_cut or bool(so_far.typed_chars and piece.typed_chars),
    )
