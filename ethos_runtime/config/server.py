"""The `[server]` table."""

import re
from typing import Literal

from attrs import field, frozen
from attrs.validators import ge, gt, le, optional

from ..masking import Secret

TOKEN_VARIABLE = "ETHOS_SERVER_TOKEN"


def _check_tenant(_: object, __: object, tenant: str | None) -> None:
    if tenant is not None and not (0 < len(tenant) <= 100 and tenant.isprintable()):
        raise ValueError("a token's tenant must be 1 to 100 printable characters")


def _check_origins(_: object, __: object, origins: tuple[str, ...]) -> None:
    """A browser sends exactly this form, so any other would match nothing."""
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+", origin):
            raise ValueError(
                f"{origin!r} in cors_origins is not an origin. "
                'Write it as "https://app.example.com", in lower case and with no path or final slash'
            )


@frozen(kw_only=True)
class Token:
    """A bearer token, the widest audience whose events it may read, and the one tenant that it is bound to, if any."""

    secret: Secret
    audience: Literal["user", "dashboard", "internal"] = "internal"
    tenant: str | None = field(default=None, validator=_check_tenant)
    # The folder that its turns work in, in place of the server's or of its tenant's own.
    workspace: str | None = None
    # Whether it may answer approvals. By default a customer's may not: one with a tenant or the `user` audience.
    approves: bool | None = None

    @property
    def may_approve(self) -> bool:
        return self.tenant is None and self.audience != "user" if self.approves is None else self.approves


# Unlike tokens that the operator lists, these may be unset.
DEFAULT_TOKENS = (
    Token(secret=Secret(env=TOKEN_VARIABLE)),
    Token(secret=Secret(env="ETHOS_SERVER_USER_TOKEN"), audience="user"),
)


@frozen(kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = field(default=8765, validator=[ge(0), le(65535)])
    tokens: tuple[Token, ...] = DEFAULT_TOKENS
    # Ids or paths. A client may ask for one of these, by its id.
    personalities: tuple[str, ...] = ()
    # The web pages whose scripts may call the server. "*" stands for all.
    cors_origins: tuple[str, ...] = field(default=(), validator=_check_origins)
    # None is 1 MB, and on a route that takes files, enough for `max_attachments_mb`.
    max_body_bytes: int | None = field(default=None, validator=optional(ge(1)))
    max_turns: int = field(default=1000, validator=ge(1))
    max_streams: int = field(default=2000, validator=ge(1))
    client_timeout_s: float = field(default=60, validator=gt(0))
    keep_alive_s: float = field(default=15, validator=gt(0))
    drain_s: float = field(default=25, validator=ge(0))
