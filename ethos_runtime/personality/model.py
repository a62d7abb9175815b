"""Who the agent is, and what it asks to be allowed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from attrs import field, frozen
from attrs.validators import in_

from ..errors import ConfigError

# What a personality's folder holds.
FILES = ("SOUL.md", "toolset.yaml", "config.yaml")


def _names(given: Iterable[str]) -> tuple[str, ...]:
    names = tuple(given)
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"A personality needs a list of strings here, not {given!r}.")
    return names


def _optional_names(given: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if given is None else _names(given)


@frozen(kw_only=True)
class Personality:
    """The toolset is an allowlist: an empty one allows nothing. None leaves a setting to the operator."""

    id: str
    instructions: str = ""
    toolset: tuple[str, ...] = field(default=(), converter=_names)
    # The tools of the toolset that are left out of the model's list, wherever a script can call them.
    script_only: tuple[str, ...] = field(default=(), converter=_names)
    # The ids of the personalities that the model may pass the conversation to.
    handoffs: tuple[str, ...] = field(default=(), converter=_names)
    name: str | None = None
    description: str = ""
    model: str | None = None
    # Each of these allows every tool of the sources that it names.
    plugins: tuple[str, ...] = field(default=(), converter=_names)
    mcp_servers: tuple[str, ...] = field(default=(), converter=_names)

    read_roots: tuple[str, ...] | None = field(default=None, converter=_optional_names)
    write_roots: tuple[str, ...] | None = field(default=None, converter=_optional_names)
    workdir: str | None = None
    max_cost_usd: float | None = None
    max_tool_calls_per_turn: int | None = None
    approval_mode: Literal["manual", "off"] | None = field(default=None, validator=in_(("manual", "off", None)))
    deny_rules: tuple[str, ...] = field(default=(), converter=_names)
    network_allow: tuple[str, ...] | None = field(default=None, converter=_optional_names)
    network_deny: tuple[str, ...] = field(default=(), converter=_names)

    # Whether one that can read files is told its working folder and given AGENTS.md.
    project_context: bool = True
    tells_date: bool = False

    directory: Path | None = None
    # What its files say that has no effect, one sentence each.
    not_in_effect: tuple[str, ...] = field(default=(), converter=_names)
