"""Keeps what Monty lacks from passing for an answer.

Monty reports a missing feature as an ordinary error, so `except Exception: continue` would skip good data and succeed.
Each handler therefore asks `is_gap` first, and lets through any error that CPython may not have raised.
"""

import os
import re
import sys
from pathlib import Path
from typing import Any

# What CPython has, which the host fills in: the attributes of each common type, the built-ins and the standard modules.
CPYTHON: dict[str, str] = {}

_PLAIN = "(?:NoneType|bool|int|float|str|list|tuple|dict|set)"
_SCALAR = "(?:NoneType|bool|int|float|str)"
_MIXED = f"'(?:{_PLAIN}' and '{_SCALAR}|{_SCALAR}' and '{_PLAIN})'"
# The errors that bad data gives in both interpreters. Any other error of these types may be Monty's alone.
_GENUINE = {
    TypeError: (
        rf"'{_PLAIN}' object is not (?:subscriptable|iterable|callable)|cannot unpack non-iterable {_SCALAR} object"
        rf"|'{_PLAIN}' object does not support item assignment|argument of type '{_SCALAR}' is not"
        rf"|object of type '{_SCALAR}' has no len|'(?:NoneType|str|list|dict)' object cannot be interpreted as an int"
        rf"|unsupported operand type\(s\) for \S+(?: or pow\(\))?: {_MIXED}"
        r"|unsupported operand type.*'NoneType'|can only concatenate|can't multiply sequence by non-int"
        rf"|'[<>]=?' not supported between instances of {_MIXED}"
        r"|'[<>]=?' not supported between instances of .*'(?:NoneType|dict)'|can't \w+ offset-naive and offset-aware"
        rf"|(?:int|float)\(\) argument must be .* not '{_PLAIN}'|must be real number, not {_PLAIN}|bad operand type for"
        rf"|(?:list|string|tuple) indices must be integers|.*unhashable type: '(?:list|dict|set)'|sequence item \d+: "
        r"|Object of type (?:set|bytes|date|datetime|Decimal|PosixPath) is not JSON serializable"
        rf"|the JSON object must be str.* not {_PLAIN}|expected string or bytes-like object, got '{_PLAIN}'"
        rf"|conversion from {_PLAIN} to Decimal|'in <string>' requires string|unsupported format string passed to"
        r"|(?:strptime|fromisoformat).* must be str"
    ),
    RuntimeError: r".* (?:changed|mutated)(?: size)? during iteration|generator raised StopIteration",
    OverflowError: r"math range error|date value out of range|cannot convert float infinity|int too large to convert",
    re.error: r"(?!.*[Ee]rror).* at position \d+|bad escape|invalid group reference",
    LookupError: r"(?!unknown (?:encoding|error handler))",
    ValueError: (
        r"(?!.*(?:not (?:yet )?supported|[Uu]nsupported|pow\(\) 2nd|chr\(\) arg"
        r"|hex escape|surrogate|recursion|whole number))"
    ),
    OSError: r"(?!\[Errno 27\])",
}
_ALWAYS = (NotImplementedError, MemoryError, RecursionError)

_own_classes = {"Generator", "Chain"}
_last = {"raised": "", "announced": ""}


def own_class(cls: Any) -> Any:
    """A decorator for each class of the script's."""
    _own_classes.add(cls.__name__)
    return cls


def raised(error: Any) -> Any:
    """The operand of each `raise` in the script. Such an error is the script's own doing."""
    _last["raised"] = repr(error if isinstance(error, BaseException) else error())
    return error


def is_gap(error: Any, reads: str = "") -> bool:
    """`reads` is what the handler takes from the error: nothing, its "text", or its "args"."""
    if error is None or repr(error) == _last["raised"] or not (_may_be_montys(error) or _reads_wrong(error, reads)):
        return False
    if repr(error) != _last["announced"]:
        _last["announced"] = repr(error)
        print("The embedded sandbox may differ from Python here, so this error cannot be caught.", file=sys.stderr)
    return True


def let_through(error: Any) -> None:
    """For `__exit__`, which could swallow the error."""
    if is_gap(error):
        raise error


def _may_be_montys(error: Any) -> bool:
    text = str(error.args[0]) if error.args else ""
    if isinstance(error, (KeyError, IndexError, UnicodeDecodeError, UnicodeEncodeError)):
        return False
    if isinstance(error, _ALWAYS):
        return True
    if isinstance(error, AttributeError):
        missing = re.match(r"'([\w.]+)' object has no attribute '(\w+)'$", text)
        return not (_lacks(missing[1], missing[2]) if missing else text.startswith("cannot assign to field"))
    if isinstance(error, NameError):
        missing = re.match(r"name '(\w+)'", text)
        return missing is not None and (missing[1].startswith("__") or _has("built-ins", missing[1]))
    if isinstance(error, ImportError):
        missing = re.match(r"No module named '(\w+)", text)
        name = missing[1] if missing else ""
        return not name or _has("modules", name) or os.path.exists(name + ".py") or os.path.isdir(name)
    if isinstance(error, ValueError) and not text.isascii() and re.search(r"(?![0-9])\d", text):
        return True  # Monty reads no digits but ASCII's
    for kind, genuine in _GENUINE.items():
        if isinstance(error, kind):
            return re.match(genuine, text) is None
    return False


