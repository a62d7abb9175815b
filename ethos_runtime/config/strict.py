"""Builds attrs classes from settings without coercing: `"false"` is never True, and a typo is never ignored."""

import typing
from collections.abc import Iterator, Mapping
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
    if not table and all(field.default is not attrs.NOTHING for field in attrs.fields(cls)):  # type: ignore[arg-type]
        return cls()  # spares the import of cattrs
    try:
        return _converter().structure(table, cls)
    except Exception as error:
        raise ConfigError(" ".join(_explain(error, where))) from None


@cache
def _converter() -> "cattrs.Converter":
    import cattrs
    from cattrs.cols import is_mapping, is_sequence

    converter = cattrs.Converter(forbid_extra_keys=True)

    def guard(matches: Any, shape: Any, wanted: str) -> None:
        """Check a container's own type, since cattrs would take a string for a list of characters."""

        def build(cls: Any) -> Any:
            inner: Any
            if attrs.has(cls):
                attrs.resolve_types(cls)
                inner = converter.gen_structure_attrs_fromdict(cls)
            elif shape is Mapping:
                inner = converter.gen_structure_mapping(cls)
            else:
                items = converter.get_structure_hook(list[(typing.get_args(cls) or (Any,))[0]])  # type: ignore[misc]
                build_as = list if (typing.get_origin(cls) or cls) is list else tuple
                inner = lambda value, _: build_as(items(value, list))  # noqa: E731

            def hook(value: object, _: object) -> object:
                if not isinstance(value, shape):
                    raise ValueError(f"must be {wanted}")
                return inner(value, cls)

            return hook

        converter.register_structure_hook_factory(matches, build)

    guard(lambda cls: attrs.has(cls) or is_mapping(cls), Mapping, "a table")
    guard(is_sequence, list | tuple, 'a list, such as ["a", "b"]')
    converter.register_structure_hook_func(_is_literal, _choice)
    converter.register_structure_hook_func(lambda cls: cls in _KINDS, _scalar)
    converter.register_structure_hook(Path, lambda value, _: Path(_scalar(value, str)).expanduser())
    converter.register_structure_hook(Secret, _secret)
    for kind in _KINDS:
        converter.register_structure_hook(kind, _scalar)
    return converter


def _scalar(value: Any, kind: Any) -> Any:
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
    raise ValueError('must be {env = "VARIABLE_NAME"}, or the secret itself as text')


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
        known = [field.alias for field in attrs.fields(error.cl)]
        for key in sorted(error.extra_fields):
            yield f"Unknown setting {below(key)!r}.{did_you_mean(key, known) or ' Known: ' + ', '.join(known) + '.'}"
    elif isinstance(error, KeyError):
        yield f"The setting {where!r} is required."
    else:
        yield f"{where or 'The settings'}: {str(error.args[0] if error.args else error).rstrip('.')}."
