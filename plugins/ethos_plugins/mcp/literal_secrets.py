"""Finds the secrets that are written out inside a server's arguments, variables and address."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from ethos_runtime import Secret

# The word must end there, so KEYCLOAK_URL and TOKENIZER name no secret.
_SECRET_WORD = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|key|credential|authorization"
    r"|(?<![a-z])(?:pass|pwd|pat|auth|sig|bearer))s?(?![a-z])"
)
# Such a name only says something about a secret, as `--key-file` and AUTH_MODE do.
_ABOUT_A_SECRET = re.compile(
    r"[_.-](?:url|uri|endpoint|host|domain|port|sock|file|path|dir|name|user|username|email|mode|type|method|format"
    r"|prefix|ttl|expiry|timeout|limit|region|realm|project|scopes?|audience|issuer|policy|algorithm|provider|version)$"
)
_NAMED_VALUE = re.compile(r"""(?<![\w-])(?=([\w-]++)["']?(?:=|: ?)["']?([^\s"'&;]{1,4096}))""")
_AFTER_SCHEME = re.compile(r"""(?i)\b(?:bearer|basic|token) +([\w.~+/=-]*\d[\w.~+/=-]*|[\w.~+/=-]{16,})""")
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
# Some services put the key in the address: a long run of letters and digits.
_KEY_IN_PATH = re.compile(r"(?<=/)(?=[\w=-]{0,200}\d)(?![\w=-]*\.)[\w=-]{24,}")


def names_a_secret(name: str) -> bool:
    """Whether a variable, flag or parameter of this name holds a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_SECRET_WORD.search(words)) and not _ABOUT_A_SECRET.search(words)


def secrets_written_in(text: str, label: str = "") -> Iterator[Secret]:
    """`label` is the flag or variable that the text is the value of."""
    values = [value for name, value in _NAMED_VALUE.findall(text) if names_a_secret(name)]
    values += [text] if names_a_secret(label) else []
    values += _AFTER_SCHEME.findall(text) + _URL_PASSWORD.findall(text)
    values += _KEY_IN_PATH.findall(text) if text.startswith(("http://", "https://")) else []
    for value in values:
        if value and "${" not in value and not _is_path(value):
            yield from (Secret(value=form) for form in {value, unquote(value)})


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too."""
    if re.fullmatch(r"/[A-Za-z0-9+/=]+", value) and not value.islower():
        return os.path.lexists(value)
    return value.startswith(("/", "~/", "./"))
