"""From the `store` setting to a store."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..errors import ConfigError
from ..masking import Masker, Secret
from .contract import Store, StoreOpener
from .memory import MemoryStore


def choose_store(wanted: str | Store | None, plugged: Mapping[str, StoreOpener], home: Path, masker: Masker) -> Store:
    if wanted is None or wanted == "memory":
        return MemoryStore()
    if not isinstance(wanted, str):
        return wanted
    scheme = wanted.partition(":")[0]
    if scheme not in plugged:
        raise ConfigError(f"There is no store {scheme!r}. Use {', '.join(['memory', *plugged])}.")
    if password := urlsplit(wanted).password:
        masker.add(Secret(value=password))
        masker.add(Secret(value=unquote(password)))
    return plugged[scheme](wanted)
