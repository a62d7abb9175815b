"""`${VAR}`, `${VAR:-default}` and `${env:VAR}` in a server's settings, as other MCP clients write them."""

import os
import re
from collections.abc import Iterator

from ethos_runtime import ConfigError, Secret

from .literal_secrets import names_a_secret

_PLACEHOLDER = re.compile(
    r"(?P<escaped>\$\$\{)|\$\{(?:(?P<source>env|input):(?!-))?(?P<name>[A-Za-z_][\w.-]*)(?::-(?P<default>[^}]*))?\}"
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]*@")
_PAST_THE_HOST = re.compile(r"^https?://[^/?]*[/?]|\?")


def expand(text: str, setting: str) -> str:
    """Raises ConfigError for a variable that is not set and has no default."""

    def value_of(match: re.Match[str]) -> str:
        if match["escaped"]:
            return "${"
        name, default = match["name"], match["default"]
        if match["source"] == "input":
            raise ConfigError(f"`{setting}` asks for the input {name}. Write ${{VARIABLE}}, and set that variable")
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ConfigError(
                f"`{setting}` needs the variable {name}, which is not set. "
                f"Set it, give a default as ${{{name}:-value}}, or double the $ to pass the text as it is"
            )
        return os.environ[name]

    return _PLACEHOLDER.sub(value_of, text)


def reveal(value: str | Secret, setting: str) -> str:
    if isinstance(value, str):
        return expand(value, setting)
    if (revealed := value.reveal()) is None:
        raise ConfigError(f"`{setting}` has no value" + (f", as {value.env} is not set" if value.env else ""))
    return revealed if value.env or value.command else expand(revealed, setting)


async def fetch(value: str | Secret, setting: str, refused: str | None = None) -> str:
    """As `reveal`, but a secret's command does not hold up the event loop."""
    if isinstance(value, Secret) and value.command:
        return await value.fetch(refused=refused) or ""
    return reveal(value, setting)


def secrets_named_in(text: str, label: str = "") -> Iterator[Secret]:
    """The variables that hold secrets, going by their names and places. Masking `${HOME}` would damage answers."""
    for match in _PLACEHOLDER.finditer(text):
        if name := match["name"]:
            before, after = text[: match.start()], text[match.end() :]
            words_before = re.findall(r"[\w-]+", _PLACEHOLDER.sub(" ", before))
            if (
                any(map(names_a_secret, (label, *words_before)))
                or (names_a_secret(name) and name != "PWD")  # the shell's, which is a folder
                or _PAST_THE_HOST.search(before)
                or after.startswith("@")
                or _URL_WITH_PASSWORD.search(os.environ.get(name, ""))
            ):
                yield Secret(env=name)
