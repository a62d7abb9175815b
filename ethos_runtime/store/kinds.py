"""What a session stores besides its messages and events, and how long each thing lasts.

Deleting a session erases all of it, and an export carries all of it. The tables say what a rewind, pruning and the
forgetting of one sender do. The names are stored, so none can be changed.
"""

from enum import StrEnum
from typing import Any, Literal, TypedDict

from msgspec import Struct


class RecordKind(StrEnum):
    """The kinds of record that the runtime keeps. Any other name is a kind too, and has the default `Lifetime`."""

    # A file that came with a message. Its key is `<turn>/<safe name>`.
    ATTACHMENT = "attachment"
    # The account of the bot that has the sessions whose ids start with this record's own.
    BOT = "bot"
    # Something that a bot has yet to do in a chat, or with no `data`, has lately done. See `bots/inbox.py`.
    CHAT_INBOX = "chat_inbox"
    # A bot's chat has got a new id, which is the key. The session is named after the old one.
    CHAT_MOVE = "chat_move"
    # The model's question that a bot's chat has open.
    CHAT_QUESTION = "chat_question"
    # The messages in which a bot has asked for an approval that is still open.
    CHAT_REQUEST = "chat_request"
    # Names the vault that has the old contents of the files which a turn changed.
    FILE_CHANGES = "file_changes"
    # One of those whose session was erased while its vault was out of reach. It belongs to no session.
    FILE_CHANGES_TO_ERASE = "file_changes_to_erase"
    # A digest of the message that came with a key. Its own key is the turn.
    FINGERPRINT = "fingerprint"
    # `data["claimed"]` is when a firing that is not over was begun.
    JOB = "job"
    PAUSE = "pause"
    # The bytes of the files that a held script would write.
    PAUSE_FILES = "pause_files"
    # What has changed in a pause since it was last written whole. Keys sort as the steps were taken.
    PAUSE_STEP = "pause_step"
    # What one turn replaced in the state (its `data`) and under `plugins` (its bytes). Keys sort as the turns do.
    REPLACED_VALUES = "replaced_values"
    # What a model was sent in one turn. `data["pieces"]` lists the keys of the pieces that it needs.
    REQUEST = "request"
    REQUEST_PIECE = "request_piece"
    # A list of tools that many sessions' requests name. It belongs to no session.
    REQUEST_TOOLS = "request_tools"
    # The rights of a pause that the turn with this key has closed, in case that turn has to be carried on.
    RESUMED = "resumed"
    # Its key is a turn that was rewound, which search leaves out. It has no `turn`, so erasing that turn spares it.
    REWOUND = "rewound"
    # A file that a tool sent in a turn of the server's, a bot's or a job's.
    SENT_FILE = "sent_file"
    # Someone whose words are in a turn, though no event says so: they gave a reason for a denial in it, or they
    # started or steered it and its events were pruned. The turn is erased when they are forgotten.
    SPEAKER = "speaker"


class Lifetime(Struct, frozen=True, kw_only=True):
    """What happens to the records of one kind."""

    # When its `turn` is rewound. `all_records` leaves out one that is hidden.
    rewind: Literal["stays", "hidden", "deleted"] = "stays"
    #   with_session    It goes when the session's last turn is pruned.
    #   with_turn       Its key is a turn, and it goes with that turn's events.
    #   when_unlisted   It goes once no request lists it.
    #   spares_session  Nothing of the session or of its children is pruned while it is there.
    #   keeps_session   The session loses old turns, but not its last.
    #   outlives        It stays for as long as a shared note may hold words from the session.
    pruning: Literal["with_session", "with_turn", "when_unlisted", "spares_session", "keeps_session", "outlives"] = (
        "with_session"
    )
    # Each goes with its `turn` and with its `sender`. One that may quote others also goes when anyone who wrote in
    # the session is forgotten, and one that may quote notes also goes when a note that it could have seen loses text.
    # One that holds only what `its_sender` gave stays when its turn is erased for someone else's sake.
    quotes: Literal["its_sender", "its_own_turn", "others", "others_and_notes"] = "its_own_turn"


RECORDS: dict[str, Lifetime] = {
    RecordKind.ATTACHMENT: Lifetime(rewind="hidden", quotes="its_sender"),
    RecordKind.BOT: Lifetime(pruning="spares_session"),
    RecordKind.CHAT_INBOX: Lifetime(pruning="spares_session", quotes="its_sender"),
    RecordKind.CHAT_MOVE: Lifetime(),
    RecordKind.CHAT_QUESTION: Lifetime(),
    RecordKind.CHAT_REQUEST: Lifetime(rewind="deleted"),
    RecordKind.FILE_CHANGES: Lifetime(quotes="others"),
    RecordKind.FILE_CHANGES_TO_ERASE: Lifetime(),
    RecordKind.FINGERPRINT: Lifetime(pruning="with_turn"),
    RecordKind.JOB: Lifetime(pruning="keeps_session"),
    RecordKind.PAUSE: Lifetime(rewind="deleted", pruning="spares_session"),
    RecordKind.PAUSE_FILES: Lifetime(rewind="deleted"),
    RecordKind.PAUSE_STEP: Lifetime(rewind="deleted"),
    RecordKind.REPLACED_VALUES: Lifetime(rewind="deleted", quotes="others"),
    RecordKind.REQUEST: Lifetime(pruning="with_turn", quotes="others_and_notes"),
    RecordKind.REQUEST_PIECE: Lifetime(pruning="when_unlisted", quotes="others_and_notes"),
    RecordKind.REQUEST_TOOLS: Lifetime(),
    RecordKind.RESUMED: Lifetime(rewind="deleted", pruning="with_turn"),
    RecordKind.REWOUND: Lifetime(),
    RecordKind.SENT_FILE: Lifetime(),
    RecordKind.SPEAKER: Lifetime(pruning="outlives", quotes="its_sender"),
}


