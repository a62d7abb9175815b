"""From the `store` setting to a store."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..errors import ConfigError
from ..masking import Masker, Secret
from .contract import Store, StoreOpener
from .memory import MemoryStore
from .sqlite import SqliteStore


def choose_store(wanted: str | Store | None, plugged: Mapping[str, StoreOpener], home: Path, masker: Masker) -> Store:
    if wanted is None or wanted == "sqlite":
        return SqliteStore(home / "sessions.db")
    if wanted == "memory":
        return MemoryStore()
    if not isinstance(wanted, str):
        return wanted
    scheme, _, rest = wanted.partition(":")
    if scheme == "sqlite":
        return SqliteStore(home / os.path.expanduser(rest.removeprefix("//")))
    if scheme not in plugged:
        raise ConfigError(
            f"There is no store {scheme!r}. Use {', '.join(['sqlite', 'sqlite:PATH', 'memory', *plugged])}."
        )
    if password := urlsplit(wanted).password:
        masker.add(Secret(value=password))
        masker.add(Secret(value=unquote(password)))
    return plugged[scheme](wanted)
