"""The tokens that open `ethos mcp serve --http`. They are those of `ethos serve`."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from ethos_runtime import ConfigError
from ethos_runtime.commands import note
from ethos_runtime.config import Config

from ..private_files import draft_of

_VARIABLE = "ETHOS_SERVER_TOKEN"


def provide_tokens(config: Config, home: Path) -> list[str]:
    """If none is set, one is kept in the home. Call this before the runtime starts, so that it masks that one too."""
    file = None
    if config.server.tokens == Config().server.tokens and not os.environ.get(_VARIABLE, "").strip():
        file = home / "server-token"
        os.environ[_VARIABLE] = _kept_in(file)
        note(f"ethos: {_VARIABLE} is not set, so the bearer token is the one in {file}")
    # A client calls tools directly and outside any tenant, which a narrower token must not let it do.
    widest = [
        one.secret
        for one in config.server.tokens
        if one.audience == "internal" and one.may_approve and one.tenant is None and one.workspace is None
    ]
    if not widest:
        raise ConfigError(
            'MCP clients need a token whose audience is "internal" and that has no other limit. '
            "Add one to [[server.tokens]]."
        )
    for secret in widest:
        if not re.fullmatch(r"[!-~]{16,1024}", secret.reveal() or ""):
            raise ConfigError(
                f"The token in {file or secret.env or '[[server.tokens]]'} must be 16 to 1,024 ASCII characters "
                "with no spaces. Make one with `openssl rand -hex 24`."
            )
    return [secret.reveal() or "" for secret in widest]


def _kept_in(file: Path) -> str:
    try:
        if not file.exists():
            with draft_of(file, secrets.token_hex(24).encode()) as draft, suppress(FileExistsError):
                os.link(draft, file)  # of servers that start together, the first wins
        return file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"A token cannot be kept in {file}: {error.strerror}. Set {_VARIABLE}.") from None
