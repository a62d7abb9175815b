"""The one place where the parts are put together."""

import asyncio
import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any, Self, Unpack, cast

from .agent.requests import RequestLog, RequestReader
from .config import find_home, load_config
from .errors import ConfigError, EthosError
from .eventlog.reading import checked_types, read_events
from .eventlog.sinks import deliver
from .events import AnyEvent, Audience
from .masking import Masker, Secret
from .mistakes import (
    check_limit,
    check_lists,
    check_loop,
    check_name,
    check_part,
    check_path,
    check_session_id,
    check_since,
    wrong_type,
)
from .personality.loading import Personalities
from .personality.model import Personality
from .plugin_host import PluginHost, secrets_in
from .providers import Provider, Request, Usage
from .providers.models import Models
from .routes import Route
from .sandbox import Sandbox
from .sandbox.choice import SandboxChoice
from .script import run_code
from .session import erasure, retention
from .session.binding import PersonalityChoice, SessionBinding
from .session.cache import SessionCache
from .session.pauses.records import list_pending
from .session.policy import PolicyMaker
from .session.queue import TurnQueue
from .session.recovery import closing_abandoned_turns
from .session.schedules.book import cancel_job, list_jobs
from .session.schedules.job import Job
from .session.schedules.scheduler import OnFiring, OptionsFor, Scheduler
from .session.services import Services
from .session.session import Session
from .session.sheet import character_sheet
from .session.turn import TurnOptions
from .store import PruneReport, QueriesLog, SessionInfo, Store
from .store.abilities import require
from .store.choice import choose_store
from .store.saved_files import erase_files
from .tools import Approver, Tool, ToolResult
from .tools.catalog import Catalog, Origin
from .tools.dispatcher import Dispatcher
from .tools.holding import Pending
from .tools.middleware import Middleware, MiddlewareChain
from .tools.policy import Policy
from .tools.watchers import AnyWatcher, Watchers
from .workspace.view import open_view

StrPath = str | os.PathLike[str]


