"""Turns a tool's schema into one that the services accept, since one that they refuse fails the whole request.

The result may allow more than the original, and never less. Calls are still checked against the original.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from attrs import evolve

from .contract import ToolSpec

Schema = dict[str, Any]

_CHOICES = ("oneOf", "anyOf")
_NOT_AT_THE_TOP = (*_CHOICES, "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_HOLD_SCHEMAS = (
    *(*_CHOICES, "allOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
)


def unadaptable(tools: Iterable[ToolSpec]) -> dict[str, str]:
    """By name, the tools whose schema no service takes, each with the reason."""
    return {tool.name: "the arguments are not an object" for tool in tools if not _takes_an_object(tool.input_schema)}


def sendable_tool(tool: ToolSpec, adapt: Callable[[Schema], Schema] | None = None) -> ToolSpec:
    """The tool with a plain object at the top of its schema, `items` for each array, and no dead reference.

    `adapt` applies one service's own rules. It is given a copy of the schema and of each one inside it, and returns
    what is to be sent in its place.
    """
    original = dict(tool.input_schema)
    adapted = _each_schema(_flattened(original, original, frozenset()), _in_common_form)
    if adapt:
        adapted = _each_schema(adapted, adapt)
    schema = _each_schema(adapted, lambda part: _without_dead_reference(part, adapted))
    return evolve(tool, description=tool.description + _choices_in_words(original), input_schema=schema)


def _each_schema(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy in which `change` has been applied to the schema and to each one inside it, and to no mere value."""
    if isinstance(schema, list | tuple):
        return [_each_schema(part, change) for part in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_NAMED_SCHEMAS and isinstance(value, Mapping):
            copy[key] = {name: _each_schema(part, change) for name, part in value.items()}
        elif key in _HOLD_SCHEMAS:
            copy[key] = _each_schema(value, change)
    return change(copy)


def _without_dead_reference(schema: Schema, root: Schema) -> Schema:
    """The schema without its `$ref`, if that names nothing in `root`."""
    if isinstance(schema.get("$ref"), str) and _target(schema["$ref"], root) is None:
        return {key: value for key, value in schema.items() if key != "$ref"}
    return schema


def _flattened(schema: Schema, root: Schema, followed: frozenset[str]) -> Schema:
    """One object with the properties of all its branches. It requires only what each alternative does."""
    flat: Schema = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP} | {"type": "object"}
    properties, required = dict(flat.get("properties") or {}), _required(flat)
    parts = [_flattened(part, root, followed) for part in _branches(schema, "allOf")]
    if isinstance(ref := schema.get("$ref"), str) and ref not in followed and (target := _target(ref, root)):
        parts.append(_flattened(dict(target), root, followed | {ref}))
    for part in parts:
        properties = part["properties"] | properties
        required += _required(part)
    for key in _CHOICES:
        if options := [_flattened(option, root, followed) for option in _branches(schema, key)]:
            properties = _any_of_each([option["properties"] for option in options]) | properties
            required += [name for name in _required(options[0]) if all(name in _required(o) for o in options)]
    flat["properties"] = properties
    return flat | {"required": list(dict.fromkeys(required))} if required else flat


def _any_of_each(options: list[Schema]) -> Schema:
    forms: dict[str, list[Any]] = {}
    for properties in options:
        for name, form in properties.items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}


def _choices_in_words(schema: Schema) -> str:
    """What flattening hides from the model."""
    sets = [
        " + ".join(_required(_flattened(option, schema, frozenset())))
        for key in _CHOICES
        for option in _branches(schema, key)
    ]
    if len(distinct := dict.fromkeys(sets)) < 2 or not all(sets):
        return ""
    return f"\n\nGive one of these sets of arguments: {'; '.join(distinct)}."


def _in_common_form(schema: Schema) -> Schema:
    """Older drafts' forms are refused too: Anthropic checks a schema against draft 2020-12."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    kinds = schema.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    if is_array and not isinstance(schema.get("items"), dict):
        schema["items"] = {}
    if not isinstance(schema.get("required", []), list | tuple):
        del schema["required"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema


def _takes_an_object(schema: Mapping[str, Any]) -> bool:
    """A call's arguments are an object in every wire format, so no other schema can be adapted."""
    kinds = schema.get("type", "object")
    return kinds == "object" or (isinstance(kinds, list) and "object" in kinds)


def _branches(schema: Schema, key: str) -> Iterator[Schema]:
    return (dict(part) for part in schema.get(key) or () if isinstance(part, Mapping) and _takes_an_object(part))


def _required(schema: Schema) -> list[str]:
    return list(names) if isinstance(names := schema.get("required"), list | tuple) else []


def _target(ref: str, root: Schema) -> Mapping[str, Any] | None:
    """The schema that a JSON pointer names within the same document."""
    start, *steps = unquote(ref).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(index): part for index, part in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, Mapping) else None
    return found if isinstance(found, Mapping) else None
