"""Reads a personality from its folder."""

import logging
import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..config.files import lookalike_hint, read_text
from ..errors import ConfigError, did_you_mean
from .config_file import parse_config, parse_yaml
from .model import FILES, Personality
from .slips import fault_in_key, is_misnamed_config

_OFF = ("off", "false", "no")
# For a model named with no provider.
_MAKERS = {"claude-": "anthropic", "gpt-": "openai", "gemini-": "gemini"}

log = logging.getLogger("ethos_runtime")


def read_folder(directory: Path) -> Personality:
    texts = {name: read_text(directory / name) for name in FILES if os.path.lexists(directory / name)}
    for path in directory.glob("*"):
        is_the_config = "config.yaml" in texts and path.name.lower() == "config.yaml"  # where names ignore case
        if not is_the_config and path.is_file() and is_misnamed_config(path.name, has_config="config.yaml" in texts):
            raise ConfigError(
                f"{path} is not read, so its limits would not hold. Put them in config.yaml, and remove it."
            )
    notes = _misnamed_files(directory, missing=[name for name in FILES if name not in texts])
    for note in notes:
        log.warning("%s/%s.", directory, note)
    if not texts:
        raise ConfigError(f"{directory} is not a personality: it has none of {', '.join(FILES)}. Add a SOUL.md.")
    if "toolset.yaml" not in texts:
        notes.append("toolset.yaml: missing, so this personality has no tools")
        log.warning("%s has no toolset.yaml, so it has no tools.", directory)
    fields: dict[str, Any] = {}
    for name, read in (("toolset.yaml", _read_toolset), ("config.yaml", partial(_read_config, notes=notes))):
        try:
            fields |= read(texts[name]) if name in texts else {}
        except ConfigError as error:
            raise ConfigError(f"{directory / name}: {error}{lookalike_hint(texts[name])}") from None
    instructions = texts.get("SOUL.md", "").strip()
    return Personality(
        id=directory.name,
        instructions=instructions,
        directory=directory,
        not_in_effect=tuple(notes),
        **fields,
    )


def _misnamed_files(directory: Path, missing: list[str]) -> list[str]:
    """Such as toolset.yml, or the SOUL.md.txt that Notepad makes."""
    wanted = {name.lower(): name for name in missing}
    found = sorted(path.name for path in directory.glob("*")) if missing else []
    return [
        f"{name}: not read, because its name must be {right}"
        for name in found
        if (right := wanted.get(name.lower().removesuffix(".txt").replace(".yml", ".yaml")))
    ]


def _read_toolset(text: str) -> dict[str, Any]:
    listed = parse_yaml(text)
    if isinstance(listed, dict) and "tools" in listed:
        listed = listed["tools"]
    if listed and not (isinstance(listed, list) and all(isinstance(name, str) for name in listed)):
        raise ConfigError("expected a list of tool names. Write one per line, as `- read_file`.")
    return {"toolset": [name for name in listed or () if name]}


def _read_config(text: str, notes: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in parse_config(text).items():
        if key == "context_layering.mode" and str(value).lower() not in ("static", *_OFF):
            notes.append(f"config key {key}: {str(value)[:80]!r} acts as static, the only mode besides off")
            continue
        if key not in _KEYS:
            if fault := fault_in_key(key):
                raise ConfigError(fault)
            notes.append(f"config key {key}: not used.{did_you_mean(key, _KEYS)}")
            continue
        name, convert = _KEYS[key]
        try:
            fields[name] = convert(value)
        except ValueError as error:
            raise ConfigError(f"{key} must be {error}, not {str(value)[:80]!r}.") from None
    provider, model = fields.pop("provider", None), fields.get("model")
    if model and ":" not in model:
        provider = provider or next((name for start, name in _MAKERS.items() if model.startswith(start)), None)
    if provider and not model:
        notes.append("config key provider: no model goes with it")
    elif provider and model and not model.startswith(f"{provider}:"):
        fields["model"] = f"{provider}:{model}"
    return fields


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value.strip()


def _items(value: Any, separators: str = ",") -> list[str]:
    if any(isinstance(item, str) and "\0" in item for item in value):
        raise ValueError("free of NUL characters")
    if isinstance(value, str):
        for separator in separators:
            value = value.replace(separator, "\n")
        return [item.strip() for item in value.split("\n") if item.strip()]
    if not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings (quote any that holds a colon)")
    return [item for item in value if item]


def _words(value: Any) -> list[str]:
    return _items(value, separators=", \t\xa0")


def _number(value: Any, kind: type[int | float]) -> float:
    try:
        if math.isfinite(number := kind(value)) and number >= 0:
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"a {'whole ' if kind is int else ''}number, 0 or more")


def _approval_mode(value: Any) -> str:
    if value not in ("manual", "smart", "off"):
        raise ValueError("manual or off")
    return "off" if value == "off" else "manual"


def _switch(value: Any) -> bool:
    if str(value).lower() not in ("on", "true", "yes", *_OFF):
        raise ValueError("true or false")
    return str(value).lower() not in _OFF


_KEYS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "name": ("name", _text),
    "description": ("description", _text),
    "provider": ("provider", _text),
    "model": ("model", _text),
    "model.default": ("model", _text),
    "fs_reach.read": ("read_roots", _items),
    "fs_reach.write": ("write_roots", _items),
    "fs_reach.workdir": ("workdir", lambda value: next(iter(_items(value)), None)),
    "plugins": ("plugins", _words),
    "script_only": ("script_only", _words),
    "handoffs": ("handoffs", _words),
    "mcp_servers": ("mcp_servers", _words),
    "context_layering.mode": ("project_context", lambda value: value.lower() not in _OFF),
    "tell_date": ("tells_date", _switch),
    "budgetCapUsd": ("max_cost_usd", partial(_number, kind=float)),
    "maxToolCallsPerTurn": ("max_tool_calls_per_turn", partial(_number, kind=int)),
    "safety.approvalMode": ("approval_mode", _approval_mode),
    "safety.denyRules": ("deny_rules", _items),
    "safety.network.allow": ("network_allow", _words),
    "safety.network.deny": ("network_deny", _words),
}
