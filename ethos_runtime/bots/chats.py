"""Which chats a bot serves, the session of each, and who its approvers are."""

from collections.abc import Collection

from attrs import evolve

from ..errors import ConfigError
from ..runtime import Runtime
from ..session.binding import PersonalityChoice
from ..store import RecordKind, StoredRecord
from .messages import ANONYMOUS, Chat, ChatUser
from .moves import MovedChats
from .room import Room
from .service import Service

EVERYONE = "*"


class Chats:
    """The operator's choices about chats and people. `Bot` describes the arguments."""

    def __init__(
        self,
        runtime: Runtime,
        service: Service,
        *,
        allow: Collection[str | int],
        approvers: Collection[str | int] | None,
        approvals_chat: str | int | None,
        personality: PersonalityChoice,
        tenant: str | None,
    ) -> None:
        self.runtime, self.service, self.personality, self.tenant = runtime, service, personality, tenant
        self.prefix = f"{tenant}:{service.name}:" if tenant else f"{service.name}:"
        self.moved = MovedChats(self.prefix, tenant)
        self._name: str | None = None
        self._allowed = _ids("allow", allow)
        self._approvers = None if approvers is None else _ids("approvers", approvers)
        self._approvals_chat = None if approvals_chat is None else _one_chat(approvals_chat)

    async def claim(self) -> None:
        """Call it once the service has logged in. Raises ConfigError if these sessions are another bot's.

        Telegram gives a person's chats with two bots the same id, so the second would read those of the first.
        """
        store, name = self.runtime.store, f"{self.service.name}:{self.service.identity.id}"
        ours = StoredRecord(
            session=self.prefix, kind=RecordKind.BOT, key="account", tenant=self.tenant, data={"bot": name}
        )
        first = await store.put_record(ours) or await store.record(self.prefix, ours.kind, ours.key) or ours
        if first.data["bot"] != name:
            raise ConfigError(
                f"This store has the chats of the bot {first.data['bot']}, and {name} would read them. "
                "Give this one a tenant of its own, with --tenant or `tenant=`, or another store."
            )
        self._name = name

    @property
    def has_approvers(self) -> bool:
        return bool(self._approvers) if self._approvers is not None else self._approvals_chat is not None

    @property
    def approvals_room(self) -> Room | None:
        return self.room(self.moved.current(self._approvals_chat)) if self._approvals_chat else None

    def room(self, chat: Chat) -> Room:
        id = self.prefix + self.moved.original(chat).address
        session = self.runtime.session(
            id, personality=self.personality, tenant=self.tenant, bot=self._name, private=chat.private
        )
        return Room(self.service, chat, session, self.runtime.store, self.tenant)

    def room_of(self, session: str) -> Room | None:
        """None unless the session is that of a chat which the bot serves."""
        chat = self._chat_of(session)
        return self.room(chat) if chat and self.serves(chat) else None

    def any_room_of(self, session: str) -> Room | None:
        """As `room_of`, but the approvals chat counts too."""
        chat = self._chat_of(session)
        return self.room(chat) if chat and (self.serves(chat) or self.is_for_approvals(chat)) else None

    def serves(self, chat: Chat) -> bool:
        """Whether the model talks in this chat. It does in the approvals chat only if that is allowed by its own id."""
        ids = (self.moved.original(chat).id, self.moved.current(chat).id)
        more = () if self.is_for_approvals(chat) else (EVERYONE, *chat.path)
        return not self._allowed.isdisjoint((*ids, *more))

    def is_for_approvals(self, chat: Chat) -> bool:
        if self._approvals_chat is None:
            return False
        named, chat = self.moved.current(self._approvals_chat), self.moved.current(chat)
        return named.id == chat.id and named.thread in (None, chat.thread)

    def is_approver(self, person: ChatUser, chat: Chat, *, asker: str | None = None) -> bool:
        """Whether the person, who acts in that chat, may decide. Only one who is named decides on their own request."""
        if person.id.startswith(ANONYMOUS):
            return False
        if self._approvers is not None:
            return person.id in self._approvers
        return self.is_for_approvals(chat) and (person.id != asker or bool(chat.private))

    def _chat_of(self, session: str) -> Chat | None:
        is_ours = session.startswith(self.prefix)
        return self.moved.current(Chat.at(session.removeprefix(self.prefix))) if is_ours else None


def _ids(name: str, given: Collection[str | int]) -> frozenset[str]:
    if isinstance(given, str | int):
        raise ConfigError(f"`{name}` takes a list of ids. Write {name}=[{given!r}].")
    return frozenset(map(str, given))


def _one_chat(given: object) -> Chat:
    name = str(given).strip()
    if not isinstance(given, str | int) or len(name.replace(",", " ").split()) != 1 or name == EVERYONE:
        raise ConfigError(
            f"`approvals_chat` takes the id of one chat, not {given!r}. Write to the bot there to learn it."
        )
    chat = Chat.named(name)
    return evolve(chat, path=(chat.id,))
