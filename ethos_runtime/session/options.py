"""The options of a turn: how each is checked, and which of the turns that follow from it keep it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

from msgspec import Struct

from ..agent.output import Output
from ..checks import check_metadata, check_name, check_part, wrong_type
from ..errors import ConfigError, did_you_mean
from ..masking import Masker
from ..providers import Provider
from ..text import map_strings
from ..tools import Approver, Attachment, Clarifier


class PlainOptions(TypedDict, total=False):
    """The options of a turn that have no bearing on the type of its result."""

    deps: Any
    sender: str | None
    sender_name: str | None
    steerable_by: Literal["anyone", "sender"] | None
    approve: Approver | None
    clarify: Clarifier | None
    attachments: Sequence[Attachment]
    key: str | None
    model: str | Provider | None
    instructions: str | None
    traceparent: str | None
    metadata: Mapping[str, Any] | None


class TurnOptions(PlainOptions, total=False):
    """What `ask`, `turn` and `call` take besides the message. They hold for that one turn."""

    output: Any


class Option(Struct, frozen=True):
    """One row of `OPTIONS`. `check` is given a name and a value, and raises, or may give a value to use instead."""

    check: Callable[[str, Any], Any]
    # `stored`: a pause keeps it if it is JSON. `given_again`: only the caller of the resume can give it.
    pause: Literal["stored", "given_again", "refused"]
    child: Literal["inherited", "dropped"]
    # `given`: the scheduler's `options` may give it.
    job: Literal["given", "set_by_the_job"]
    # `from_the_message`: it is a part of the message, which a retry sends as it was.
    retry: Literal["given_again", "from_the_message"]
    # Whether `session.add`, which asks no model and runs no tool, has a use for it.
    add: Literal["taken", "refused"]


def _anything(name: str, value: object) -> None:
    pass


def _text(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"`{name}` must be a string.")


def _function(name: str, value: object) -> None:
    if value and not callable(value):
        raise wrong_type(name, "a function", value)


def _steerers(name: str, value: object) -> None:
    if value not in ("anyone", "sender"):
        raise ConfigError(f'`{name}` is "anyone" or "sender", not {value!r}.')


def _model(name: str, value: object) -> None:
    check_part(name, value, method="stream")


def _metadata(name: str, value: object) -> dict[str, Any]:
    return check_metadata(name, value)


def _shape(name: str, value: object) -> Output:
    return Output(value)


def _files(name: str, value: Sequence[Attachment]) -> Sequence[Attachment]:
    files = tuple(value)
    if not all(isinstance(file, Attachment) and isinstance(file.data, bytes | bytearray) for file in files):
        raise TypeError(f"Each of `{name}` must be an Attachment(data, media_type) whose data is bytes.")
    if not all(isinstance(file.media_type, str) and isinstance(file.name, str | None) for file in files):
        raise TypeError("An Attachment's `media_type` must be a string, and its `name` a string or None.")
    return files


# fmt: off
OPTIONS = {
    #                       check       pause          child        job               retry               add
    "deps":         Option(_anything,  "given_again", "inherited", "given",          "given_again",      "taken"),
    "sender":       Option(check_name, "given_again", "inherited", "set_by_the_job", "given_again",      "taken"),
    "sender_name":  Option(check_name, "given_again", "dropped",   "given",          "from_the_message", "taken"),
    "steerable_by": Option(_steerers,  "stored",      "dropped",   "set_by_the_job", "given_again",      "refused"),
    "approve":      Option(_function,  "given_again", "inherited", "given",          "given_again",      "refused"),
    "clarify":      Option(_function,  "given_again", "inherited", "given",          "given_again",      "refused"),
    "attachments":  Option(_files,     "refused",     "dropped",   "given",          "from_the_message", "taken"),
    "key":          Option(check_name, "given_again", "dropped",   "set_by_the_job", "given_again",      "taken"),
    "model":        Option(_model,     "stored",      "inherited", "given",          "given_again",      "refused"),
    "instructions": Option(_text,      "stored",      "dropped",   "given",          "given_again",      "refused"),
    "traceparent":  Option(_text,      "given_again", "inherited", "given",          "given_again",      "taken"),
    "metadata":     Option(_metadata,  "stored",      "inherited", "given",          "given_again",      "taken"),
    "output":       Option(_shape,     "given_again", "dropped",   "given",          "given_again",      "refused"),
}
# fmt: on


def names_with(**wanted: str) -> list[str]:
    """The options whose row has these values, as in `names_with(pause="stored")`."""
    return [name for name, row in OPTIONS.items() if all(getattr(row, column) == wanted[column] for column in wanted)]


def only(options: Mapping[str, Any], **wanted: str) -> TurnOptions:
    """Those of the options that have a value, and whose row has these values."""
    return cast(TurnOptions, {name: options[name] for name in names_with(**wanted) if options.get(name) is not None})


def checked(given: Mapping[str, Any], taker: str = "A turn", **wanted: str) -> TurnOptions:
    """The options as a turn uses them, without any that is None. With `wanted`, only such rows may be given."""
    known = names_with(**wanted) if wanted else OPTIONS
    options = {}
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"{taker} has no option {name!r}.{did_you_mean(name, known)}")
        if value is not None:
            instead = OPTIONS[name].check(name, value)
            options[name] = value if instead is None else instead
    return cast(TurnOptions, options)


def for_storing(options: TurnOptions, masker: Masker) -> dict[str, Any]:
    """What a pause keeps of them. An object, such as a provider, cannot be stored."""
    stored = only(options, pause="stored").items()
    return {
        name: map_strings(value, masker.mask)
        for name, value in stored
        if isinstance(value, str | int | float | list | tuple | dict)
    }
