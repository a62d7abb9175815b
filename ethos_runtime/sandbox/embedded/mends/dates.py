"""Reads dates from text. Monty's own readers take some texts that CPython refuses, and refuse some that it takes."""

import re
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

_MONTHS = "january february march april may june july august september october november december".split()
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_DIRECTIVES = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "m": "1[0-2]|0?[1-9]",
    "B": "|".join(_MONTHS),
    "b": "|".join([month[:3] for month in _MONTHS]),
    "d": r"3[01]|[12]\d|[0 ]?[1-9]",
    "j": r"36[0-6]|3[0-5]\d|[12]\d\d|0[1-9]\d|00[1-9]|[1-9]\d|0?[1-9]",
    "A": "|".join(_DAYS),
    "a": "|".join([day[:3] for day in _DAYS]),
    "H": r"2[0-3]|[01]?\d",
    "I": "1[0-2]|0?[1-9]",
    "p": "am|pm",
    "M": r"[0-5]?\d",
    "S": r"6[01]|[0-5]?\d",
    "f": "[0-9]{1,6}",
    "z": r"[+-]\d\d:?[0-5]\d(?::?[0-5]\d)?|(?-i:Z)",
    "Z": "utc|gmt",
}
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8}"
_ISO_CLOCK = r"[0-9]{2}(?::[0-9]{2}){0,2}|(?:[0-9]{2}){2,3}"
_ISO_TIME = rf"({_ISO_CLOCK})(?:[.,]([0-9]+)| ?)(Z|[+-](?:{_ISO_CLOCK}))?"

_formats: dict[str, Any] = {}


def strptime(owner: Any, *arguments: Any) -> Any:
    """`owner.strptime(text, format)`, where the owner may be a class of `datetime` or the module `time`."""
    is_text = len(arguments) == 2 and isinstance(arguments[0], str) and isinstance(arguments[1], str)
    if is_text and (owner in (datetime, date, time) or isinstance(owner, date) or type(owner).__name__ == "module"):
        moment = _parse(*arguments)
        if owner is datetime or isinstance(owner, datetime):
            return moment
    return owner.strptime(*arguments)


def fromisoformat(owner: Any, *arguments: Any) -> Any:
    """`owner.fromisoformat(text)`."""
    if owner not in (datetime, date, time) or len(arguments) != 1 or not isinstance(arguments[0], str):
        return owner.fromisoformat(*arguments)
    text = arguments[0]
    shape = {date: f"({_ISO_DATE})", time: f"T?{_ISO_TIME}", datetime: f"({_ISO_DATE})(?:(?s:.){_ISO_TIME})?"}[owner]
    found = re.fullmatch(shape, text)
    if found is None or text.endswith(" "):
        if re.match(r"[0-9]{4}-?W", text):
            raise NotImplementedError("The embedded sandbox cannot read a date by its week.")
        raise ValueError(f"Invalid isoformat string: {text!r}")
    if owner is time:
        return time(*_clock(*found.groups()))
    digits = found[1].replace("-", "")
    day = int(digits[:4]), int(digits[4:6]), int(digits[6:])
    return datetime(*day, *_clock(*found.groups()[1:])) if owner is datetime and found[2] else owner(*day)


def _parse(text: str, form: str) -> datetime:
    if form not in _formats:
        _formats[form] = re.compile("".join(map(_pattern, re.findall(r"(?s)%.?|\s+|.", form))), re.IGNORECASE)
    if (found := _formats[form].match(text)) is None:
        raise ValueError(f"time data {text!r} does not match format {form!r}")
    if found.end() < len(text):
        raise ValueError(f"unconverted data remains: {text[found.end() :]}")
    fields = {name: value.lower() for name, value in found.groupdict().items()}
    year, month, hour = 1900, 1, 0
    for name, value in fields.items():
        if name in "Yy":
            year = int(value) + (0 if name == "Y" else 2000 if int(value) < 69 else 1900)
        elif name in "mBb":
            month = int(value) if name == "m" else [known[:3] for known in _MONTHS].index(value[:3]) + 1
        elif name in "HI":
            hour = int(value) if name == "H" else int(value) % 12 + (12 if fields.get("p") == "pm" else 0)
    day = date(year, 1, 1) + timedelta(int(fields["j"]) - 1) if "j" in fields else None
    day = day or date(year, month, int(fields.get("d", 1)))
    clock = hour, int(fields.get("M", 0)), int(fields.get("S", 0)), int(fields.get("f", "").ljust(6, "0"))
    zone = _zone(fields["z"].upper(), found["Z"] if "Z" in fields else None) if "z" in fields else None
    return datetime(day.year, day.month, day.day, *clock, zone)


def _pattern(token: str) -> str:
    if token[0] != "%" or token == "%%":
        return r"\s+" if token.isspace() else re.escape(token[0])
    if token[1:] not in _DIRECTIVES:
        raise NotImplementedError(f"The embedded sandbox's strptime has no {token}.")
    return f"(?P<{token[1]}>{_DIRECTIVES[token[1]]})"


def _clock(clock: str, fraction: str | None, offset: str | None) -> Any:
    if fraction and len(clock.replace(":", "")) < 6:
        raise NotImplementedError("The embedded sandbox cannot read a fraction of an hour or a minute.")
    return *_pairs(clock), int((fraction or "")[:6].ljust(6, "0")), offset and _zone(offset, None)


def _zone(offset: str, name: str | None) -> timezone:
    hours, minutes, seconds = _pairs(offset[1:])
    size = hours * 3600 + minutes * 60 + seconds
    shift = timedelta(seconds=-size if offset[0] == "-" else size)
    return timezone(shift, name) if name else timezone(shift)


def _pairs(clock: str) -> list[int]:
    digits = clock.replace(":", "").ljust(6, "0")
    return [int(digits[at : at + 2]) for at in (0, 2, 4)]
