"""From a type hint to its JSON Schema, and from JSON to a value of that type."""

import sys
import typing
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import msgspec

_PLAIN = (str, int, bool, Any)
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def schema_of(hint: object) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    return schema_within(hint, definitions) | ({"$defs": definitions} if definitions else {})


def schema_within(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """Definitions are written in place, since some servers ignore `$ref`. Recursive ones go in `definitions`."""
    if isinstance(hint, type) and hint in _SCALARS:  # most are, and every start pays for each tool's schema
        return {"type": _SCALARS[hint]}
    if _is_pydantic(hint):
        schema = sys.modules["pydantic"].TypeAdapter(hint).json_schema()
        components = schema.pop("$defs", {})
    else:
        (schema,), components = msgspec.json.schema_components([hint], schema_hook=_custom_schema)

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            if (name := reference.rpartition("/")[2]) in within:
                definitions.update(components)
                return node
            rest = {key: value for key, value in node.items() if key != "$ref"}
            body = {key: value for key, value in components[name].items() if key != "title"}
            return inline(body | rest, (*within, name))
        if isinstance(choices := node.get("enum"), list) and all(isinstance(item, str) for item in choices):
            return {"type": "string", **node}
        return {key: inline(value, within) for key, value in node.items()}

    result: dict[str, Any] = inline(schema, ())
    for note in getattr(hint, "__metadata__", ()):
        if isinstance(note, str):
            result["description"] = note
    return result


def builder_of(hint: Any) -> Callable[[Any], Any] | None:
    """A function that raises ValueError on a bad value, or None where JSON's own type will do."""
    if _is_pydantic(hint):
        build: Callable[[Any], Any] = sys.modules["pydantic"].TypeAdapter(hint).validate_python
        return build
    return None if hint in _PLAIN else partial(_convert, hint)


def is_pydantic_field(value: object) -> bool:
    return type(value).__name__ == "FieldInfo" and type(value).__module__.startswith("pydantic.")


def _is_pydantic(hint: Any) -> bool:
    """pydantic is no dependency of ours, but an author who uses it has imported it already."""
    if "pydantic" not in sys.modules:
        return False
    own = type(hint).__module__.startswith(("pydantic.", "annotated_types"))
    return own or any(map(_is_pydantic, typing.get_args(hint)))


def _convert(hint: Any, value: Any) -> Any:
    try:
        return msgspec.convert(value, hint, dec_hook=_build, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _custom_schema(cls: type) -> dict[str, Any]:
    if issubclass(cls, PurePath):
        return {"type": "string"}
    if cls is object:
        return {}
    raise TypeError(f"{cls.__name__} has no JSON form")


def _build(cls: type, value: Any) -> object:
    return Path(value) if issubclass(cls, PurePath) else value
