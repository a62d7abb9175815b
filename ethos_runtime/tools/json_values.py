"""Whatever a tool returns, as JSON data. The tool has run, so no value may turn its call into a failure."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from itertools import islice
from typing import Any

import attrs
import msgspec

from ..text import to_json

# A generator may never end.
MAX_ITEMS = 100_000
_MAX_DEPTH = 100


def exact_json(value: object) -> Any:
    """Raises TypeError for a value that JSON has no exact form of. It consumes no iterator."""
    try:
        to_json(data := msgspec.to_builtins(value, str_keys=True))
    except Exception as error:
        raise TypeError(str(error)) from None
    return data


def nearest_json(value: object) -> Any:
    try:
        return exact_json(value)
    except TypeError:
        return _nearest(value, ())


def bounded(items: Iterable[Any]) -> list[Any]:
    taken = list(islice(items, MAX_ITEMS + 1))
    if len(taken) > MAX_ITEMS:
        taken[-1] = f"[truncated after {MAX_ITEMS:,} items]"
    return taken


def _nearest(value: Any, within: tuple[int, ...]) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value) if math.isfinite(value) else str(float(value))
    if id(value) in within or len(within) > _MAX_DEPTH:
        return "[circular or nested too deeply]"
    within = (*within, id(value))
    with suppress(Exception):  # the value's own methods may raise anything
        if isinstance(value, Mapping):
            return {_key(key, within): _nearest(item, within) for key, item in value.items()}
        if type(value) in (list, tuple):
            return [_nearest(item, within) for item in value]
        with suppress(TypeError):
            return exact_json(value)
        if type(simpler := _simpler(value)) is not type(value):
            return _nearest(simpler, within)
    with suppress(Exception):
        return str(value)
    return f"<{type(value).__name__}>"


def _key(key: object, within: tuple[int, ...]) -> str:
    return plain if isinstance(plain := _nearest(key, within), str) else to_json(plain)


def _simpler(value: Any) -> Any:
    """One step towards JSON's own types. Libraries are known by their methods, so that none is imported."""
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str) or hasattr(kind, "__fspath__"):
        return "".join(str(value))
    if isinstance(value, int):
        return int(value) if kind is not int else hex(value)  # too long for Python to write in decimal
    if hasattr(kind, "model_dump"):
        with suppress(ValueError):
            return value.model_dump(mode="json")
        return value.model_dump()
    if names := _field_names(kind):
        return {name: getattr(value, name) for name in names}
    if hasattr(kind, "isoformat"):
        return value.isoformat()
    if hasattr(kind, "columns") and hasattr(kind, "reset_index"):  # a DataFrame, whose index may be its row labels
        numbered = value.index.names == [None] and value.index.dtype.kind == "i"
        return (value if numbered else value.reset_index()).to_dict("records")
    if hasattr(kind, "to_dict"):
        return value.to_dict()
    if hasattr(kind, "tolist"):  # NumPy, which would give a time as a count of nanoseconds
        is_time = kind.__module__ == "numpy" and value.dtype.kind in "Mm"
        return (value.astype(str) if is_time else value).tolist()
    if hasattr(kind, "_asdict"):  # database rows
        return value._asdict()
    if hasattr(kind, "keys"):
        return dict(value)
    return bounded(value)


def _field_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(attrs.fields_dict(kind) if attrs.has(kind) else getattr(kind, "__struct_fields__", ()))
