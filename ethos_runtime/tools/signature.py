"""Reads a function's hints and docstring as JSON Schema, and calls it with arguments that fit."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Any

import msgspec
from attrs import frozen

from ..errors import ConfigError
from .context import ToolContext
from .result import ToolError, ToolResult

_PLAIN = (str, int, bool, Any)
_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)
_ARGUMENT = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?: *(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


@frozen(kw_only=True)
class Signature:
    description: str
    input_schema: dict[str, Any]
    data_schema: dict[str, Any] | None
    context_name: str | None
    # By JSON name: the Python name, and the type to build when JSON's own will not do.
    parameters: dict[str, tuple[str, Any]]

    def keywords(self, context: ToolContext[Any], args: Mapping[str, Any]) -> dict[str, Any]:
        keywords: dict[str, Any] = {self.context_name: context} if self.context_name else {}
        for key, value in args.items():
            name, hint = self.parameters[key]
            try:
                keywords[name] = value if hint is None else msgspec.convert(value, hint, dec_hook=_build)
            except msgspec.ValidationError as error:
                raise ToolError("invalid_input", f"Argument {key!r}: {error}") from None
        return keywords


def read_signature(function: Callable[..., Any]) -> Signature:
    doc = inspect.getdoc(function) or ""
    section = _ARGS_SECTION.search(doc)
    notes = {name: " ".join(note.split()) for _, name, note in _ARGUMENT.findall(section[1] if section else "")}
    context_name, parameters, properties, required = None, {}, {}, []
    definitions: dict[str, Any] = {}

    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if index == 0 and name == "self":
            continue
        try:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError("only named arguments have a schema")
            hint = _resolve(parameter.annotation, function)
            if (typing.get_origin(hint) or hint) is ToolContext:
                context_name = name
                continue
            if parameter.default is None:
                hint = _without_none(hint)
            schema = _schema(hint, definitions)
        except (TypeError, NameError) as error:
            raise ConfigError(
                f"The tool {function.__name__} cannot take the argument {name!r}: {error}. "
                "Annotate it with a JSON type, or with an attrs class or dataclass defined at module level."
            ) from None
        key = name.removesuffix("_")  # `from_` stands for the keyword `from`
        if note := notes.get(name) or notes.get(key):
            schema["description"] = note
        if parameter.default is parameter.empty:
            required.append(key)
        elif type(parameter.default) in (str, int, float, bool):
            schema["default"] = parameter.default
        properties[key], parameters[key] = schema, (name, None if hint in _PLAIN else hint)

    input_schema = {"type": "object", "properties": properties, "required": required}
    return Signature(
        description=_ARGS_SECTION.sub("", doc).strip(),
        input_schema=input_schema | ({"$defs": definitions} if definitions else {}),
        data_schema=_returned_schema(function),
        context_name=context_name,
        parameters=parameters,
    )


def schema_of(hint: object) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    return _schema(hint, definitions) | ({"$defs": definitions} if definitions else {})


def _returned_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    try:
        hint = _resolve(inspect.signature(function).return_annotation, function)
        return None if hint in (Any, str, None, NoneType, ToolResult) else schema_of(hint)
    except (TypeError, NameError):
        return None  # the shape is only a hint for scripts


def _resolve(annotation: object, function: Callable[..., Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    if isinstance(annotation, str) and re.match(r"(\w+\.)*ToolContext\b", annotation):
        return ToolContext  # its type argument may exist only for type checkers
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) not in (typing.Union, UnionType):
        return hint
    return typing.Union[tuple(arg for arg in typing.get_args(hint) if arg is not NoneType)]  # noqa: UP007


def _schema(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """Definitions are written in place, since some servers ignore `$ref`; only recursive ones are left."""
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
    if typing.get_origin(hint) is typing.Annotated:
        for note in hint.__metadata__:
            if isinstance(note, str):
                result["description"] = note
    return result


def _custom_schema(cls: type) -> dict[str, Any]:
    if issubclass(cls, PurePath):
        return {"type": "string"}
    if cls is object:
        return {}
    raise NotImplementedError


def _build(cls: type, value: Any) -> object:
    return Path(value) if issubclass(cls, PurePath) else value
