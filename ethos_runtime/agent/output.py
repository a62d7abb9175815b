"""`output=`: tells the model the shape of its answer, and turns the answer into an object."""

import re
from typing import Any

import msgspec

from ..errors import ConfigError, describe
from ..text import clip, from_json, to_json
from ..tools.signature import schema_of

_FENCED = re.compile(r"^```[a-z]*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Output:
    """The answer is plain JSON text, which every model can write, and which leaves the cached tool list alone."""

    def __init__(self, shape: Any) -> None:
        self._shape = shape
        self._is_pydantic = hasattr(shape, "model_validate_json")
        try:
            schema = shape.model_json_schema() if self._is_pydantic else schema_of(shape)
        except (TypeError, NameError, NotImplementedError) as error:
            raise ConfigError(
                f"{shape!r} cannot be an output ({describe(error)}). "
                "Give a JSON type, or an attrs class or dataclass defined at module level."
            ) from None
        self.instructions = f"Your final answer must be only JSON that fits this JSON Schema:\n{to_json(schema)}"

    def parse(self, text: str) -> Any:
        """Raises ValueError, with a message for the model."""
        text, value = _find_json(text)
        try:
            return self._shape.model_validate_json(text) if self._is_pydantic else msgspec.convert(value, self._shape)
        except (msgspec.ValidationError, TypeError, ValueError) as error:
            raise ValueError(clip(str(error), 2000)) from None


def _find_json(text: str) -> tuple[str, Any]:
    """Models like to put JSON in a code block, or after a remark."""
    candidates = [text, *reversed(_FENCED.findall(text)), text[text.find("{") : text.rfind("}") + 1]]
    problems = []
    for candidate in candidates:
        try:
            return candidate, from_json(candidate)
        except ValueError as error:
            problems.append(error)
    raise ValueError(f"it is not JSON ({problems[0]})")
