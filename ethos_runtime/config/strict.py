"""Builds classes from settings without coercing: `"false"` is never True, and a typo is never ignored."""

import dataclasses
import math
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from ..errors import ConfigError, did_you_mean
from ..masking import Secret

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def structure(table: Mapping[str, Any], cls: type[T], where: str = "") -> T:
    """`where` is the table's dotted name, for messages."""
    try:
        if not table and attrs.has(cls) and all(field.default is not attrs.NOTHING for field in attrs.fields(cls)):
            return typing.cast(T, cls())  # spares the import of cattrs
        return _converter().structure(table, cls)
    except Exception as error:
        raise ConfigError(" ".join(_explain(error, where))) from None


def is_settings_class(cls: object) -> bool:
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls) or _is_typed_dict(cls))


def _is_typed_dict(cls: object) -> bool:
    return hasattr(cls, "__required_keys__")  # typing.is_typeddict does not know that of typing_extensions


def _keys_of(cls: Any) -> list[str]:
    if attrs.has(cls):
        return [str(field.alias) for field in attrs.fields(cls)]
    return (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else [*cls.__annotations__]
    )


@cache
def _converter() -> "cattrs.Converter":
    import cattrs
    from cattrs.cols import is_mapping, is_sequence, list_structure_factory

    converter = cattrs.Converter(forbid_extra_keys=True)

    def table(cls: Any) -> Callable[[Any, Any], object]:
        generate: Callable[[Any], Any] = converter.gen_structure_mapping
        if is_settings_class(cls):
            is_dict = _is_typed_dict(cls)
            generate = converter.gen_structure_typeddict if is_dict else converter.gen_structure_attrs_fromdict
        hook = cache(lambda: generate(cls))  # most tables are never given, and generating one's hook compiles code
        return _guarded(lambda value, cls: hook()(value, cls), Mapping, "a table")

    def sequence(cls: Any) -> Callable[[Any, Any], object]:
        items = list_structure_factory(cls, converter)
        kind = list if (typing.get_origin(cls) or cls) is list else tuple
        return _guarded(lambda value, _: kind(items(value, cls)), list | tuple, 'a list, such as ["a", "b"]')

    converter.register_structure_hook_factory(lambda cls: is_settings_class(cls) or is_mapping(cls), table)
    converter.register_structure_hook_factory(is_sequence, sequence)
    converter.register_structure_hook_func(_is_literal, _choice)
    converter.register_structure_hook(Path, lambda value, _: Path(_scalar(value, str)).expanduser())
    converter.register_structure_hook(Secret, _secret)
    converter.register_structure_hook(str | Secret, lambda value, _: value if type(value) is str else _secret(value, _))
    for kind in _KINDS:
        converter.register_structure_hook(kind, _scalar)
    return converter


def _guarded(build: Callable[[Any, Any], object], shape: Any, wanted: str) -> Callable[[Any, Any], object]:
    """Check a container's own type first, since cattrs would take a string for a list of characters."""

    def hook(value: object, cls: object) -> object:
        if not isinstance(value, shape):
            raise ValueError(f"must be {wanted}")
        return build(value, cls)

    return hook


def _scalar(value: Any, kind: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("must be a finite number")
    if type(value) is kind or (kind is float and type(value) is int):
        return kind(value)
    if kind is str and isinstance(value, Path):
        return str(value)
    raise ValueError(f"must be {_KINDS[kind]}, not {_KINDS.get(type(value), type(value).__name__)}")


def _is_literal(cls: object) -> bool:
    origin: object = typing.get_origin(cls)
    return origin is typing.Literal


def _choice(value: object, literal: object) -> object:
    if value not in (choices := typing.get_args(literal)):
        raise ValueError(f"must be one of {', '.join(map(repr, choices))}")
    return value


def _secret(value: object, _: object) -> Secret:
    match value:
        case Secret():
            return value
        case str():
            return Secret(value=value)
        case {"env": str(name), **rest} if not rest:
            return Secret(env=name)
        case {"command": command, **rest} if rest.keys() <= {"refresh_s"}:
            return Secret(command=command, refresh_s=_scalar(rest["refresh_s"], float) if rest else None)
    raise ValueError('must be text, {env = "VARIABLE_NAME"} or {command = ["program", "argument"], refresh_s = 600}')


def _explain(error: BaseException, where: str) -> Iterator[str]:
    import cattrs

    def below(name: object) -> str:
        return f"{where}.{name}" if where else str(name)

    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        noted, plain = error.group_exceptions()
        for inner, note in noted:
            yield from _explain(inner, below(note.name if hasattr(note, "name") else note.index))
        for inner in plain:
            yield from _explain(inner, where)
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = [key.rstrip("_") for key in _keys_of(error.cl)]
        for key in sorted(error.extra_fields):
            yield f"Unknown setting {below(key)!r}.{did_you_mean(key, known) or ' Known: ' + ', '.join(known) + '.'}"
    elif isinstance(error, KeyError):
        yield f"The setting {where!r} is required."
    else:
        yield f"{where or 'The settings'}: {str(error.args[0] if error.args else error).rstrip('.')}."
