"""From a libpq URL to the arguments of an asyncpg connection.

asyncpg sends any parameter that it does not know to the server as a setting, and the server refuses the connection.
So the parameters that are meant for libpq itself are dealt with here.
"""

import logging
import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from ethos_runtime import ConfigError, Secret

_CONNECT_SECONDS = 10
# These tune a connection in ways that asyncpg lacks. It works without them.
_TUNING = frozenset(
    {"keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval", "tcp_user_timeout"}
    | {"load_balance_hosts", "sslcompression", "sslsni"}
)
_FOR_LIBPQ = _TUNING | {"channel_binding", "connect_timeout", "fallback_application_name", "gssencmode"}
log = logging.getLogger("ethos_runtime")


def read_url(url: str, password: Secret) -> tuple[str, dict[str, Any]]:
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
    replaced = _in_place_of_channel_binding(given, parts.netloc.rpartition("@")[2])
    replaced |= _system_authorities(given | replaced)
    left_out = _FOR_LIBPQ | replaced.keys()
    kept = [pair for pair in parts.query.split("&") if unquote_plus(pair.partition("=")[0]) not in left_out]
    query = "&".join(filter(None, [*kept, urlencode(replaced)]))
    name = given.get("application_name") or given.get("fallback_application_name") or "ethos"
    arguments: dict[str, Any] = {
        "dsn": f"{url.partition('?')[0]}?{query}",
        "timeout": _timeout(given.get("connect_timeout")),
        # A pooler refuses a connection that starts with any but a few settings. This is one of the few.
        "server_settings": {"application_name": name},
    }
    if not (parts.password or "password" in given):
        # asyncpg calls a function for each new connection.
        arguments["password"] = password.fetch if password.command else password.reveal()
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


def _in_place_of_channel_binding(given: dict[str, str], hosts: str) -> dict[str, str]:
    """The driver has no channel binding, so a full check of the server's certificate keeps an impostor out instead.

    Hosted services put channel_binding=require in the URLs that they hand out, so it is not refused.
    """
    binding = given.get("channel_binding") or os.environ.get("PGCHANNELBINDING") or "prefer"
    if binding not in ("disable", "prefer", "require"):
        raise ConfigError("channel_binding in the `store` URL or PGCHANNELBINDING must be disable, prefer or require.")
    if binding != "require":
        return {}
    hosts = unquote_plus(hosts) or given.get("host") or os.environ.get("PGHOST", "")
    by_socket = any(not host or host.startswith("/") for host in hosts.split(","))
    if by_socket or (given.get("sslmode") or os.environ.get("PGSSLMODE")) == "disable":
        raise ConfigError(
            "channel_binding=require needs TLS, so it goes with neither sslmode=disable nor a Unix socket. "
            "Name a host that has TLS in the `store` URL, or write channel_binding=disable."
        )
    usual = os.path.expanduser("~/.postgresql/root.crt")
    authorities = given.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    return {"sslmode": "verify-full", "sslrootcert": authorities or (usual if os.path.exists(usual) else "system")}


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
    if ignored := sorted(_TUNING & given.keys()):
        log.warning("The PostgreSQL driver does not use %s in the `store` URL.", ", ".join(ignored))
