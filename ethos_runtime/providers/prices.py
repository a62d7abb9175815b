"""Context windows and prices, from the data that the genai-prices package ships. Nothing is fetched.

Importing that package builds every model of every service, which takes most of a second and some 90 MB. So its
generated data file is read as text, and only the entries that are needed are parsed. None of it is executed.
"""

import ast
import logging
import re
import time
from datetime import UTC, datetime
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .contract import ModelInfo
from .settings import Price

Record = dict[str, Any]

_SERVICE_START = b"\n    Provider(\n"
_MODEL_START = b"\n            ModelInfo("
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}

log = logging.getLogger("ethos_runtime")


def listed_info(urls: tuple[str, ...], model: str) -> ModelInfo:
    """What is listed for a model, at the first of the addresses that belongs to a known service."""
    return _info(urls, model.lower(), int(time.time() // 60))


@lru_cache(maxsize=256)
def _info(urls: tuple[str, ...], model: str, minute: int) -> ModelInfo:
    """Prices can change with the date and the hour."""
    if (entry := _entry(urls, model)) is None:
        return ModelInfo()
    rates = _rates_at(entry.get("prices") or {}, datetime.fromtimestamp(minute * 60, UTC))
    if "input_mtok" not in rates or "output_mtok" not in rates:
        return ModelInfo(context_window=entry.get("context_window"))
    tiered = [rate for key in _RATES.values() if isinstance(rate := rates.get(key), dict)]
    starts = sorted({tier["start"] for rate in tiered for tier in rate["tiers"]})
    return ModelInfo(
        context_window=entry.get("context_window"),
        price=_price(rates, 0),
        long_prices=tuple((start, _price(rates, start + 1)) for start in starts),
    )


def _rates_at(prices: Record | list[Record], now: datetime) -> Record:
    if isinstance(prices, dict):
        return prices
    for option in reversed(prices):
        match option.get("constraint"):
            case None:
                holds = True
            case {"start_date": start}:
                holds = (now.year, now.month, now.day) >= start
            case {"start_time": start, "end_time": end}:
                clock = now.hour, now.minute
                holds = start <= clock < end if start <= end else not end <= clock < start
            case _:
                holds = False
        if holds:
            return dict(option["prices"])
    return dict(prices[0]["prices"])


def _price(rates: Record, prompt_tokens: int) -> Price:
    def rate(listed: Any) -> Any:
        if not isinstance(listed, dict):
            return listed
        return [listed["base"], *(tier["price"] for tier in listed["tiers"] if prompt_tokens > tier["start"])][-1]

    per_token = {name: rate(rates.get(key)) for name, key in _RATES.items()}
    return Price(**per_token, per_request=rate(rates.get("requests_kcount", 0)) / 1000)


@lru_cache(maxsize=256)
def _entry(urls: tuple[str, ...], model: str) -> Record | None:
    # Every listed service is on HTTPS, so a local server costs no reading.
    if not (urls := tuple(url for url in urls if url.startswith("https://"))):
        return None
    try:
        spec = find_spec("genai_prices")
        if not (spec and spec.origin):
            raise OSError("it is not installed")
        services = Path(spec.origin).with_name("data.py").read_bytes().split(_SERVICE_START)[1:]
        if not services:
            raise ValueError("its data has an unknown layout")
        patterns = [_field(service, "api_pattern") for service in services]
        for url in urls:
            for service, pattern in zip(services, patterns, strict=True):
                if re.match(pattern, url):
                    others = _field(service, "fallback_model_providers") or ()
                    resold = [other for name in others for other in services if _field(other, "id") == name]
                    return _find([service, *resold], model)
    except (AttributeError, OSError, SyntaxError, LookupError, TypeError, ValueError) as error:
        log.warning("Costs are unknown, because genai-prices cannot be read: %s. Reinstall ethos-runtime.", error)
    return None


def _find(services: list[bytes], model: str) -> Record | None:
    for name in dict.fromkeys([model, re.sub(r"-(20\d\d)(\d\d)(\d\d)\b", r"-\1-\2-\3", model)]):
        for service in services:
            for entry in service.split(_MODEL_START)[1:]:
                if _might_match(entry, name):
                    record: Record = _first_expression(b"ModelInfo(" + entry, indent=12)
                    if _matches(record["match"], name):
                        return record
    return None


def _might_match(entry: bytes, name: str) -> bool:
    """Spares most entries from being parsed: every rule but a regex needs its own text to be in the name."""
    texts = re.findall(rb"(?:equals|_with|contains)='([^']*)'", entry)
    return not texts or b"ClauseRegex" in entry or any(text.decode().lower() in name for text in texts)


def _matches(rule: Record, name: str) -> bool:
    ((kind, value),) = rule.items()
    if kind in ("or_", "and_"):
        return (any if kind == "or_" else all)(_matches(inner, name) for inner in value)
    if kind == "regex":
        return re.search(value, name) is not None
    text = value.lower()
    tests = {
        "equals": name == text,
        "starts_with": name.startswith(text),
        "ends_with": name.endswith(text),
        "contains": text in name,
    }
    return bool(tests[kind])


def _field(service: bytes, name: str) -> Any:
    _, found, rest = (b"\n" + service).partition(b"\n        %b=" % name.encode())
    return _first_expression(rest, indent=8) if found else None


def _first_expression(source: bytes, indent: int) -> Any:
    """It takes up its first line, any deeper ones, and the bracket that closes it."""
    lines = re.match(rb".*(?:\n {%d}[ )\]].*)*" % indent, source)
    return lines and _value(ast.parse(lines[0].rstrip(b","), mode="eval").body)


def _value(node: ast.expr) -> Any:
    """Records become dicts, decimals floats, and dates and times tuples."""
    match node:
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Call(ast.Name("Decimal"), [number]):
            return float(_value(number))
        case ast.Call(ast.Attribute(), numbers):
            return tuple(map(_value, numbers))
        case ast.Call(keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
    return ast.literal_eval(node)
