"""One request, read strictly."""

import asyncio
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from attrs import frozen

from ..events import Audience, audiences_within
from .bodies import ReadBody
from .refusal import Refusal
from .tenancy import Tenancy

MAX_ID_CHARS = 200
T = TypeVar("T")
Shape = TypeVar("Shape", bound=msgspec.Struct)


@frozen
class Call:
    """A request, and what its token allows. `clearance` is the widest audience that the token may see."""

    request: web.Request
    read_body: ReadBody
    clearance: Audience
    tenancy: Tenancy
    workspace: str | None
    approves: bool

    @property
    def path(self) -> Mapping[str, str]:
        """The path's parameters. A `session` there is the caller's name for it, which `Api.session` looks up."""
        return self.request.match_info

    def check_path(self) -> None:
        """A session's id has its own, wider rule."""
        for name, value in self.path.items():
            if name != "session" and not (value.isprintable() and len(value) <= MAX_ID_CHARS):
                raise Refusal(400, f"The {name} in the path must be printable, with at most {MAX_ID_CHARS} characters.")

    def number(self, name: str, *, least: int) -> int:
        if not re.fullmatch("[0-9]{1,9}", given := self.path[name]) or int(given) < least:
            raise Refusal(400, f"The {name} in the path must be a whole number from {least}.")
        return int(given)

    def audience(self, wanted: Audience | None) -> Audience:
        if wanted and wanted not in audiences_within(self.clearance):
            raise Refusal(403, f"This token is limited to the {self.clearance} audience. Use a wider token.")
        return wanted or self.clearance

    def require(self, audience: Audience, what: str) -> None:
        if audience not in audiences_within(self.clearance):
            raise Refusal(
                403, f"{what} needs a token for the {audience} audience, and this one is for {self.clearance}."
            )

    def check_approves(self, what: str = "answer approvals") -> None:
        if not self.approves:
            raise Refusal(403, f"This token may not {what}. Use one that has `approves = true`.")

    def query(self, shape: type[Shape]) -> Shape:
        given = self.request.query
        if len(set(given)) < len(given):
            raise Refusal(400, "A query parameter is given twice. Give each once.")
        query = _from_text(dict(given), shape, "The query")
        # msgspec takes the word null for no value, and 2026 for seconds since 1970. Either would void a filter.
        for name, text in given.items():
            if (value := getattr(query, name)) is None:
                raise Refusal(400, f"The query parameter `{name}` cannot be null. Leave it out.")
            if isinstance(value, datetime) and ":" not in text:
                raise Refusal(400, f"The query parameter `{name}` must be a time, such as 2026-01-31T00:00:00Z.")
        return query

    def headers(self, shape: type[Shape]) -> Shape:
        given = self.request.headers
        return _from_text(
            {name: given[name] for name in shape.__struct_encode_fields__ if name in given}, shape, "A header"
        )

    async def body(self, shape: type[Shape]) -> Shape:
        data = await self.read_body()
        with _as_described():
            return msgspec.json.decode(data, type=shape)

    async def json_object(self) -> dict[str, Any]:
        """For a chat that a page keeps. JavaScript may have cut an emoji in half, which msgspec would refuse."""
        data = await self.read_body()
        with _as_described():
            given = json.loads(data.decode("utf-8-sig"), parse_float=_finite, parse_constant=_finite)
        return convert(given, dict[str, Any])


def convert(given: object, shape: type[T]) -> T:
    with _as_described():
        return msgspec.convert(given, shape)


@contextmanager
def _as_described() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not the JSON that /openapi.json describes: {error}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.50} is not a finite number")
    return number


def respond(body: msgspec.Struct, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.json_response(msgspec.to_builtins(body), headers=headers)


async def respond_with_list(call: Call, name: str, items: Iterable[msgspec.Struct]) -> web.StreamResponse:
    """An object whose one field is a list that has no limit. Other requests get in between its items."""
    response = web.StreamResponse(headers={"Content-Type": "application/json; charset=utf-8"})
    with suppress(ConnectionError):  # the client left
        await response.prepare(call.request)
        await response.write(f'{{"{name}": ['.encode())
        for index, item in enumerate(items):
            await response.write(f"{', ' if index else ''}{json.dumps(msgspec.to_builtins(item))}".encode())
            await asyncio.sleep(0)
        await response.write(b"]}")
    return response


def _from_text(given: dict[str, str], shape: type[Shape], what: str) -> Shape:
    try:
        return msgspec.convert(given, shape, strict=False)
    except ValueError as error:
        raise Refusal(400, f"{what} is not as /openapi.json describes: {error}") from None
