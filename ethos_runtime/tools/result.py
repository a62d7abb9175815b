"""What a call gives back."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve, field, frozen

from ..errors import EthosError
from ..image import Image
from ..text import from_json, to_json
from .json_values import exact_json, nearest_json


class ToolError(EthosError):
    """Raise this in a tool to fail with a code of your choice. The details go to the model as JSON."""

    def __init__(self, code: str, message: str, /, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details


@frozen
class Attachment:
    """A file that comes with a user's message, or that a tool sends to the user.

    For a file that is not the user's own, `untrusted_source` says whose it is: "a message forwarded from Bob".
    """

    data: bytes = field(repr=False)
    media_type: str
    name: str | None = None
    untrusted_source: str | None = field(default=None, kw_only=True)


@frozen(kw_only=True)
class ToolResult:
    """A result has two faces: a model reads `text` and `images`; a script reads `value` and `data`.

    On failure, `text` is the JSON envelope, `error` its message and `data` its details. `meta` is for the host.
    `pinned` marks instructions that the model goes on working by, whose text compaction keeps for as long as it fits.
    """

    data: Any = None
    text: str = field()
    value: str = field()
    images: tuple[Image, ...] = field(default=(), converter=tuple[Image, ...])
    is_error: bool = False
    code: str | None = None
    error: str | None = None
    meta: Mapping[str, Any] = field(factory=dict)
    pinned: bool = False

    @text.default
    def _data_as_json(self) -> str:
        try:
            return "" if self.data is None else to_json(exact_json(self.data))
        except TypeError:
            object.__setattr__(self, "data", nearest_json(self.data))  # a generator can be read only once
            return to_json(self.data)

    @value.default
    def _same_as_text(self) -> str:
        return self.text

    @classmethod
    def failure(cls, code: str, message: str, /, **details: Any) -> "ToolResult":
        details = {key: value for key, value in nearest_json(details).items() if key not in ("error", "message")}
        text = to_json({"error": code, "message": message, **details})
        return cls(text=text, value="", data=details or None, is_error=True, code=code, error=message)


def failure_message(envelope: str) -> str:
    """The message in a failed call's JSON. A preview that was cut is no longer JSON, and is given as it is."""
    try:
        return str(from_json(envelope)["message"])
    except (ValueError, LookupError, TypeError):
        return envelope


def as_result(returned: object) -> ToolResult:
    """A string is the value; anything else becomes the nearest JSON. Raises TypeError for a faulty ToolResult."""
    if isinstance(returned, str):
        return ToolResult(text=returned)
    if not isinstance(returned, ToolResult):
        data = nearest_json(returned)
        return ToolResult(data=data, text=to_json(data), meta={"is_none": True} if data is None else {})
    if not (isinstance(returned.text, str) and isinstance(returned.value, str)):
        raise TypeError("a ToolResult's text and value must be strings")
    if not all(isinstance(image, Image) for image in returned.images):
        raise TypeError("a ToolResult's images must be ethos_runtime.providers.Image objects")
    if returned.is_error and returned.error is None:
        return ToolResult.failure(returned.code or "execution_failed", returned.text)
    return evolve(returned, text=returned.text or returned.value, data=nearest_json(returned.data))
