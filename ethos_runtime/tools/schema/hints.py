"""From a type hint to its JSON Schema, and from JSON to a value of that type."""

import dataclasses
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PurePath
from types import UnionType
from typing import Any

import attrs
import msgspec

from ...errors import ConfigError
from ...text import to_json

_PLAIN = (str, int, bool, Any)
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "description")
_MARKS_OF_FIELDS = ("__required_keys__", "__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "_fields")


def schema_of(hint: object) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    return schema_within(hint, definitions) | ({"$defs": definitions} if definitions else {})


def schema_within(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """Definitions are written in place, since some servers ignore `$ref`. Recursive ones go in `definitions`."""
    if isinstance(hint, type) and hint in _SCALARS:  # most are, and every start pays for each tool's schema
        return {"type": _SCALARS[hint]}
    if adapter := _adapter(hint):
        schema = adapter.json_schema()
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

    _give_arrays_items([schema, components])
    result: dict[str, Any] = inline(schema, ())
    if not adapter:
        _mark_datetimes(msgspec.inspect.type_info(hint), result)
    for note in getattr(hint, "__metadata__", ()):
        if isinstance(note, str):
            result["description"] = note
    return result


def builder_of(hint: Any) -> Callable[[Any], Any] | None:
    """A function that raises ValueError on a bad value, or None where JSON's own type will do."""
    if adapter := _adapter(hint):
        if _holds(_for_pydantic(hint, ()), _is_meta):
            raise ConfigError(f"pydantic builds {hint}, and checks no msgspec.Meta within it. Use Field for bounds.")
        # Only from JSON does a strict model take a string for a date, or an array for a tuple.
        return lambda value: adapter.validate_json(to_json(value))
    if _holds(hint, _is_pydantic_bound):
        raise ConfigError(
            f"pydantic cannot build {hint}, so no Field within it is checked. Use msgspec.Meta for bounds."
        )
    if hint is datetime:
        return datetime.fromisoformat  # which also takes a time with no seconds
    return None if hint in _PLAIN else partial(_convert, hint)


def is_pydantic_field(value: object) -> bool:
    return type(value).__name__ == "FieldInfo" and type(value).__module__.startswith("pydantic.")


def _is_pydantic(hint: Any) -> bool:
    """pydantic is no dependency of ours, but an author who uses it has imported it already."""
    return "pydantic" in sys.modules and _holds(hint, lambda one: _is_pydantic_bound(one) or _has_pydantic_schema(one))


def _holds(hint: Any, wanted: Callable[[Any], bool], within: tuple[Any, ...] = ()) -> bool:
    """Whether the hint is a wanted one, or has one among its arguments or fields at any depth."""
    if any(hint is outer for outer in within):
        return False
    inner = (*typing.get_args(hint), *_field_hints(hint).values())
    return wanted(hint) or any(_holds(one, wanted, (*within, hint)) for one in inner)


def _is_meta(hint: Any) -> bool:
    return isinstance(hint, msgspec.Meta)


def _is_pydantic_bound(hint: Any) -> bool:
    return not isinstance(hint, type) and type(hint).__module__.startswith(("pydantic.", "annotated_types"))


def _has_pydantic_schema(hint: Any) -> bool:
    return hasattr(hint, "__get_pydantic_core_schema__") or hasattr(hint, "__pydantic_core_schema__")


def _field_hints(hint: Any) -> dict[str, Any]:
    """The fields of a TypedDict, a dataclass, an attrs class, a Struct or a NamedTuple."""
    if isinstance(hint, type) and any(hasattr(hint, mark) for mark in _MARKS_OF_FIELDS):
        with suppress(NameError):  # building its schema names the fault
            return typing.get_type_hints(hint, include_extras=True)
    return {}


def _adapter(hint: Any) -> Any:
    """pydantic's adapter, or None for a hint that is left to msgspec."""
    if not _is_pydantic(hint):
        return None
    pydantic = sys.modules["pydantic"]
    try:
        return pydantic.TypeAdapter(_for_pydantic(hint, ()))
    except pydantic.PydanticUserError:
        if _has_pydantic_schema(hint):
            raise
        return None


def _for_pydantic(hint: Any, within: tuple[Any, ...]) -> Any:
    """The same hint in the forms that pydantic knows."""
    if _is_meta(hint):
        given = {name: value for name in _CONSTRAINTS if (value := getattr(hint, name)) is not None}
        return sys.modules["pydantic"].Field(**given)
    # Before Python 3.12, it refuses the standard library's TypedDict. From then on it would pass over a Meta in one.
    if typing.is_typeddict(hint) and hint not in within and (sys.version_info < (3, 12) or _holds(hint, _is_meta)):
        fields = {name: _for_pydantic(inner, (*within, hint)) for name, inner in _field_hints(hint).items()}
        for name in hint.__optional_keys__:
            if typing.get_origin(fields[name]) is not typing.Required:
                fields[name] = typing.NotRequired[fields[name]]
        return sys.modules["typing_extensions"].TypedDict(hint.__name__, fields)
    is_plain_class = isinstance(hint, type) and not _has_pydantic_schema(hint) and hint not in within
    if is_plain_class and (attrs.has(hint) or (dataclasses.is_dataclass(hint) and _holds(hint, _is_meta))):
        return _stand_in(hint, {name: _for_pydantic(one, (*within, hint)) for name, one in _field_hints(hint).items()})
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if (changed := tuple(_for_pydantic(arg, within) for arg in args)) == args:
        return hint
    generic: Any = typing.Union if origin is UnionType else origin
    return generic[changed if len(changed) > 1 else changed[0]]


def _stand_in(cls: Any, hints: dict[str, Any]) -> Any:
    """A dataclass that pydantic can check, and whose values then build the real class."""
    fields: list[tuple[str, Any, Any]] = []
    for one in attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls):
        if not one.init:
            continue
        field: Any
        if one.default in (attrs.NOTHING, dataclasses.MISSING) and not callable(getattr(one, "default_factory", None)):
            field = dataclasses.field()
        elif isinstance(one.default, str | int | float) or is_pydantic_field(one.default):
            field = dataclasses.field(default=one.default)
        else:  # the real class supplies it
            field = dataclasses.field(default_factory=lambda: attrs.NOTHING)
        hint = hints.get(one.name, Any)
        if (argument := getattr(one, "alias", one.name)) != one.name:  # attrs takes the field `_x` as the argument `x`
            hint = typing.Annotated[hint, sys.modules["pydantic"].Field(alias=one.name)]
        fields.append((argument, hint, field))

    def build(checked: object) -> object:
        return cls(**{name: value for name, value in vars(checked).items() if value is not attrs.NOTHING})

    checkable = dataclasses.make_dataclass(cls.__name__, fields, kw_only=True, namespace={"__doc__": cls.__doc__})
    return typing.Annotated[checkable, sys.modules["pydantic"].AfterValidator(build)]


def _give_arrays_items(node: Any) -> None:
    """Some providers refuse a whole request over an array with no `items`."""
    if isinstance(node, dict) and node.get("type") == "array":
        node.setdefault("items", {})
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _give_arrays_items(inner)


def _mark_datetimes(info: Any, schema: Any) -> None:
    """msgspec describes a datetime as any string, which leaves a model to guess the format."""
    if not isinstance(schema, dict):
        return
    if isinstance(info, msgspec.inspect.Metadata):
        _mark_datetimes(info.type, schema)
    elif isinstance(info, msgspec.inspect.DateTimeType) and schema.get("type") == "string" and info.tz is None:
        schema.setdefault("format", "date-time")
    for member in getattr(info, "types", ()):
        for option in schema.get("anyOf", ()):
            _mark_datetimes(member, option)
    for field in getattr(info, "fields", ()):
        _mark_datetimes(field.type, schema.get("properties", {}).get(field.encode_name))
    for attribute, keyword in (("item_type", "items"), ("value_type", "additionalProperties")):
        if hasattr(info, attribute):
            _mark_datetimes(getattr(info, attribute), schema.get(keyword))


def _convert(hint: Any, value: Any) -> Any:
    try:
        return msgspec.convert(value, hint, dec_hook=_build, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _custom_schema(cls: type) -> dict[str, Any]:
    if issubclass(cls, PurePath):
        return {"type": "string"}
    if _has_pydantic_schema(cls):  # within an attrs class or a Struct
        return schema_of(cls)
    if cls is object:
        return {}
    raise TypeError(f"{cls.__name__} has no JSON form")


def _build(cls: type, value: Any) -> object:
    if _has_pydantic_schema(cls):
        return _adapter(cls).validate_json(to_json(value))
    return Path(value) if issubclass(cls, PurePath) else value
