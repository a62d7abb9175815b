"""Tells from a service's complaint what kind of failure it is, and what the user can do about it."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..text import clip
from .contract import ProviderError

_MAX_DETAIL_CHARS = 1000
# Few services have a code for these, so their wording is all there is to go by.
_OVERFLOW = (
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|maximum prompt length|request_too_large"
    r"|token count.{0,40}exceeds|reduce the length of the messages|exceeded model token limit"
)
_QUOTA = r"insufficient_quota|billing_error|credit balance is too low"
_BAD_KEY = r"authentication_error|invalid_api_key|api_key_invalid|api key not valid|pass a valid api key"
_STATUS_BY_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def http_error(status: int, body: bytes, headers: Mapping[str, str], *, host: str, key_name: str) -> ProviderError:
    text = body.decode(errors="replace")
    try:
        error = json.loads(text)
    except (ValueError, RecursionError):
        error = text
    kind, wait = _kind(status, text), _retry_after(headers)
    message = f"{host} answered {status}: {_detail(error)}."
    if kind == "auth":
        message += f" Set {key_name} to a valid key."
    elif kind == "quota":
        message += " Check the account's credit and billing."
    elif status == 404 or status < 400:
        message += " Check the model's name and the base URL."
    elif wait:
        message += f" It asks for a wait of {wait:g} s."
    return ProviderError(kind, wait, message=message)


def stream_error(error: Any) -> ProviderError:
    """The failure that an error event inside a stream stands for. One that gives no cause is worth a retry."""
    status = 500
    if isinstance(error, dict):
        code = str(error.get("code"))
        named = _STATUS_BY_CODE.get(code) or _STATUS_BY_CODE.get(str(error.get("type")))
        status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else named or status
    return ProviderError(_kind(status, str(error)), message=f"The server reported an error: {_detail(error)}.")


def _kind(status: int, text: str) -> str:
    text = text[:10_000].lower()
    if status == 402 or re.search(_QUOTA, text):
        return "quota"
    if status in (401, 403) or re.search(_BAD_KEY, text):
        return "auth"
    if status == 429:
        return "rate_limit"
    if status == 413 or re.search(_OVERFLOW, text):
        return "overflow"
    return "server" if status in (408, 409) or status >= 500 else "bad_request"


def _detail(error: Any) -> str:
    """The sentence inside whichever wrapping the service uses."""
    while isinstance(error, list | dict) and error:
        inner = error[0] if isinstance(error, list) else error.get("error") or error.get("message")
        if not inner:
            break
        error = inner
    return clip(" ".join(str(error or "").split()), _MAX_DETAIL_CHARS).rstrip(".") or "no reason given"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("Retry-After-Ms", 1000), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait := float(headers[name])) < float("inf"):
                return wait / per_second
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError, OverflowError):
        return max(0, round(parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time(), 1))
    return None
