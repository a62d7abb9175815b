"""The server's life: listen, check each caller, and drain."""

import logging
from typing import Self

from aiohttp import web
from aiohttp.typedefs import Handler

from ..config.server import Token
from ..errors import ConfigError, SessionBusy, describe, public_reason
from ..masking import Secret
from ..routes import Route
from ..runtime import Runtime
from ..session.turn.trace import request_traceparent
from ..store import StoreError
from ..tools import Approver, wait_for_answer
from .api import Api
from .bodies import Bodies
from .call import Call
from .cors import allow_origins
from .refusal import Refusal
from .routes import ROUTES
from .tenancy import Tenancy, tenant_folder
from .tokens import Tokens

log = logging.getLogger("ethos_runtime")

# What streams get, after the last turn has ended, to send their last events.
_FLUSH_S = 2
_BACKLOG = 1024
_NOBODY = Token(secret=Secret(), audience="user", approves=False)
_ROUTES = {route.name: route for route in ROUTES}


class Server:
    """Listens inside `async with`, and drains on leaving."""

    def __init__(
        self, runtime: Runtime, *, host: str | None = None, port: int | None = None, approve: Approver = wait_for_answer
    ) -> None:
        self._settings = settings = runtime.config.server
        self._host, self._port = host or settings.host, settings.port if port is None else port
        self._tokens = Tokens(settings.tokens)
        for token in settings.tokens:  # a folder that cannot be used stops the server now, and not each turn
            runtime.session(workspace=token.workspace)
            if token.tenant is not None and token.workspace is None:
                tenant_folder(runtime.workspace, token.tenant)
        self._bodies = Bodies(runtime.config)
        self.api = Api(runtime, approve)
        self.app = app = web.Application(middlewares=[self._guard], client_max_size=self._bodies.limit)
        if settings.cors_origins:
            allow_origins(app, settings.cors_origins)
        for route in ROUTES:
            # The default pattern would refuse an id with braces.
            path = route.path.replace("}", ":[^/]+}")
            app.router.add_route(route.method, path, self._handle, name=route.name)
        for added in runtime.routes():
            self._add_plugin_route(app, added)
        self._runner = web.AppRunner(
            app,
            logger=log,
            access_log=None,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=_FLUSH_S,
        )

    @property
    def url(self) -> str:
        host, port = self._runner.addresses[0][:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, self._host, self._port, backlog=_BACKLOG).start()
        except (OSError, UnicodeError) as error:
            await self._runner.cleanup()
            raise ConfigError(
                f"The server cannot listen on {self._host}:{self._port}: {error}. Choose another --host or --port."
            ) from None
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        """The server still listens while it drains, since a turn may be waiting for an answer."""
        try:
            await self.api.turns.drain(self._settings.drain_s if kind is None else 0)
        finally:
            self.api.drained.set_result(None)
            await self._runner.cleanup()

    def _add_plugin_route(self, app: web.Application, route: Route) -> None:
        if not isinstance(route, Route):
            raise ConfigError(f"A plugin gave {route!r} to ethos_routes. Give a Route(method, path, handler).")
        if route.public and route.tenants:
            raise ConfigError(f"A plugin's route {route.path} is public, so it has no tenant. Leave out `tenants`.")
        taken = {(one.method, one.resource.canonical) for one in app.router.routes() if one.resource}
        if (route.method.upper(), route.path) in taken:
            raise ConfigError(f"A plugin adds the route {route.method} {route.path}, which is taken. Use another path.")

        async def handle(request: web.Request) -> web.StreamResponse:
            tenant = None if route.public else self._token_of(request).tenant
            if route.tenants:
                return await route.handler(request, tenant)
            if tenant is not None:
                raise Refusal(403, "This route is a plugin's, and does not take a token that is bound to a tenant.")
            return await route.handler(request)

        try:
            app.router.add_route(route.method, route.path, handle)
        except (ValueError, RuntimeError) as error:
            raise ConfigError(f"A plugin's route {route.method} {route.path} cannot be added: {error}") from None

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        route = _ROUTES[request.match_info.route.name or ""]
        token = _NOBODY if route.public else self._token_of(request)
        with self._bodies.reader(request, token.tenant, takes_files=route.takes_files) as read_body:
            call = Call(request, read_body, token.audience, Tenancy(token.tenant), token.workspace, token.may_approve)
            call.check_path()
            return await route.handle(self.api, call)

    def _token_of(self, request: web.Request) -> Token:
        return self._tokens.find(request.headers.get("Authorization", ""))

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Every failure leaves as the JSON envelope. What went wrong inside goes to the log, not to the client."""
        request_traceparent.set(request.headers.get("traceparent"))
        try:
            if unmatched := request.match_info.http_exception:
                self._token_of(request)
                if allowed := unmatched.headers.get("Allow"):
                    raise Refusal(405, f"This route takes {allowed}, not {request.method}.", {"Allow": allowed})
                raise Refusal(404, "There is no such route. /openapi.json lists them.")
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return Refusal(413, f"The body is over {self._bodies.limit:,} bytes. Send less.").response()
        except web.HTTPException:  # a plugin's own answer
            raise
        except Exception as error:
            route = _ROUTES.get(request.match_info.route.name or "")
            return _refusal_for(error, request).response(for_openai=bool(route and route.openai))


def _refusal_for(error: Exception, request: web.Request) -> Refusal:
    match error:
        case Refusal():
            return error
        case SessionBusy():
            return Refusal(429, str(error))
        case ConfigError():  # how the runtime refuses an id or a message
            if (reason := public_reason(error)) != str(error):
                log.warning("%s %s was refused: %s", request.method, request.path, error)
            return Refusal(400, reason)
        case StoreError():
            log.error("%s", error)
            return Refusal(503, "The server cannot use its store. Try again later.")
    log.error("%s %s failed: %s", request.method, request.path, describe(error))
    return Refusal(500, "The server has a fault. Its log has the cause.")
