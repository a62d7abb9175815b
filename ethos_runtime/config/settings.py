"""The shape of `ethos.toml`, and where it is found."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import ge, gt, le, optional

from ..errors import ConfigError
from ..providers.settings import Endpoint, ModelSettings, RetrySettings
from .files import lookalike_hint, read_text
from .sandbox import DockerSettings, ScriptSettings
from .schedules import ScheduleSettings
from .server import ServerSettings
from .sessions import SessionSettings
from .strict import structure
from .workspace import WorkspaceOptions

# The TypeScript Ethos keeps a config.yaml in the same home, so that name is no slip.
_MISNAMED = ("ethos.toml.txt", "Ethos.toml", "ethos.yaml", "ethos.yml", "config.toml")


@frozen(kw_only=True)
class Limits:
    """None means that the operator set no ceiling, so the personality's value or the default holds."""

    max_tool_calls_per_turn: int | None = field(default=None, validator=optional(ge(0)))
    max_calls_per_script: int | None = field(default=None, validator=optional(ge(0)))
    max_model_calls_per_turn: int = field(default=1000, validator=ge(0))
    max_model_calls_at_once: int = field(default=16, validator=ge(1))
    max_steps: int = field(default=100, validator=ge(1))
    max_cost_usd: float | None = field(default=None, validator=optional(ge(0)))
    approval_timeout_s: float = field(default=300, validator=gt(0))
    pause_timeout_s: float = field(default=7 * 86_400, validator=[gt(0), le(3_650 * 86_400)])
    watcher_timeout_s: float = field(default=10, validator=gt(0))


@frozen(kw_only=True)
class Safety:
    """The `[safety]` table. A personality can add to these rules, and cannot loosen them."""

    approval_mode: Literal["manual", "off"] | None = None
    after_untrusted: Literal["ask", "allow"] = "ask"
    deny_rules: tuple[str, ...] = ()
    network_allow: tuple[str, ...] | None = None
    network_deny: tuple[str, ...] = ()


@frozen(kw_only=True)
class Config:
    """The operator's settings: all of `ethos.toml`."""

    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    personality: str | None = None
    sandbox: str = "auto"
    store: str | None = field(default=None, repr=False)
    limits: Limits = Limits()
    safety: Safety = Safety()
    sessions: SessionSettings = SessionSettings()
    schedules: ScheduleSettings = ScheduleSettings()
    retries: RetrySettings = RetrySettings()
    providers: dict[str, Endpoint] = field(factory=dict)
    models: dict[str, ModelSettings] = field(factory=dict)
    server: ServerSettings = ServerSettings()
    docker: DockerSettings = DockerSettings()
    scripts: ScriptSettings = ScriptSettings()
    workspace: WorkspaceOptions = WorkspaceOptions()
    disabled_plugins: tuple[str, ...] = ()
    plugins: dict[str, dict[str, Any]] = field(factory=dict, repr=False)


def find_home(given: str | os.PathLike[str] | None) -> Path:
    """The home folder: the one given, or else $ETHOS_HOME, or else ~/.ethos."""
    return Path(given or os.environ.get("ETHOS_HOME") or "~/.ethos").expanduser().absolute()


def load_config(given: str | os.PathLike[str] | Mapping[str, Any] | None, home: Path) -> tuple[Config, Path | None]:
    """The settings, and the file that they came from. The workspace is never searched: a model can write there."""
    if isinstance(given, Mapping):
        return structure(given, Config), None
    named = given or os.environ.get("ETHOS_CONFIG")
    path = Path(named).expanduser().absolute() if named else home / "ethos.toml"
    if not named and not os.path.lexists(path):
        for slip in (home / name for name in _MISNAMED):
            if os.path.isfile(slip):
                raise ConfigError(f"{slip} is not read, so its limits would not hold. Put the settings in {path}.")
        return Config(), None

    import tomli

    text = read_text(path)
    try:
        table = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}.{lookalike_hint(text)} Correct it and try again."
        ) from None
    try:
        return structure(table, Config), path
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
