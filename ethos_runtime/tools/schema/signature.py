"""Reads a function's hints and docstring as JSON Schema, and calls it with arguments that fit."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import Any

from attrs import frozen

from ...errors import ConfigError
from ..context import ToolContext
from ..result import ToolError, ToolResult
from .hints import builder_of, is_pydantic_field, schema_of, schema_within

# The start of a section of arguments in the Google, NumPy or Sphinx style.
_HAS_ARGUMENTS = re.compile(r"^(?:(?:Args|Arguments|Parameters|Params):?$|:(?:param|arg)\w* )", re.MULTILINE)


@frozen(kw_only=True, eq=False, repr=False)
class Signature:
    name: str
    description: str
    input_schema: dict[str, Any]
    data_schema: dict[str, Any] | None
    context_name: str | None
    # By JSON name: the Python name, and how to build the value when JSON's own type will not do.
    parameters: dict[str, tuple[str, Callable[[Any], Any] | None]]
    # For arguments whose default in the function is a pydantic Field, and not the value itself.
    defaults: dict[str, Callable[[], Any]]
    takes_self: bool

    @cached_property
    def plain_defaults(self) -> dict[str, Any]:
        """The defaults that are strings, numbers or booleans, by JSON name. Watchers see them among the arguments."""
        defaults = {key: schema.get("default") for key, schema in self.input_schema["properties"].items()}
        return {key: value for key, value in defaults.items() if isinstance(value, str | int | float)}

    def keywords(self, context: ToolContext[Any], args: Mapping[str, Any]) -> dict[str, Any]:
        keywords: dict[str, Any] = {self.context_name: context} if self.context_name else {}
        for name, default in self.defaults.items():
            keywords[name] = default()
        for key, value in args.items():
            name, build = self.parameters[key]
            try:
                keywords[name] = build(value) if build else value
            except ValueError as error:
                raise ToolError("invalid_input", f"Argument {key!r}: {error}") from None
        return keywords


def read_signature(function: Callable[..., Any]) -> Signature:
    outer, (function, bound_args, bound_keywords) = function, _without_partials(function)
    title = getattr(outer, "__name__", None) or getattr(function, "__name__", type(function).__name__)
    own_doc = getattr(outer, "__dict__", {}).get("__doc__")  # a partial may have been given one
    description, notes = _read_docstring(inspect.cleandoc(own_doc) if own_doc else inspect.getdoc(function) or "")
    context_name, parameters, properties, required = None, {}, {}, []
    definitions: dict[str, Any] = {}
    defaults: dict[str, Callable[[], Any]] = {}
    unbound = signature_of(partial(function, *bound_args) if bound_args else function).parameters
    declared = [parameter for name, parameter in unbound.items() if name not in bound_keywords]
    takes_self = bool(declared) and declared[0].name == "self"

    for parameter in declared[takes_self:]:
        name, default = parameter.name, parameter.default
        try:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError("only named arguments have a schema")
            hint = resolve(parameter.annotation, function)
            if default is None:
                hint = _without_none(hint)
            if (typing.get_origin(hint) or hint) is ToolContext:
                context_name = name
                continue
            if is_pydantic_field(default):
                hint = typing.Annotated[hint, default]
                if default.is_required():
                    default = parameter.empty
                else:
                    defaults[name] = partial(default.get_default, call_default_factory=True)
                    default = default.default
            schema = schema_within(hint, definitions)
        except (TypeError, NameError) as error:
            raise ConfigError(
                f"The tool {title} cannot take the argument {name!r}: {error}. "
                "Annotate it with a JSON type, or with a module-level attrs class, dataclass or pydantic model."
            ) from None
        key = name.removesuffix("_")  # `from_` stands for the keyword `from`
        if note := notes.get(name) or notes.get(key):
            schema["description"] = note
        if default is parameter.empty:
            required.append(key)
        elif type(default) in (str, int, float, bool):
            schema["default"] = default
        properties[key], parameters[key] = schema, (name, builder_of(hint))

    input_schema = {"type": "object", "properties": properties, "required": required}
    return Signature(
        name=title,
        description=description,
        input_schema=input_schema | ({"$defs": definitions} if definitions else {}),
        data_schema=_returned_schema(function),
        context_name=context_name,
        parameters=parameters,
        defaults=defaults,
        takes_self=takes_self,
    )


def _read_docstring(doc: str) -> tuple[str, dict[str, str]]:
    """The docstring without its arguments, and what it says of each of them."""
    if not _HAS_ARGUMENTS.search(doc):
        return doc.strip(), {}
    from docstring_parser import compose, parse

    parsed = parse(doc)
    notes = {param.arg_name: " ".join((param.description or "").split()) for param in parsed.params}
    parsed.meta = [section for section in parsed.meta if section not in parsed.params]
    return compose(parsed).strip(), notes


def _without_partials(function: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Any, ...], set[str]]:
    """The function inside, and what is bound to it. Python lets a caller override a bound keyword; a model may not."""
    args: tuple[Any, ...] = ()
    keywords: set[str] = set()
    while isinstance(inner := inspect.unwrap(function, stop=lambda one: isinstance(one, partial)), partial):
        function, args, keywords = inner.func, (*inner.args, *args), {*keywords, *inner.keywords}
    return function, args, keywords


def _returned_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    try:
        hint = resolve(signature_of(function).return_annotation, function)
        return None if hint in (Any, str, None, NoneType, ToolResult) else schema_of(hint)
    except (TypeError, NameError):
        return None  # the shape is only a hint for scripts


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what only type checkers import, so resolve just those that are needed."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def resolve(annotation: object, function: Callable[..., Any]) -> Any:
    """The type that one of the function's annotations stands for. Raises NameError."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    written = annotation.__forward_arg__ if isinstance(annotation, typing.ForwardRef) else annotation
    names_context = isinstance(written, str) and re.match(r"(\w+\.)*ToolContext\b", written)
    if names_context or typing.get_origin(annotation) is ToolContext:
        return ToolContext  # its type argument may exist only for type checkers
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) not in (typing.Union, UnionType):
        return hint
    return typing.Union[tuple(arg for arg in typing.get_args(hint) if arg is not NoneType)]  # noqa: UP007
