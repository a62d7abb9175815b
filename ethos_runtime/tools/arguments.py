"""Checks a call's arguments against the tool's schema, forgiving the slips that models often make."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from itertools import chain, repeat
from typing import Any

from ..text import clip, to_json
from .result import ToolError

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_NUMBER = re.compile(r"-?[0-9]{1,18}\.[0-9]{1,18}")
_OPEN_ENDED = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if")


class ArgumentChecker:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = dict(schema)

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        return jsonschema_rs.validator_for(self._schema, offline=True)

    def check(self, args: object) -> dict[str, Any]:
        """A checked copy with defaults filled in. Raises `invalid_input`."""
        if not isinstance(args, Mapping):
            raise ToolError("invalid_input", f"The arguments must be a JSON object, not {type(args).__name__}.")
        try:
            given: dict[str, Any] = _adapt(args, self._schema)
            to_json(given).encode()
        except UnicodeEncodeError:
            raise ToolError("invalid_input", "The arguments hold a lone surrogate, which is not Unicode.") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError("invalid_input", f"The arguments are not JSON: {error}") from None
        if not self._validator.is_valid(given):
            problems = [_explain(error) for error, _ in zip(self._validator.iter_errors(given), range(5), strict=False)]
            raise ToolError("invalid_input", "; ".join(problems))
        _fill_defaults(given, self._schema)  # afterwards, so that a third party's faulty default fails no call
        return given


def _explain(error: Any) -> str:
    where, message = ".".join(map(str, error.instance_path)), error.message
    if len(message) > 300:  # it quotes the value first and gives the rule last
        message = f"{message[:100]}...{message[-150:]}"
    return f"{where}: {message}" if where else message


def _adapt(value: Any, schema: Any) -> Any:
    if not isinstance(schema, dict):
        schema = {}
    if isinstance(value, str):
        types = _types(schema)
        if "string" in types:
            return value
        if "boolean" in types and value in ("true", "false"):
            return value == "true"
        if ("integer" in types or "number" in types) and _INTEGER.fullmatch(value):
            return int(value)
        if "number" in types and _NUMBER.fullmatch(value):
            return float(value)
    elif isinstance(value, float) and value.is_integer() and "integer" in _types(schema):
        return int(value)
    elif isinstance(value, list | tuple):
        schema = _branch(schema, "array")
        shapes = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        return [_adapt(item, shape) for item, shape in zip(value, shapes, strict=False)]
    elif isinstance(value, Mapping):
        return _adapt_object(value, _branch(schema, "object"))
    return value


def _branch(schema: dict[str, Any], kind: str) -> dict[str, Any]:
    """The one member of a union that a value of this kind can be, or else the schema itself."""
    options = () if "type" in schema else (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
    fitting = [option for option in options if kind in (_types(option) or [kind])]
    return fitting[0] if len(fitting) == 1 and isinstance(fitting[0], dict) else schema


def _adapt_object(given: Mapping[Any, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties", {})
    required = schema.get("required", ())
    adapted = {}
    for key, value in given.items():
        if not isinstance(key, str):
            raise TypeError(f"the key {key!r} is not a string")
        if key in properties:
            if value is not None or key in required or "null" in _types(properties[key]):
                adapted[key] = _adapt(value, properties[key])
        elif key in required or "properties" not in schema or any(_allows(schema, word) for word in _OPEN_ENDED):
            adapted[key] = _adapt(value, schema.get("additionalProperties"))
        elif meant := _near_miss(key, properties, given):
            raise ToolError("invalid_input", f"Unknown argument {clip(key, 100)!r}. Did you mean {meant!r}?")
    return adapted


def _fill_defaults(value: Any, schema: Any) -> None:
    if not isinstance(schema, dict):
        return
    if isinstance(value, list):
        for item in value:
            _fill_defaults(item, schema.get("items"))
    elif isinstance(value, dict):
        for key, inner in schema.get("properties", {}).items():
            if key in value:
                _fill_defaults(value[key], inner)
            elif isinstance(inner, dict) and (default := inner.get("default")) is not None:
                value[key] = deepcopy(default) if isinstance(default, dict | list) else default


def _allows(schema: Mapping[str, Any], keyword: str) -> bool:
    return schema.get(keyword, False) is not False


def _types(schema: Any) -> list[str]:
    if not isinstance(schema, dict):
        return []
    if (named := schema.get("type")) is not None:
        return [named] if isinstance(named, str) else list(named)
    return [name for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) for name in _types(option)]


def _near_miss(key: str, properties: Mapping[str, Any], given: Mapping[str, Any]) -> str | None:
    """Ignoring `dryRun` would do the opposite of what was asked, so a key that resembles a real one is refused."""
    from difflib import get_close_matches

    def squash(name: str) -> str:
        return re.sub(r"[\W_]", "", name[:100]).lower()

    real = {squash(name): name for name in properties}
    if squash(key) in real:
        return real[squash(key)]
    unused = [short for short, name in real.items() if name not in given]
    return next((real[short] for short in get_close_matches(squash(key), unused, n=1, cutoff=0.82)), None)
