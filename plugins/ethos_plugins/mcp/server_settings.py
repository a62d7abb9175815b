"""The `[plugins.mcp.servers.<name>]` tables."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from attrs import define, evolve, field, fields, frozen
from attrs.validators import gt, optional

from ethos_runtime import ConfigError, Secret

# With no `__` inside and no `_` at the end, two servers can never claim the same `mcp__<server>__<tool>`.
SERVER_NAME = r"(?=.{1,32}\Z)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*"


@frozen(eq=False)
class ToolChoice:
    """Some of a server's tools: `true`, `false`, or a list of names that may hold wildcards."""

    patterns: tuple[str, ...]

    def includes(self, *names: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in self.patterns for name in names)

    def unmatched(self, names: Sequence[str]) -> list[str]:
        return [pattern for pattern in self.patterns if not ToolChoice((pattern,)).includes(*names)]


_NOT_GIVEN = ToolChoice(())


def _tool_choice(given: object) -> ToolChoice:
    if isinstance(given, ToolChoice):
        return given
    if isinstance(given, bool):
        return ToolChoice(("*",) if given else ())
    if isinstance(given, list | tuple) and all(isinstance(item, str) for item in given):
        return ToolChoice(tuple(given))
    raise ValueError(f'tools are chosen by true, false or a list such as ["search", "get_*"], not by {given!r}')


@frozen(kw_only=True)
class OAuthSettings:
    """For a server that does not let clients register themselves, or that should be asked for other scopes."""

    client_id: str | None = None
    client_secret: Secret | None = None
    issuer: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] | None = None

    def __attrs_post_init__(self) -> None:
        if (self.client_id or self.client_secret) and not (self.client_id and self.issuer):
            raise ValueError("a registered client needs both `client_id` and `issuer`, where it is registered")


@frozen(kw_only=True)
class ServerSettings:
    """One server. With neither `command` nor `url`, it holds settings for the imported server of its name.

    `transport`, `auto_approve`, `disabled_tools` and `timeout_s` have defaults that nobody can write, so that whatever
    is written overrides what was imported.
    """

    command: str | None = None
    args: tuple[str, ...] = ()
    # Not every value is a secret: masking a `TZ` of "Europe/Paris" would damage the server's answers.
    env: dict[str, str | Secret] = field(factory=dict)
    cwd: Path | None = None

    url: str | None = field(default=None, repr=False)
    transport: Literal["http", "sse"] | None = None
    token: Secret | None = None
    headers: dict[str, Secret] = field(factory=dict)
    oauth: OAuthSettings = OAuthSettings()

    # Each becomes a ToolChoice.
    script_safe: Any = field(default=False, converter=_tool_choice)
    advertised: Any = field(default=True, converter=_tool_choice)
    needs_approval: Any = field(default=False, converter=_tool_choice)
    auto_approve: Any = field(default=_NOT_GIVEN, converter=_tool_choice)
    disabled_tools: Any = field(default=_NOT_GIVEN, converter=_tool_choice)

    # True if its results hold nobody else's text.
    trusted: bool = False

    timeout_s: float | None = field(default=None, validator=optional(gt(0)))
    connect_timeout_s: float = field(default=30, validator=gt(0))

    # The secrets inside other values, written out or brought in by placeholders.
    # The host masks every Secret that it finds among the settings.
    inner_secrets: tuple[Secret, ...] = field(init=False)

    @inner_secrets.default
    def _find_inner_secrets(self) -> tuple[Secret, ...]:
        labelled = [(self.url, ""), *((value, name) for name, value in self.env.items())]
        labelled += [(value, "secret") for value in (self.token, *self.headers.values())]
        flags = [arg if arg.startswith("-") and "=" not in arg else "" for arg in self.args]
        labelled += zip(self.args, ["", *flags], strict=False)
        texts = [(value.value if isinstance(value, Secret) else value, label) for value, label in labelled]
        from .literal_secrets import secrets_written_in
        from .placeholders import secrets_named_in

        finders = (secrets_named_in, secrets_written_in)
        return tuple(secret for text, label in texts for find in finders for secret in find(text or "", label))

    def __attrs_post_init__(self) -> None:
        if self.command and self.url:
            raise ValueError("give either `command`, for a local server, or `url`")
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise ValueError("`url` must start with http:// or https://")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("`args`, `env` and `cwd` go with `command`, not with `url`")
        if self.command and (self.token or self.headers):
            raise ValueError("`token` and `headers` go with `url`; give a local server its keys in `env`")
        if self.command and (self.transport == "sse" or self.oauth != OAuthSettings()):
            raise ValueError("`transport` and `oauth` go with `url`, not with `command`")

    @property
    def has_address(self) -> bool:
        return bool(self.command or self.url)

    @property
    def call_seconds(self) -> float:
        return self.timeout_s or 120

    def overlaid_with(self, other: "ServerSettings") -> "ServerSettings":
        """With each setting that `other` changes from its default. `env` and `headers` are merged."""
        names, unset = [one.name for one in fields(ServerSettings) if one.init], ServerSettings()
        changes = {name: getattr(other, name) for name in names if getattr(other, name) != getattr(unset, name)}
        changes.update(env=self.env | other.env, headers=self.headers | other.headers)
        return evolve(self, **changes)

    def full_url(self) -> str:
        from .placeholders import expand

        if not (url := expand(self.url or "", "url")).startswith(("http://", "https://")):
            raise ConfigError("`url` must start with http:// or https:// once its variables are filled in")
        return url

    @property
    def may_log_in(self) -> bool:
        """Whether it is a remote server whose settings leave the Authorization header to OAuth."""
        rotates = any(secret.command for secret in self.headers.values())
        has_own = self.token or rotates or "authorization" in map(str.lower, self.headers)
        return bool(self.url) and not has_own and "@" not in self.full_url().split("/")[2]

    def mask(self, text: str, *, shortest: int = 8) -> str:
        """For text that is shown outside any call, such as what a server says while starting."""
        secrets = (
            self.token,
            self.oauth.client_secret,
            *self.headers.values(),
            *self.env.values(),
            *self.inner_secrets,
        )
        values = [value for secret in secrets if isinstance(secret, Secret) for value in secret.known_values()]
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= shortest:
                text = text.replace(value, "[masked]")
        return text


@define
class ServersFile:
    """What an imported file holds. `notes` name all that was changed or left out, and quote no value from it."""

    # Each server as its table in ethos.toml, and as the settings that this gives.
    tables: dict[str, dict[str, Any]] = field(factory=dict, repr=False)
    servers: dict[str, ServerSettings] = field(factory=dict)
    notes: list[str] = field(factory=list)
    # Whether a server that is switched on could not be used.
    incomplete: bool = False