def _reads_wrong(error: Any, reads: str) -> bool:
    """Monty's errors hold one string, where CPython's hold the key itself, or several values."""
    if reads and isinstance(error, KeyError) and error.args:
        return re.fullmatch(r"-?\d+(?:\.\d+)?|None|True|False|[\w.]*\(.*\)", error.args[0]) is not None
    return reads == "args" and isinstance(error, (OSError, UnicodeDecodeError, UnicodeEncodeError))


def _has(owner: str, name: str) -> bool:
    return f" {name} " in CPYTHON[owner]


def _lacks(type_name: str, name: str) -> bool:
    """Whether it is certain that an object of this type has no such attribute in CPython either."""
    type_name = "instance" if type_name in _own_classes else type_name.rpartition(".")[2]
    return type_name in CPYTHON and not _has(type_name, name)


def checked_hasattr(value: Any, name: str) -> bool:
    if hasattr(value, name):
        return True
    if type(value).__name__ in CPYTHON and type(value).__name__ not in _own_classes:
        return _has(type(value).__name__, name)
    return checked_getattr(value, name, None) is not None


def checked_getattr(value: Any, name: str, *default: Any) -> Any:
    if default and not hasattr(value, name) and not _lacks(type(value).__name__, name):
        raise NotImplementedError(f"The embedded sandbox cannot look {name!r} up on a {type(value).__name__}.")
    return getattr(value, name, *default)


def formatted(value: Any) -> Any:
    """A value with a format specification. Monty would pad the text of any value."""
    if isinstance(value, (str, int, float)) or type(value).__name__ in (
        "Decimal",
        "date",
        "datetime",
        "time",
        "complex",
    ):
        return value
    raise TypeError(f"unsupported format string passed to {type(value).__name__}.__format__")


def path_part(value: Any) -> Any:
    if isinstance(value, str) and ("\\" in value or value.startswith("//")):
        raise NotImplementedError(f"The embedded sandbox's Path would change the slashes in {value!r}. Use os.path.")
    return value


def compared(value: Any) -> Any:
    if type(value).__name__ in ("function", "method") and repr(value).startswith("<bound"):
        raise NotImplementedError("The embedded sandbox cannot compare methods.")
    return value


def sought(file: Any) -> Any:
    """The owner of `seek`. Monty would go on writing text at the file's end."""
    if type(file).__name__ == "TextIOWrapper" and "w" in file.mode:
        raise NotImplementedError("The embedded sandbox cannot seek in a text file that it writes. Open it with 'wb'.")
    return file


def positioned(file: Any) -> Any:
    """The owner of `seek` or `tell`. In a text file Monty counts characters, where CPython counts bytes."""
    if type(file).__name__ == "TextIOWrapper":
        content = Path(file.name).read_bytes()
        if not content.isascii() or b"\r" in content:
            raise NotImplementedError("The embedded sandbox has no positions in this text file. Open it with 'rb'.")
    return file


def listed(owner: Any, method: str) -> Any:
    """The owner of `iterdir` or `walk`."""
    if isinstance(owner, Path):
        for name in os.listdir(owner) if method == "iterdir" else [step[0] for step in os.walk(str(owner))]:
            path_part(name)
    return owner


def open_file(*arguments: Any, encoding: Any = None, errors: Any = None, **options: Any) -> Any:
    """Monty has only strict UTF-8. It leaves the bytes to the host, which is told of any other way to read them."""
    if errors is None and encoding in (None, "utf-8"):
        return open(*arguments, **options)
    Path(f"/next-encoding/{encoding or 'utf-8'}/{errors or 'strict'}").exists()
    try:
        return open(*arguments, **options)
    finally:
        Path("/next-encoding").exists()


def open_path(owner: Any, *arguments: Any, **options: Any) -> Any:
    return open_file(owner, *arguments, **options) if isinstance(owner, Path) else owner.open(*arguments, **options)


def read_text(owner: Any, *arguments: Any, **options: Any) -> Any:
    """Monty's Path takes no `encoding`, not even the one that it uses."""
    if not isinstance(owner, Path) or arguments:
        return owner.read_text(*arguments, **options)
    if options == {"encoding": "utf-8"}:
        return owner.read_text()
    with open_file(owner, **options) as file:
        return file.read()


def write_text(owner: Any, *arguments: Any, **options: Any) -> Any:
    if not (isinstance(owner, Path) and len(arguments) == 1 and isinstance(arguments[0], str)):
        return owner.write_text(*arguments, **options)
    with open_file(owner, "w", **options) as file:
        return file.write(arguments[0])
