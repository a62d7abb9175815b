"""Keeps a second bot from the sessions of the first. Telegram gives a person's chats with both the same id."""

from ..errors import ConfigError
from ..store import RecordKind, Store, StoredRecord
from .service import Service


async def claim_sessions(store: Store, service: Service, prefix: str, tenant: str | None) -> str:
    """Give the name that the bot's sessions store. Raises ConfigError if those with this prefix are another bot's."""
    name = f"{service.name}:{service.identity.id}"
    ours = StoredRecord(session=prefix, kind=RecordKind.BOT, key="account", tenant=tenant, data={"bot": name})
    first = await store.put_record(ours) or await store.record(prefix, ours.kind, ours.key) or ours
    if first.data["bot"] != name:
        raise ConfigError(
            f"This store has the chats of the bot {first.data['bot']}, and {name} would read them. "
            "Give this one a tenant of its own, with --tenant or `tenant=`, or another store."
        )
    return name