def lifetime_of(kind: str) -> Lifetime:
    return RECORDS.get(kind) or Lifetime()


def kinds_with(**wanted: str) -> list[str]:
    """The kinds whose `Lifetime` has these values, as in `kinds_with(pruning="with_turn")`."""
    return [str(kind) for kind, life in RECORDS.items() if all(getattr(life, name) == wanted[name] for name in wanted)]


class SessionState(TypedDict, total=False):
    """The small JSON object that a turn gets with its lease. Pruning leaves it until the session is removed."""

    # Whose the session is, which `session/ownership.py` keeps. `personality` has the fields of a `PersonalityRef`.
    personality: dict[str, Any]
    workspace: str
    # Those of the two that a handle named. The others were a runtime's defaults.
    named: list[str]
    bot: str
    private: bool
    # The id of the personality that hand-offs have led `to`, and that of the session's own, which they began `from`.
    handed: dict[str, str]
    # The one person who has taken the conversation over, if anyone has.
    taken_over_by: list[str]
    # The first two people who wrote, which is enough to know that the session is shared.
    senders: list[str]
    cost_usd: float
    # Under a cost cap, how many of each model's replies in a row have had no known cost.
    unpriced: dict[str, int]
    # No pause of the session expires before this Unix time. It is 0 once there is none.
    pause_due: float
    # How the transcript is cut down for a model: the fields of `Compacted`.
    compacted: dict[str, Any]
    # How many turns in a row have ended on a refusal of unknown cause.
    unexplained_failures: int
    # Of the last request to a server of unknown window: the model, its bytes, its tokens, and whether it was cut.
    counted: list[Any]
    # What the user was last told, so that it is not repeated at every step.
    prompt_cut_by: str
    tools_left_out: str
    # For each owner of kept script variables, the namespace's name and the files that it holds a cut read of.
    namespaces: dict[str, Any]
    # The version of each file that the model last read or wrote, as digests, by a digest of its path.
    files_seen: dict[str, str]
    # The same for the calls of turns that have no model.
    files_seen_by_program: dict[str, str]
    # What plugins keep with `ToolContext.remember`, by key.
    plugins: dict[str, Any]
    # Digests of the latest warnings from `ToolContext.warn`, so that none is repeated at every turn.
    warned: list[str]
    # What the conversation holds that later calls are judged by, each with its source. See `eventlog/labels.py`.
    labels: dict[str, str]
    # Digests of the latest addresses that a person wrote or a result held.
    addresses: list[str]
    # Digests of the approvals that were given for the whole session.
    approved: list[str]


class StateLifetime(Struct, frozen=True, kw_only=True):
    """What happens to one key of a session's state."""

    # A value that is `restored` gets back what it was before the rewound turns. `kinds/rewind.py` mends the others
    # that depend on them.
    rewind: Literal["stays", "restored", "mended"]
    # When anyone who wrote in the session is forgotten. `name_erased` is for a list of people, and
    # `values_erased` for an object whose keys must stay.
    erasure: Literal["stays", "erased", "name_erased", "values_erased"]
    # A fork has a value that is `copied` as a rewind to its turn would leave it.
    fork: Literal["copied", "dropped"] = "copied"


STATE: dict[str, StateLifetime] = {
    "personality": StateLifetime(rewind="stays", erasure="stays"),
    "workspace": StateLifetime(rewind="stays", erasure="stays"),
    "named": StateLifetime(rewind="stays", erasure="stays"),
    "bot": StateLifetime(rewind="stays", erasure="stays"),
    "private": StateLifetime(rewind="stays", erasure="stays"),
    "handed": StateLifetime(rewind="restored", erasure="stays"),
    "taken_over_by": StateLifetime(rewind="stays", erasure="name_erased", fork="dropped"),
    "senders": StateLifetime(rewind="stays", erasure="name_erased"),
    "cost_usd": StateLifetime(rewind="stays", erasure="stays", fork="dropped"),
    "unpriced": StateLifetime(rewind="stays", erasure="stays", fork="dropped"),
    "pause_due": StateLifetime(rewind="stays", erasure="stays", fork="dropped"),
    "compacted": StateLifetime(rewind="mended", erasure="erased"),
    "unexplained_failures": StateLifetime(rewind="restored", erasure="stays"),
    "counted": StateLifetime(rewind="restored", erasure="erased"),
    "prompt_cut_by": StateLifetime(rewind="stays", erasure="erased"),
    "tools_left_out": StateLifetime(rewind="stays", erasure="erased"),
    "namespaces": StateLifetime(rewind="restored", erasure="erased", fork="dropped"),
    "files_seen": StateLifetime(rewind="restored", erasure="erased"),
    "files_seen_by_program": StateLifetime(rewind="stays", erasure="erased"),
    "plugins": StateLifetime(rewind="mended", erasure="erased"),
    "warned": StateLifetime(rewind="stays", erasure="erased"),
    "labels": StateLifetime(rewind="restored", erasure="values_erased"),
    "addresses": StateLifetime(rewind="stays", erasure="erased"),
    "approved": StateLifetime(rewind="stays", erasure="erased", fork="dropped"),
}
