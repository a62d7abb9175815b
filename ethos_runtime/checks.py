"""Checks on what a program passes to the runtime, so that its mistake is named before a store can be blamed for it."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from .errors import ConfigError, EthosError
from .text import from_json, to_json, valid_unicode

_MAX_NAME_CHARS = 512
_MAX_METADATA_KEYS, _MAX_METADATA_KEY_CHARS, _MAX_METADATA_CHARS = 50, 100, 8000
# The most that a database's integer holds.
_MAX_LIMIT = 2**63 - 1


def wrong_type(argument: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"`{argument}` must be {wanted}, not {type(value).__name__}.")


def check_lists(**arguments: object) -> None:
    for argument, value in arguments.items():
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise wrong_type(argument, "a list, even of one", value)


def check_path(argument: str, value: object) -> None:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(argument, "a path", value)


def check_part(argument: str, value: object, *, method: str) -> None:
    """A model, a store or a sandbox is given by its name, or as an instance, which is known by its main method."""
    if isinstance(value, type):
        raise TypeError(f"`{argument}` must be an instance, not the class itself. Write {value.__name__}(...).")
    if not (isinstance(value, str | None) or hasattr(value, method)):
        raise wrong_type(argument, f"a name, or an object with a `{method}` method", value)


def check_name(what: str, name: object) -> None:
    """Every store must be able to keep a name and find it again exactly."""
    if name is None:
        return
    if not isinstance(name, str) or len(name) > _MAX_NAME_CHARS or "\0" in name or name != valid_unicode(name):
        raise ConfigError(f"A {what} must be a string of at most {_MAX_NAME_CHARS} characters: valid Unicode, no NUL.")


def check_session_id(id: object) -> None:
    rule = f"A session id must be a printable string of 1 to {_MAX_NAME_CHARS} characters"
    if not isinstance(id, str):
        advice = " Pass its `id`." if isinstance(getattr(id, "id", None), str) else ""
        raise ConfigError(f"{rule}, not {type(id).__name__}.{advice}")
    if not (0 < len(id) <= _MAX_NAME_CHARS and id.isprintable()):
        raise ConfigError(f"{rule}.")


def check_limit(limit: object) -> None:
    if limit is None:
        return
    if not isinstance(limit, int) or isinstance(limit, bool):
        raise wrong_type("limit", "a whole number or None", limit)
    if not 0 <= limit <= _MAX_LIMIT:
        raise ConfigError(f"`limit` cannot be {limit}. Give a count, or None for no limit.")


def check_since(since: object) -> None:
    if not isinstance(since, datetime | None):
        raise wrong_type("since", "a datetime", since)
    if since and since.utcoffset() is None:
        raise ValueError("`since` needs a time zone. Use datetime.now(UTC) - timedelta(days=1), for example.")


def check_metadata(argument: str, metadata: object) -> dict[str, Any]:
    """Gives a copy, which later changes to the caller's object cannot reach."""
    if not isinstance(metadata, Mapping):
        raise wrong_type(argument, 'a dict, such as {"prompt": "v7"}', metadata)
    for key in metadata:
        if not (isinstance(key, str) and key.isprintable() and 0 < len(key) <= _MAX_METADATA_KEY_CHARS):
            rule = f"a printable string of 1 to {_MAX_METADATA_KEY_CHARS} characters"
            raise ConfigError(f"Each key of `{argument}` must be {rule}, not {key!r:.80}.")
    try:
        copy: dict[str, Any] = from_json(text := valid_unicode(to_json(dict(metadata))))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"`{argument}` must be JSON: {error}. Turn that value into text or a number.") from None
    if len(copy) > _MAX_METADATA_KEYS or len(text) > _MAX_METADATA_CHARS:
        raise ConfigError(
            f"`{argument}` may have {_MAX_METADATA_KEYS} keys and {_MAX_METADATA_CHARS:,} characters of JSON, "
            f"not {len(copy):,} and {len(text):,}. Keep the rest in your own database, under the turn's id."
        )
    return copy


def check_loop(opened_in: asyncio.AbstractEventLoop | None) -> None:
    """Tasks, locks and connections belong to the loop that made them. In another they hang, or fail obscurely."""
    with suppress(RuntimeError):  # this thread runs no loop
        if opened_in is None or opened_in is asyncio.get_running_loop():
            return
    raise EthosError(
        "A Runtime and its store work only in the event loop that opened them, and this call is outside that loop. "
        "Open and use the Runtime within one asyncio.run(...), or from another thread hand the work to its loop "
        "with asyncio.run_coroutine_threadsafe."
    )