class Runtime:
    """An agent's model, tools and session store. Open one with `async with`, for the life of your program.

    Args:
        model: A name such as "openai:gpt-6.1-sol", or a provider. It outranks the personality's and the settings'.
        personality: An id, a folder or a Personality. With `tools` and no personality, the agent has just those tools.
        tools: Your own tools, beside those of plugins.
        watchers: Rules that may refuse a call or halt a turn. They follow those of plugins.
        middleware: Objects that may change messages, requests, calls and answers. They follow those of plugins.
        plugins: Plugins that are not installed under an entry point.
        workspace: The folder that file tools and scripts work in.
        home: The folder for settings, personalities and the default store. It defaults to $ETHOS_HOME or ~/.ethos.
        config: A settings file, or its content as a dict. It defaults to ethos.toml in the home.
        store: Where sessions are kept: an address, "memory" or a Store.
        sandbox: Where scripts run: a name or a Sandbox.

    Bad settings raise ConfigError at once. No model, sandbox or server is contacted until it is needed.
    """

    def __init__(
        self,
        *,
        model: str | Provider | None = None,
        personality: PersonalityChoice | None = None,
        tools: Iterable[Tool] | None = None,
        watchers: Iterable[AnyWatcher] = (),
        middleware: Iterable[Middleware] = (),
        plugins: Sequence[object] = (),
        workspace: StrPath = ".",
        home: StrPath | None = None,
        config: StrPath | Mapping[str, Any] | None = None,
        store: str | Store | None = None,
        sandbox: str | Sandbox | None = None,
    ) -> None:
        check_lists(tools=tools or (), watchers=watchers, middleware=middleware, plugins=plugins)
        check_part("model", model, method="stream")
        check_part("sandbox", sandbox, method="run")
        _check_personality(personality)
        check_path("home", home or "")
        if not isinstance(config, str | os.PathLike | Mapping | None):
            raise wrong_type("config", "a path, or a dict of settings", config)
        self.home = find_home(home)
        self.config, self.config_path = load_config(config, self.home)
        self.workspace = _directory(workspace)
        masker = Masker(secrets_in(self.config))
        host = PluginHost(plugins, self.config, self.home, masker)
        self.plugins = host.plugins
        self._host = host

        own_tools = list(tools or ())
        catalog = _catalog(host, own_tools)
        if personality is None and tools is not None:
            personality = Personality(id="default", toolset=[tool.name for tool in own_tools])
        self._personality = personality or self.config.personality

        providers = host.named("ethos_providers")
        for provider in (*providers.values(), model):
            for secret in getattr(provider, "secrets", ()):
                masker.add(secret)
        all_watchers = [*host.provided("ethos_watchers"), *watchers]
        guard_seconds = self.config.limits.watcher_timeout_s
        dispatcher = Dispatcher(Watchers(all_watchers, guard_seconds))
        sandbox = sandbox or os.environ.get("ETHOS_SANDBOX") or self.config.sandbox
        sandboxes = SandboxChoice(sandbox, self.config.docker, host.named("ethos_sandboxes"), self.config.scripts)
        store = choose_store(store or self.config.store, host.named("ethos_stores"), self.home, masker)
        self._services = Services(
            config=self.config,
            store=store,
            masker=masker,
            queue=TurnQueue(self.config.sessions),
            cache=SessionCache(self.config.sessions),
            requests=RequestLog(store, enabled=self.config.sessions.record_requests),
            personalities=Personalities(self.home, host.provided("ethos_personalities")),
            dispatcher=dispatcher,
            middleware=MiddlewareChain([*host.provided("ethos_middleware"), *middleware], guard_seconds),
            sandbox=sandboxes,
            policies=PolicyMaker(
                config=self.config,
                private=_private_paths(self.home, self.config_path, store),
                home=self.home,
                catalog=catalog,
                plugins=host.plugins,
                scripts=run_code.Scripts(sandboxes, dispatcher, open_view),
            ),
            model=model or os.environ.get("ETHOS_MODEL") or None,
            models=Models(
                providers=providers,
                settings=self.config.models,
                retries=self.config.retries,
                fallbacks=self.config.fallback_models,
            ),
            contributors=host.provided("ethos_context"),
        )
        self._services.policies.check_plugins(self.personality())
        if model:
            self.model()
        self._resources: AsyncExitStack | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._schedulers: set[Scheduler] = set()
        self._salt = secrets.token_bytes(16)

    async def __aenter__(self) -> Self:
        if self._resources:
            raise EthosError("A Runtime opens once. Make a new one.")
        services = self._services
        async with AsyncExitStack() as resources:
            await services.store.open()
            resources.push_async_callback(services.store.aclose)
            for plugin in self.plugins.values():
                for lifespan in plugin.provides.get("ethos_lifespan", ()):
                    with self._host.starting(plugin):
                        await resources.enter_async_context(lifespan)
            await resources.enter_async_context(
                deliver(self._host.provided("ethos_sinks"), services.store, services.masker)
            )
            resources.push_async_callback(services.sandbox.aclose)
            await resources.enter_async_context(closing_abandoned_turns(services.store))
            await resources.enter_async_context(
                retention.retaining(services.store, self.config.sessions.retain_days, self.prune)
            )
            self._resources = resources.pop_all()
        self._loop = asyncio.get_running_loop()
        try:
            await self._start_acting_plugins(self._resources)
        except BaseException:
            await self.aclose(grace=0)
            raise
        return self

    async def _start_acting_plugins(self, resources: AsyncExitStack) -> None:
        """The lifespans that ask for the runtime come last, so that they can start turns at once."""
        for plugin in self.plugins.values():
            for lifespan in self._host.call_deferred(plugin, "ethos_lifespan", self):
                with self._host.starting(plugin):
                    await resources.enter_async_context(lifespan)

    async def __aexit__(self, kind: object, *_: object) -> None:
        await (self.aclose() if kind is None else self.aclose(grace=0))

    async def aclose(self, grace: float = 10) -> None:
        """Refuse new turns, give running ones `grace` seconds, cancel the rest, and release everything."""
        check_loop(self._loop)
        if not isinstance(grace, int | float | None):
            raise wrong_type("grace", "a number of seconds", grace)
        try:
            await self._services.queue.aclose(grace)
        finally:
            try:
                for scheduler in list(self._schedulers):  # while the store can still take the ends of their jobs
                    await scheduler.aclose(grace=0)
            finally:
                if self._resources:
                    await self._resources.aclose()

    @property
    def store(self) -> Store:
        return self._services.store

    def session(
        self,
        id: str | None = None,
        *,
        personality: PersonalityChoice | None = None,
        workspace: StrPath | None = None,
        tenant: str | None = None,
    ) -> Session:
        """The session with this id, which exists from its first turn on. With no id, a new one."""
        loop = self._opened_in()
        id = secrets.token_hex(6) if id is None else id
        check_session_id(id)
        check_name("tenant", tenant)
        _check_personality(personality)
        binding = SessionBinding(
            session=id,
            personality=personality or self._personality,
            workspace=self.workspace if workspace is None else _directory(workspace),
            tenant=tenant,
        )
        return Session(self._services, binding, loop)

    async def sessions(self, *, tenant: str | None = None, limit: int | None = None) -> list[SessionInfo]:
        """Stored sessions, latest first. With no `tenant`, those of every tenant."""
        check_name("tenant", tenant)
        check_limit(limit)
        check_loop(self._loop)
        return await self.store.sessions(tenant=tenant, limit=limit)

    async def session_info(self, id: str) -> SessionInfo | None:
        check_session_id(id)
        check_loop(self._opened_in())
        return next(iter(await self.store.sessions(id=id)), None)

    async def pending(self, *, session: str | None = None, tenant: str | None = None) -> list[Pending]:
        """The calls that open pauses hold, in the order in which they would run. With no `tenant`, every tenant's."""
        if session is not None:
            check_session_id(session)
        check_name("tenant", tenant)
        check_loop(self._opened_in())
        return await list_pending(self.store, session=session, tenant=tenant)

    async def delete_session(self, id: str) -> bool:
        """Erase a session's content and its children's, stopping their turns. False if there is no such session."""
        check_session_id(id)
        check_loop(self._opened_in())
        try:
            return await erasure.delete_session(self._services, id)
        finally:  # a store may raise once the content is erased, to say that a copy lingers
            await asyncio.to_thread(erase_files, self.home, id)

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> list[str]:
        """Erase a sender's notes and every turn that they started or steered. Gives the sessions concerned."""
        if not isinstance(sender, str):
            raise TypeError(f"A sender must be a string, not {type(sender).__name__}.")
        check_name("sender", sender)
        check_name("tenant", tenant)
        check_loop(self._loop)
        return await erasure.forget_sender(self._services, sender, tenant)

    async def prune(self, older_than: timedelta, *, ignore_sinks: Collection[str] = ()) -> PruneReport:
        """Remove the events and requests of old turns, and the sessions that have nothing newer, while turns go on.

        It spares a session with an open pause or a job, and what a named sink has not had, unless that sink is in
        `ignore_sinks`.
        """
        check_lists(ignore_sinks=ignore_sinks)
        check_loop(self._loop)
        sinks = [name for sink in self._host.provided("ethos_sinks") if (name := getattr(sink, "name", None))]
        report = await retention.prune(self.store, self.home, older_than, sinks, ignore_sinks)
        if report.sessions:
            await erasure.forget_pruned(self._services)
        return report

    async def request(self, session: str, turn: str, step: int) -> Request:
        """What the model was sent at that step, from 1, masked. A LookupError says why there is no record of it."""
        check_session_id(session)
        check_loop(self._loop)
        return await RequestReader(self.store, self._services.masker, session).request(turn, step)

    async def usage(self, *, tenant: str | None = None, since: datetime | None = None) -> Usage:
        """The tokens and cost of the stored `usage` events. With no `tenant`, those of every tenant."""
        check_name("tenant", tenant)
        check_since(since)
        check_loop(self._loop)
        return await require(self.store, QueriesLog, "sum usage").usage(tenant=tenant, since=since)

    async def schedules(self, *, session: str | None = None, tenant: str | None = None) -> list[Job]:
        """Scheduled jobs, soonest first. With no `tenant`, those of every tenant."""
        check_loop(self._opened_in())
        return await list_jobs(self.store, session=session, tenant=tenant)

    async def cancel_schedule(self, id: str, *, session: str | None = None, tenant: str | None = None) -> bool:
        """Remove a job. A firing that has begun runs to its end. False if the session and tenant have no such job."""
        check_loop(self._opened_in())
        return await cancel_job(self.store, id, session=session, tenant=tenant)

    def scheduler(
        self,
        *,
        deps: Any = None,
        approve: Approver | None = None,
        personalities: Iterable[Personality] = (),
        options: OptionsFor | None = None,
        only: Callable[[Job], bool] | None = None,
        on_firing: OnFiring | None = None,
        grace: float = 10,
    ) -> AbstractAsyncContextManager[object]:
        """Fire the store's due jobs inside an `async with` block. Any number of processes may do so at once.

        Args:
            deps, approve: As for `session.ask`, for every job's turn.
            personalities: Those made in code that jobs may name, besides the runtime's own.
            options: Gives a job's own turn options, which outrank `deps` and `approve`.
            only: Says which jobs to fire. The others are left to other schedulers.
            on_firing: Is given each Firing once it is over.
            grace: The seconds that running jobs get when the block is left.
        """
        check_loop(self._opened_in())
        return Scheduler(
            self._services,
            lambda id: SessionBinding(session=id, personality=self._personality, workspace=self.workspace),
            self._schedulers,
            deps=deps,
            approve=approve,
            personalities=personalities,
            options=options,
            only=only,
            on_firing=on_firing,
            grace=grace,
        )

    def will_fire(self, job: Job) -> bool:
        """Whether a scheduler that takes this job is running on this runtime. Other processes may have one too."""
        return any(scheduler.takes(job) for scheduler in self._schedulers)

    async def call_tool(
        self,
        name: str,
        args: object = None,
        *,
        session: str | Session | None = None,
        **options: Unpack[TurnOptions],
    ) -> ToolResult:
        """One call with no model, under the personality's policy. It is a turn of its own, with a fresh budget."""
        if not isinstance(session, Session):
            session = self.session(self._idle_session(options.get("sender")) if session is None else session)
        async with session.call(name, {} if args is None else args, **options) as turn:
            end = await turn.wait()
        code = "interrupted" if end.status == "cancelled" else "execution_failed"
        return end.output or ToolResult.failure(code, end.reason or "The call did not run.")

    async def run_script(
        self,
        code: str = "",
        *,
        script: str | None = None,
        args: Sequence[str] | None = None,
        runtime: str = "python",
        timeout_ms: int | None = None,
        max_calls: int | None = None,
        write: bool = False,
        files: Sequence[str] | None = None,
        keep: bool = False,
        session: str | Session | None = None,
        **options: Unpack[TurnOptions],
    ) -> ToolResult:
        """One run_code call with no model. The arguments before `session` are those of run_code."""
        listed = list(files) if isinstance(files, tuple) else files
        extras = {"max_calls": max_calls, "write": write or None, "files": listed, "keep": keep or None}
        extras |= {"script": script, "args": list(args) if isinstance(args, tuple) else args}
        given: dict[str, object] = {"runtime": runtime, "code": code, "timeout_ms": timeout_ms}
        given |= {name: value for name, value in extras.items() if value is not None}
        return await self.call_tool(run_code.NAME, given, session=session, **options)

    async def events(
        self,
        *,
        after: str | None = None,
        session: str | None = None,
        audience: Audience = "internal",
        types: Collection[str] | None = None,
        follow: bool = False,
        since: datetime | None = None,
        tenant: str | None = None,
        turn: str | None = None,
    ) -> AsyncIterator[AnyEvent]:
        """Stored events in commit order, from the cursor `after`. With `follow`, new ones as they come."""
        check_loop(self._loop)
        if not isinstance(after, str | None):
            raise wrong_type("after", "the `cursor` of an event, which is a string", after)
        if session is not None:
            check_session_id(session)
        check_since(since)
        check_name("tenant", tenant)
        check_name("turn", turn)
        wanted = None if types is None else checked_types(types)
        events = read_events(
            self.store,
            after=after,
            session=session,
            audience=audience,
            types=wanted,
            follow=follow,
            since=since,
            tenant=tenant,
            turn=turn,
        )
        async with aclosing(events):
            async for event in events:
                yield cast(AnyEvent, event)

    def personality(self, personality: PersonalityChoice | None = None) -> Personality:
        """A personality as its files stand now; by default, the runtime's own."""
        _check_personality(personality)
        return self._services.personalities.get(personality or self._personality)

    def personalities(self) -> list[str]:
        """The ids of the personalities in the home, from plugins and bundled."""
        return self._services.personalities.ids()

    def provider(self, model: str, *, key: str | Secret) -> Provider:
        """That model under another API key, to pass as one turn's `model`. The key is masked in that turn."""
        if not isinstance(model, str):
            raise wrong_type("model", 'a name such as "openai:gpt-6.1-sol"', model)
        if not isinstance(key, str | Secret):
            raise wrong_type("key", "a string or a Secret", key)
        if not (revealed := (key if isinstance(key, Secret) else Secret(value=key)).reveal()):
            raise ConfigError("The key is empty. Give one, or name the model alone to use the runtime's own key.")
        return self._services.models.with_key(model, revealed)

    def routes(self) -> list[Route]:
        """The routes that plugins add to a server. Each call asks the plugins again."""
        self._opened_in()
        return [route for one in self.plugins.values() for route in self._host.call_deferred(one, "ethos_routes", self)]

    def model(self, personality: PersonalityChoice | None = None, *, model: str | Provider | None = None) -> str:
        """The model that a turn would use, as `provider:name`. Raises ConfigError if there is none."""
        check_part("model", model, method="stream")
        return self._services.choose_model(self.personality(personality), model).id

    async def policy(self, personality: PersonalityChoice | None = None) -> Policy:
        """What a turn that started now could do."""
        check_loop(self._loop)
        return await self._services.policies.derive(self.personality(personality), self.workspace)

    async def character_sheet(self, personality: PersonalityChoice | None = None) -> str:
        chosen = self.personality(personality)
        policy = await self.policy(chosen)
        try:
            model = self.model(chosen)
        except ConfigError as error:
            model = str(error)
        sandbox = await self._services.sandbox.get() if run_code.NAME in policy.tools else None
        return character_sheet(chosen, policy, model, sandbox)

    def _opened_in(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            raise EthosError("The runtime is not open. Use `async with Runtime(...) as runtime`.")
        return self._loop

    def _idle_session(self, sender: str | None) -> str:
        """One sender's calls share a session, and so a warm container, unless they run side by side."""
        tag = hashlib.sha256(self._salt + ascii(sender).encode()).hexdigest()[:12]
        names = (f"direct-{tag}-{number}" for number in count(1))
        return next(name for name in names if not self._services.queue.turns(name))


def _catalog(host: PluginHost, own_tools: Sequence[Tool]) -> Catalog:
    catalog = Catalog()
    for plugin in host.plugins.values():
        catalog.add(plugin.provides.get("ethos_tools", ()), Origin(plugin=plugin.name, builtin=plugin.builtin))
    catalog.add(own_tools, Origin(plugin="Runtime(tools=...)", replaces_builtins=True))
    if run_code.NAME in catalog.tools:
        raise ConfigError(f"{catalog.tools[run_code.NAME][1].plugin} gives a tool named run_code. Rename it.")
    return catalog


def _private_paths(home: Path, config: Path | None, store: Store) -> tuple[str, ...]:
    paths: list[StrPath | None] = [home, config]
    if database := getattr(store, "path", None):
        paths += [os.path.realpath(database) + suffix for suffix in ("", "-wal", "-shm", "-journal")]
    if certificates := os.environ.get("DOCKER_CERT_PATH"):  # this key is as good as root on the engine's host
        paths.append(Path(certificates, "key.pem").expanduser())
    return tuple(os.path.realpath(path) for path in paths if path)


def _check_personality(choice: object) -> None:
    if not isinstance(choice, Personality | str | os.PathLike | None):
        raise wrong_type("personality", "an id, a folder or a Personality", choice)


def _directory(path: StrPath) -> Path:
    check_path("workspace", path)
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if not absolute.is_dir():
        raise ConfigError(f"The workspace {absolute} is not a directory. Create it, or name another.")
    return absolute
