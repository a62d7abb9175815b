"""From a libpq URL to the arguments of an asyncpg connection.

asyncpg sends any parameter that it does not know to the server as a setting, and the server refuses the connection.
So the parameters that are meant for libpq itself are dealt with here.
"""

import logging
import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from ethos_runtime import ConfigError

_CONNECT_SECONDS = 10
# These tune a connection in ways that asyncpg lacks. It works without them.
_TUNING = frozenset(
    {"keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval", "tcp_user_timeout"}
    | {"load_balance_hosts", "sslcompression", "sslsni"}
)
_FOR_LIBPQ = _TUNING | {"channel_binding", "connect_timeout", "fallback_application_name", "gssencmode"}
log = logging.getLogger("ethos_runtime")


def read_url(url: str, password: str | None) -> tuple[str, dict[str, Any]]:
    """The server's place, which is safe to show, and the arguments. `password` serves when the URL has none."""
    try:
        parts = urlsplit(url)
        given = dict(parse_qsl(parts.query, keep_blank_values=True))
    except ValueError:
        raise bad_url() from None
    # A password with a delimiter in it would be read as the host, and then shown.
    if "@" in "".join([parts.path, parts.fragment, *given]) or parts.netloc.count("@") > 1:
        raise bad_url()
    _report_what_is_lacking(given)
    replaced = _system_authorities(given)
    left_out = _FOR_LIBPQ | replaced.keys()
    kept = [pair for pair in parts.query.split("&") if unquote_plus(pair.partition("=")[0]) not in left_out]
    query = "&".join(filter(None, [*kept, urlencode(replaced)]))
    name = given.get("application_name") or given.get("fallback_application_name") or "ethos"
    arguments = {
        "dsn": f"{url.partition('?')[0]}?{query}",
        "timeout": _timeout(given.get("connect_timeout")),
        # A pooler refuses a connection that starts with any but a few settings. This is one of the few.
        "server_settings": {"application_name": name},
    }
    if not (parts.password or "password" in given):
        arguments["password"] = password
    return parts.netloc.rpartition("@")[2] + parts.path, arguments


def bad_url() -> ConfigError:
    return ConfigError(
        "The `store` URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @, /, ? or # in the password percent-encoded."
    )


def check_tls_files(url: str) -> None:
    """asyncpg does not say which file it missed."""
    for name, path in parse_qsl(urlsplit(url).query):
        if name in ("sslrootcert", "sslcrl", "sslcert", "sslkey") and not os.path.exists(path):
            raise ConfigError(f"There is no file {path}. Correct {name} in the `store` URL.") from None


def _system_authorities(given: dict[str, str]) -> dict[str, str]:
    """The parameters that stand for sslrootcert=system, which asyncpg would take for the name of a file."""
    if given.get("sslrootcert") != "system":
        return {}
    if given.get("sslmode", "verify-full") != "verify-full":
        raise ConfigError("sslrootcert=system trusts any public certificate, so it needs sslmode=verify-full.")
    if not (file := ssl.get_default_verify_paths().cafile):
        raise ConfigError("This system has no file of certificate authorities. Set sslrootcert to the path of one.")
    return {"sslmode": "verify-full", "sslrootcert": file}


def _timeout(text: str | None) -> int | None:
    """As in libpq, zero or less means no limit."""
    try:
        seconds = int(text or _CONNECT_SECONDS)
    except ValueError:
        raise ConfigError("connect_timeout in the `store` URL must be a whole number of seconds.") from None
    return seconds if seconds > 0 else None


def _report_what_is_lacking(given: dict[str, str]) -> None:
    if given.get("gssencmode") == "require":
        raise ConfigError("The PostgreSQL driver has no GSSAPI encryption. Remove gssencmode, and use sslmode.")
    binding = given.get("channel_binding") or os.environ.get("PGCHANNELBINDING") or "prefer"
    if binding not in ("disable", "prefer", "require"):
        raise ConfigError("channel_binding in the `store` URL or PGCHANNELBINDING must be disable, prefer or require.")
    # Hosted services put this in the URLs that they hand out, so it is not refused.
    if binding == "require":
        log.warning(
            "The PostgreSQL driver cannot enforce channel_binding=require, so it connects without channel binding. "
            "Only a check of the server's certificate then keeps an impostor out. In the `store` URL, replace "
            "channel_binding with sslmode=verify-full, and set sslrootcert to `system` or to your authority's file."
        )
    if ignored := sorted(_TUNING & given.keys()):
        log.warning("The PostgreSQL driver does not use %s in the `store` URL.", ", ".join(ignored))
