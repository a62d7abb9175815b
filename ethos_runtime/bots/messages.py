"""What happens in a chat, in the form in which every adapter hands it to the bot."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from attrs import evolve, field, frozen

from ..errors import Halt
from ..eventlog.labels import mark_untrusted
from ..text import clip, printable
from ..tools.middleware import Filtered, MiddlewareFailed, Refused

UNKNOWN_MEDIA_TYPE = "application/octet-stream"
# It starts the id of someone who writes under the name of a group or a channel. No press ever has such an id.
ANONYMOUS = "anonymous:"
_THREAD = ":thread:"
_NAME_CHARS = 64


@frozen
class Chat:
    """Where a conversation takes place.

    `path` ends with the chat's own id. Before that may stand the id of the server that it is in, or of the person
    whose private chat it is. Any of them on the allowlist lets the chat in.

    Adapters say whether it is `private`, between one person and the bot. An address does not, so `at` leaves it None.
    """

    path: tuple[str, ...]
    thread: str | None = None
    private: bool | None = field(default=None, eq=False, kw_only=True)

    @property
    def id(self) -> str:
        return self.path[-1]

    @property
    def address(self) -> str:
        """The chat as a part of a session's id, so that a session alone says where its turns are to be shown."""
        return ":".join(self.path) + (_THREAD + self.thread if self.thread else "")

    @classmethod
    def at(cls, address: str) -> "Chat":
        path, _, thread = address.partition(_THREAD)
        return cls(tuple(path.split(":")), thread or None)

    @property
    def name(self) -> str:
        """The address as people type it. Slack and Discord would take a word between colons for an emoji."""
        return self.address.replace(":", "/")

    @classmethod
    def named(cls, name: str) -> "Chat":
        return cls.at(name.replace("/", ":"))


@frozen
class ChatUser:
    """Rights go by `id`. The `name` is whatever the person chose to be called."""

    id: str
    name: str


@frozen(kw_only=True)
class ChatFile:
    """A file that came with a message. Any worker's adapter can download it by its `ref`."""

    name: str
    media_type: str
    size: int
    ref: str


@frozen
class Quote:
    """Words and files in a message that its sender did not write. `source` says whose: "a message from Bob"."""

    source: str
    text: str
    files: Sequence[ChatFile] = ()


@frozen(kw_only=True)
class ChatMessage:
    """A message. It is `addressed` if it is private, mentions the bot or replies to it.

    `text` and `files` are the sender's own. All that comes from anyone else is in `untrusted`, where it can be
    neither a command nor a mention. A message is `in_series` if its service sends such things one at a time, as
    Telegram does with the photos of an album.
    """

    chat: Chat
    id: str
    sender: ChatUser
    text: str
    addressed: bool
    files: Sequence[ChatFile] = ()
    untrusted: Sequence[Quote] = ()
    replies_to: "ChatMessage | None" = None
    in_series: bool = False

    @property
    def all_files(self) -> list[ChatFile]:
        return [*(file for quote in self.untrusted for file in quote.files), *self.files]

    def quoted_as(self, source: str) -> "ChatMessage":
        """The message with nothing left as its sender's own, as befits a forward or another app's post."""
        own = [Quote(source, self.text, self.files)] if self.text or self.files else []
        return evolve(self, text="", files=(), untrusted=[*own, *self.untrusted])

    def with_reply(self, bot: ChatUser) -> "ChatMessage":
        """The message with the one that it replies to taken in. The sender's own and the bot's are no stranger's."""
        if (earlier := self.replies_to) is None:
            return self
        if earlier.sender.id in (self.sender.id, bot.id):
            whose = "your" if earlier.sender.id == bot.id else "their own"
            lines = [f"(in reply to {whose} earlier message)", *(f"> {line}" for line in earlier.text.splitlines())]
        else:
            earlier = earlier.quoted_as(f"a message from {earlier.sender.name}")
            lines = ["(in reply to the message above)"] if earlier.untrusted else []
        return evolve(
            self,
            text="\n".join([*lines, self.text]),
            files=[*earlier.files, *self.files],
            untrusted=[*self.untrusted, *earlier.untrusted],
            replies_to=None,
        )

    def for_model(self) -> str:
        """The text that is stored and that the model reads, with all of `untrusted` marked as such."""
        quotes = [
            mark_untrusted(
                lines_of(quote.text, *(f"(sent the file {file.name})" for file in quote.files)), quote.source
            )
            for quote in self.untrusted
        ]
        return lines_of(*quotes, self.text)


@frozen(kw_only=True)
class KeptFile(ChatFile):
    """A file of a KeptMessage. One that is not `needed` was only quoted, and its `source` says whose it is."""

    needed: bool
    source: str | None


@frozen(kw_only=True)
class Refusal:
    """Middleware has let nothing of a message through. It either `halted` or failed."""

    reason: str
    halted: bool


@frozen(kw_only=True)
class KeptMessage:
    """A message as it waits in the store: past middleware and masked. The fields are JSON, so none can be renamed."""

    # The key of the turn that takes it in.
    key: str
    sender: ChatUser
    text: str
    addressed: bool
    private: bool | None
    files: Sequence[KeptFile] = ()
    refusal: Refusal | None = None
    # These two say whether more of it may follow.
    in_series: bool = False
    typed_chars: int = 0
    # Whether it was joined from texts which middleware has seen only one by one.
    was_cut: bool = False

    def for_turn(self, downloaded: Collection[ChatFile] = ()) -> str:
        """The text to give a turn. Middleware sees it again only if it may have missed something across a cut."""
        if refusal := self.refusal:
            return Refused((Halt if refusal.halted else MiddlewareFailed)(refusal.reason))
        lines = [self.text]
        for file in self.files:
            if file not in downloaded:
                remark = f"(sent the file {file.name}, which was not downloaded)"
                lines.append(mark_untrusted(remark, file.source) if file.source else remark)
        return (str if self.was_cut else Filtered)(lines_of(*lines))


@frozen(kw_only=True)
class Press:
    """A press of a button under the message `message`. `acknowledge` must be called once, and soon.

    Any text that it is given is shown to the presser alone.
    """

    chat: Chat
    message: str
    presser: ChatUser
    data: str
    acknowledge: Callable[[str | None], Awaitable[object]]


@frozen
class UnreadableMessage:
    """A person wrote in this chat, and that is all that the adapter could make out."""

    chat: Chat


@frozen
class ChatMove:
    """A chat has a new id, as a Telegram group gets when it becomes a supergroup."""

    old_id: str
    new_id: str


ChatEvent = ChatMessage | Press | UnreadableMessage | ChatMove


def lines_of(*texts: str | None) -> str:
    """The texts that are not empty, one below the other."""
    return "\n".join(filter(None, texts))


def one_line(name: str) -> str:
    """A name that someone chose, which cannot pass for a line of the bot's."""
    return clip(printable(" ".join(name.split())), _NAME_CHARS)


def linked(words: str | None, address: str | None) -> str:
    """Linked words with their address, unless they spell it out."""
    if not (words and address) or words in (address, address.partition(":")[2].removeprefix("//")):
        return words or address or ""
    return f"{words} ({address})"
