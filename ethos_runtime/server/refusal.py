"""How a request fails."""

from collections.abc import Mapping

from aiohttp import web

from ..text import clip, valid_unicode

# By status: the `error` code, and what it means.
REFUSALS = {
    400: ("invalid_input", "The body, a parameter or a header is not valid."),
    401: ("unauthorized", "The bearer token is missing or wrong."),
    403: ("forbidden", "The token does not allow this, or the personality is not offered."),
    404: ("not_found", "There is no such route, or no such thing at it."),
    405: ("method_not_allowed", "The route does not take this method."),
    408: ("timeout", "The body did not arrive in time."),
    409: ("not_waiting", "No turn is in a state to take this."),
    413: ("too_large", "The body is over `max_body_bytes`, or has too many values."),
    424: ("turn_failed", "The turn failed or was cancelled. Its calls may have run, so a retry is not safe."),
    429: ("busy", "Too many turns, streams or large requests are open. Try again later."),
    500: ("internal", "The server has a fault."),
    501: ("not_supported", "An extra that this needs is not installed."),
    503: ("unavailable", "The server is shutting down, or cannot reach its store."),
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 424: "server_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, *, code: str | None = None
    ) -> None:
        super().__init__(valid_unicode(clip(message, 1000)))
        self._status, self._headers, self._code = status, headers or _HEADERS.get(status), code or REFUSALS[status][0]

    def response(self, *, for_openai: bool = False) -> web.Response:
        body = self.for_openai() if for_openai else {"error": self._code, "message": str(self)}
        return web.json_response(body, status=self._status, headers=self._headers)

    def for_openai(self) -> dict[str, dict[str, str | None]]:
        """The shape that OpenAI's SDKs read."""
        kind = _OPENAI_TYPES.get(self._status, "invalid_request_error" if self._status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self._code}}
