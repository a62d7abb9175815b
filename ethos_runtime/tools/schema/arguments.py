"""Checks a call's arguments against the tool's schema, forgiving the slips that models often make."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec import Struct

from ...text import clip, from_json, to_json
from ..result import ToolError
from .shapes import Shape

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_NUMBER = re.compile(r"-?[0-9]{1,18}\.[0-9]{1,18}")
# Models add these to say why they make a call. Text under such a key asks for nothing.
_REMARKS = frozenset(
    {"description", "comment", "explanation", "justification", "purpose", "rationale", "reason", "reasoning", "thought"}
)
_MOST_NAMED = 8
# Decoding a string, or listing every fault, is one step that nothing can interrupt. These keep it short.
_JSON_STRING_CHARS = 250_000
_EVERY_FAULT_BYTES = 2_000


class UnknownKey(Struct, frozen=True, kw_only=True):
    """A key that the schema has no place for."""

    path: str
    is_remark: bool
    # The keys that the same object may have, and the one that this is a misspelling of.
    real: Collection[str]
    meant: str | None


class ArgumentChecker:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = dict(schema)
        self._shape = Shape([self._schema], self._schema)

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        return jsonschema_rs.validator_for(self._schema, offline=True)

    def schema_fault(self) -> str | None:
        """Why no call could be checked against the schema, or None when it is sound."""
        try:
            _ = self._validator
        except Exception as error:
            return _explain(error) if hasattr(error, "instance_path") else str(error)
        return None if "object" in self._shape.types else "the arguments must be of type object"

    def check(self, args: object, *, strict: bool) -> tuple[dict[str, Any], list[UnknownKey]]:
        """A checked copy, and the keys left out of it. With `strict`, only remarks may be. Raises `invalid_input`."""
        if not isinstance(args := out_of_string(args), Mapping):
            raise ToolError("invalid_input", f"The arguments must be a JSON object, not {type(args).__name__}.")
        unknown: list[UnknownKey] = []
        try:
            given = _adapt_object(args, self._shape, "", unknown)
            size = len(to_json(given).encode())
        except UnicodeEncodeError:
            raise ToolError("invalid_input", "The arguments hold a lone surrogate, which is not Unicode.") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError("invalid_input", f"The arguments are not JSON: {error}") from None
        # Ignoring `dryRun` would do the opposite of what was asked, so every tool refuses a misspelling.
        if refused := [key for key in unknown if key.meant or (strict and not key.is_remark)]:
            raise ToolError("invalid_input", _refusal(refused))
        if not self._validator.is_valid(given):
            problems = [_explain(error) for error in self._faults(given, only_first=size > _EVERY_FAULT_BYTES)]
            raise ToolError("invalid_input", "; ".join(problems + ([name_unknown(unknown)] if unknown else [])))
        return given, unknown

    def _faults(self, given: dict[str, Any], *, only_first: bool) -> list[Any]:
        if only_first:
            try:
                self._validator.validate(given)
            except ValueError as error:
                return [error]
        return list(islice(self._validator.iter_errors(given), 5))


def out_of_string(args: object) -> object:
    """Some models send the whole of their arguments as JSON inside a string."""
    return _read_string(args, {"object"}) if isinstance(args, str) else args


def name_unknown(keys: Sequence[UnknownKey]) -> str:
    named = ", ".join(repr(clip(key.path, 100)) for key in keys[:_MOST_NAMED])
    more = f" and {len(keys) - _MOST_NAMED} more" if len(keys) > _MOST_NAMED else ""
    return f"Unknown argument{'s' if len(keys) > 1 else ''} {named}{more}"


def fill_defaults(value: Any, schema: Any) -> None:
    if not isinstance(schema, Mapping):
        return
    if isinstance(value, list):
        for item in value:
            fill_defaults(item, schema.get("items"))
    elif isinstance(value, dict):
        for key, inner in schema.get("properties", {}).items():
            if key in value:
                fill_defaults(value[key], inner)
            elif isinstance(inner, dict) and (default := inner.get("default")) is not None:
                value[key] = deepcopy(default) if isinstance(default, dict | list) else default


def _refusal(keys: Sequence[UnknownKey]) -> str:
    first = keys[0]
    hint = f" Did you mean {first.meant!r}?" if first.meant else ""
    parent = first.path.rpartition(".")[0]
    owner = f"The keys of {clip(parent, 100)}" if parent else "The tool's arguments"
    return f"{name_unknown(keys)}.{hint} Nothing was done. {owner} are: {', '.join(first.real) or 'none'}."


def _explain(error: Any) -> str:
    where, message = ".".join(map(str, error.instance_path)), error.message
    if len(message) > 300:  # it quotes the value first and gives the rule last
        message = f"{message[:100]}...{message[-150:]}"
    return f"{where}: {message}" if where else message


def _adapt(value: Any, shape: Shape, path: str, unknown: list[UnknownKey]) -> Any:
    if isinstance(value, str) and "string" not in shape.types:
        value = _read_string(value, shape.types)
    if isinstance(value, float) and value.is_integer() and "integer" in shape.types and "number" not in shape.types:
        return int(value)
    if isinstance(value, list | tuple):
        return [_adapt(item, shape.item(index), f"{path}{index}.", unknown) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return _adapt_object(value, shape, path, unknown)
    return value


def _read_string(text: str, types: Collection[str]) -> Any:
    """The value of one of these types that the text spells, or else the text."""
    if "boolean" in types and text in ("true", "false"):
        return text == "true"
    if ("integer" in types or "number" in types) and _INTEGER.fullmatch(text):
        return int(text)
    if "number" in types and _NUMBER.fullmatch(text):
        return float(text)
    if len(text) <= _JSON_STRING_CHARS and {"[": "array", "{": "object"}.get(text.lstrip()[:1]) in types:
        with suppress(ValueError):
            return from_json(text)
    return text


def _adapt_object(given: Mapping[Any, Any], shape: Shape, path: str, unknown: list[UnknownKey]) -> dict[str, Any]:
    keys = shape.of_object(given)
    adapted = {}
    for key, value in given.items():
        if not isinstance(key, str):
            raise TypeError(f"the key {key!r} is not a string")
        if (inner := keys.value(key)) is None:
            is_remark = key in _REMARKS and isinstance(value, str | None)
            meant = _near_miss(key, keys.names, given)
            unknown.append(UnknownKey(path=path + key, is_remark=is_remark, real=keys.names, meant=meant))
        # Models send null for an optional argument that they mean to leave out.
        elif value is not None or key not in keys.names or key in keys.required or "null" in inner.types:
            adapted[key] = _adapt(value, inner, f"{path}{key}.", unknown)
    return adapted


def _near_miss(key: str, names: Collection[str], given: Mapping[str, Any]) -> str | None:
    from difflib import get_close_matches

    def squash(name: str) -> str:
        return re.sub(r"[\W_]", "", name[:100]).lower()

    real = {squash(name): name for name in names}
    if squash(key) in real:
        return real[squash(key)]
    unused = [short for short, name in real.items() if name not in given]
    return next((real[short] for short in get_close_matches(squash(key), unused, n=1, cutoff=0.82)), None)
