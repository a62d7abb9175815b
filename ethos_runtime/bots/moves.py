"""Chats that got a new id. Each keeps its session, and so its history, its pauses and its jobs."""

from attrs import evolve

from ..store import RecordKind, Store, StoredRecord
from ..store.contract import all_records
from .messages import Chat, ChatMessage, ChatMove


class MovedChats:
    """The old and the new id of each of a bot's chats that moved. A service tells of a move once, so it is stored.

    The link goes when the session is deleted or pruned, and from then on only the new id allows the chat.
    """

    def __init__(self, session_prefix: str, tenant: str | None) -> None:
        self._session_prefix, self._tenant = session_prefix, tenant
        self._old_ids: dict[str, str] = {}
        self._new_ids: dict[str, str] = {}

    def original(self, chat: Chat) -> Chat:
        return _with_id(chat, self._old_ids.get(chat.id, chat.id))

    def current(self, chat: Chat) -> Chat:
        return _with_id(chat, self._new_ids.get(chat.id, chat.id))

    def key_of(self, message: ChatMessage) -> str:
        """A chat that has moved numbers its messages anew, and its session knows the old numbers."""
        return message.id if self.original(message.chat) == message.chat else f"{message.chat.id}:{message.id}"

    def add(self, move: ChatMove) -> None:
        self._old_ids[move.new_id], self._new_ids[move.old_id] = move.old_id, move.new_id

    async def save(self, store: Store, move: ChatMove) -> None:
        session = self._session_prefix + move.old_id
        await store.put_record(
            StoredRecord(session=session, kind=RecordKind.CHAT_MOVE, key=move.new_id, tenant=self._tenant)
        )

    async def load(self, store: Store) -> None:
        for record in await all_records(store, RecordKind.CHAT_MOVE, tenant=self._tenant):
            if record.session.startswith(self._session_prefix):
                self.add(ChatMove(record.session.removeprefix(self._session_prefix), record.key))


def _with_id(chat: Chat, id: str) -> Chat:
    return evolve(chat, path=(*chat.path[:-1], id))
