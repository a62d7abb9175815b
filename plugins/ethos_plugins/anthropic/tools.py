"""Tools in the Messages format, which refuses a property named like `$filter`. Such a one goes by an alias."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct

from ethos_runtime.providers import ToolSpec, encode_json, sendable_tool

from .prefixes import digest_of

Schema = dict[str, Any]

_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_.-]")


class EncodedTool(Struct, frozen=True, kw_only=True):
    data: bytes
    digest: bytes
    # The real name of each alias.
    real_names: dict[str, str]


def encode_tool(tool: ToolSpec) -> EncodedTool:
    names: dict[str, None] = {}

    def note_names(schema: Schema) -> Schema:
        names.update(dict.fromkeys(schema.get("properties") or ()))
        return schema

    shown = sendable_tool(tool, note_names)
    if aliases := _aliases(names):
        shown = sendable_tool(tool, lambda schema: _with_aliases(schema, aliases))
    data = encode_json({"name": shown.name, "description": shown.description, "input_schema": shown.input_schema})
    return EncodedTool(data=data, digest=digest_of([data]), real_names={alias: name for name, alias in aliases.items()})


def rename_keys(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [rename_keys(item, names) for item in value]
    if isinstance(value, dict):
        return {names.get(key, key): rename_keys(item, names) for key, item in value.items()}
    return value


def _aliases(names: Collection[str]) -> dict[str, str]:
    """For each of these names that would be refused, one that is not among them."""
    aliases: dict[str, str] = {}
    for name in names:
        alias = stem = _NOT_IN_A_NAME.sub("_", name)[:_LONGEST_NAME] or "_"
        if alias != name:
            number = 1
            while alias in names or alias in aliases.values():
                number += 1
                alias = f"{stem[: _LONGEST_NAME - 5]}_{number}"
            aliases[name] = alias
    return aliases


def _with_aliases(schema: Schema, aliases: dict[str, str]) -> Schema:
    if properties := schema.get("properties"):
        schema["properties"] = {
            aliases.get(name, name): _labelled(name, form, aliases) for name, form in properties.items()
        }
    if required := schema.get("required"):
        schema["required"] = [aliases.get(name, name) for name in required]
    return schema


def _labelled(name: str, form: Any, aliases: dict[str, str]) -> Any:
    """The tool's description and its errors use the real name, so the model must know it."""
    if name not in aliases or not isinstance(form, dict):
        return form
    return form | {"description": f"Stands for {name}. {form.get('description') or ''}".strip()}
