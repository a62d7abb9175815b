"""`output=`: tells the model the shape of its answer, and turns the answer into an object."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import ConfigError, describe
from ..text import clip, from_json, to_json
from ..tools.schema.hints import builder_of, schema_of

_FENCED = re.compile(r"^```[a-z]*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)
_LOOKS_LIKE_JSON = re.compile(r"""\{\s*["'}]|\[\s*(?:[-\d"'{\[\]]|true|false|null)""")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)


class JsonSchema(Struct, frozen=True):
    """An output that has a schema and no type. `problem_with` says why a value does not fit it, if it does not."""

    schema: dict[str, Any]
    problem_with: Callable[[Any], Awaitable[str]]


class Output:
    """The answer is plain JSON text, which every model can write, and which leaves the cached tool list alone."""

    def __init__(self, shape: Any) -> None:
        self._given = shape if isinstance(shape, JsonSchema) else None
        hint = Any if self._given else shape
        try:
            schema = self._given.schema if self._given else schema_of(hint)
            self._build = builder_of(hint) or (lambda value: msgspec.convert(value, hint))
        except (TypeError, NameError, NotImplementedError) as error:
            raise ConfigError(
                f"{shape!r} cannot be an output ({describe(error)}). "
                "Give a JSON type, or an attrs class or dataclass defined at module level."
            ) from None
        self.schema = schema
        self.instructions = f"Your final answer must be only JSON that fits this JSON Schema:\n{to_json(schema)}"

    async def checked(self, text: str) -> Any:
        """As `parse`, and an answer must also fit a `JsonSchema`."""
        value = self.parse(text)
        if self._given and (problem := await self._given.problem_with(value)):
            raise ValueError(problem)
        return value

    def parse(self, text: str) -> Any:
        """Raises ValueError, with a message for the model."""
        problems = []
        for value in _json_values(text):
            try:
                return self._build(value)
            except (msgspec.ValidationError, TypeError, ValueError) as error:
                problems.append(error)
        raise ValueError(clip(str(problems[0]), 2000))


def _json_values(text: str) -> list[Any]:
    """What may be the answer, the likeliest first. Models like to put JSON in a code block, or among remarks."""
    try:
        return [from_json(text)]
    except ValueError as error:
        problem = error
    for block in reversed(_FENCED.findall(text)):
        with suppress(ValueError):
            return [from_json(block)]
    # The longest, so that a footnote's [1] is not taken for the answer, and of equals the last.
    longest: dict[str, str] = {}
    for span in _bracketed(text):
        longest[span[0]] = max(span, longest.get(span[0], ""), key=len)
    values = []
    for span in sorted(longest.values(), key=len, reverse=True):
        try:
            values.append(from_json(span))
        except ValueError as error:
            if not values:
                problem = error
                break  # the answer itself is broken, and a lesser span must not stand in for it
    if not values:
        raise ValueError(f"it is not JSON ({problem})")
    return values


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost object or array. One that is never closed runs to the end, so that no part passes for it."""
    position = 0
    while opening := _LOOKS_LIKE_JSON.search(text, position):
        depth, position = 0, len(text)
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth:
                position = token.end()
                break
        yield text[opening.start() : position]
