"""From the `store` setting to a store."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from ..checks import check_part
from ..errors import ConfigError
from ..masking import Masker, Secret
from .contract import Store, StoreOpener
from .sqlite import MemoryStore, SqliteStore


def choose_store(wanted: str | Store | None, plugged: Mapping[str, StoreOpener], home: Path, masker: Masker) -> Store:
    if wanted is None or wanted == "sqlite":
        return SqliteStore(home / "sessions.db")
    if wanted == "memory":
        return MemoryStore()
    if isinstance(wanted, os.PathLike):
        raise ConfigError(f'`store` is not a path. For a SQLite file, write "sqlite:{os.path.abspath(wanted)}".')
    check_part("store", wanted, method="acquire")
    if not isinstance(wanted, str):
        return wanted
    scheme, _, rest = wanted.partition(":")
    if scheme == "sqlite":
        if (path := rest.removeprefix("//")).lstrip("/") in ("", ":memory:"):
            raise ConfigError(f"The store {wanted!r} names no file. Use sqlite, sqlite:PATH or memory.")
        return SqliteStore(home / os.path.expanduser(path))
    if scheme not in plugged:
        shown = re.split("[ =@]", scheme)[0]  # the rest may be a connection string's password
        raise ConfigError(
            f"There is no store {shown!r}. Use {', '.join(['sqlite', 'sqlite:PATH', 'memory', *plugged])}."
        )
    try:
        url = urlsplit(wanted)
    except ValueError:
        raise ConfigError("The `store` URL cannot be read. Percent-encode any [ or ] in its password.") from None
    passwords = [url.password, unquote(url.password)] if url.password else []
    passwords += [value for name, value in parse_qsl(url.query) if name.endswith("password")]
    for password in passwords:
        masker.add(Secret(value=password))
    return plugged[scheme](wanted)
