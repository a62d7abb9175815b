"""`output=`: tells the model the shape of its answer, and turns the answer into an object."""

import re
from typing import Any

import msgspec

from ..errors import ConfigError, describe
from ..text import clip, from_json, to_json
from ..tools.schemas import builder_of, schema_of

_FENCED = re.compile(r"^```[a-z]*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Output:
    """The answer is plain JSON text, which every model can write, and which leaves the cached tool list alone."""

    def __init__(self, shape: Any) -> None:
        try:
            schema = schema_of(shape)
            self._build = builder_of(shape) or (lambda value: msgspec.convert(value, shape))
        except (TypeError, NameError, NotImplementedError) as error:
            raise ConfigError(
                f"{shape!r} cannot be an output ({describe(error)}). "
                "Give a JSON type, or an attrs class or dataclass defined at module level."
            ) from None
        self.instructions = f"Your final answer must be only JSON that fits this JSON Schema:\n{to_json(schema)}"

    def parse(self, text: str) -> Any:
        """Raises ValueError, with a message for the model."""
        value = _find_json(text)
        try:
            return self._build(value)
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            raise ValueError(clip(str(error), 2000)) from None


def _find_json(text: str) -> Any:
    """Models like to put JSON in a code block, or after a remark."""
    candidates = [text, *reversed(_FENCED.findall(text)), text[text.find("{") : text.rfind("}") + 1]]
    problems = []
    for candidate in candidates:
        try:
            return from_json(candidate)
        except ValueError as error:
            problems.append(error)
    raise ValueError(f"it is not JSON ({problems[0]})")
