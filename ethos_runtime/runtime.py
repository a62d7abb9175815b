"""`Runtime`: it reads the settings, loads the plugins, and hands each call to the part that does the work."""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from .checks import (
    check_lists,
    check_loop,
    check_part,
    check_path,
    check_session_id,
    wrong_type,
)
from .config import find_home, load_config
from .errors import Cause, EthosError
from .eventlog.reader import checked_filters, read_events
from .eventlog.turns import read_turn_events, read_turns, usage_of_turns
from .events import AnyEvent, Audience, Status
from .masking import Masker, Secret, secrets_in
from .personality.loader import FOR_THE_OPERATOR
from .personality.model import Personality
from .plugin_host import PluginHost
from .providers import Provider, Request, Usage
from .sandbox import Sandbox
from .script import RUN_CODE
from .session import cleanup, direct
from .session.assembly import make_services, open_services
from .session.binding import PersonalityChoice, bind, check_personality, directory
from .session.options import TurnOptions
from .session.pauses.record import list_pending
from .session.session import Session
from .session.turn.services import DepsFactory
from .store import PruneReport, SessionInfo, Store, TurnFilter, TurnInfo
from .store.turns import TurnFacts
from .tools import Approver, Tool, ToolResult
from .tools.held_calls import Pending
from .tools.middleware import Middleware
from .tools.policy import Policy
from .tools.watchers import AnyWatcher

if TYPE_CHECKING:
    from .replay import Case
    from .replay.replay import ReplayOptions
    from .routes import Route
    from .session.jobs.job import Job
    from .session.jobs.scheduler import OnFiring, OptionsFor, Scheduler
    from .session.listing import SessionFilters

StrPath = str | os.PathLike[str]


class Runtime:
    """An agent's model, tools and session store. Open one with `async with`, for the life of your program.

    Args:
        model: A name such as "openai:gpt-6.1-sol", or a provider. It outranks the personality's and the settings'.
        personality: An id, a folder or a Personality. With `tools` and no personality, the agent has just those tools.
        personalities: Further ones that are made in code, which sessions and jobs then know by their ids.
        tools: Your own tools, beside those of plugins.
        watchers: Rules that may refuse a call or halt a turn. They follow those of plugins.
        middleware: Objects that may change messages, requests, calls and answers. They follow those of plugins.
        deps_factory: Gives the `deps` of each turn that brings none, from its TurnContext. It may be async.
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
        personalities: Iterable[Personality] = (),
        tools: Iterable[Tool] | None = None,
        watchers: Iterable[AnyWatcher] = (),
        middleware: Iterable[Middleware] = (),
        deps_factory: DepsFactory | None = None,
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
        check_lists(personalities=personalities)
        check_personality(personality)
        if not (deps_factory is None or callable(deps_factory)):
            raise wrong_type("deps_factory", "a function that takes a TurnContext", deps_factory)
        check_path("home", home or "")
        if not isinstance(config, str | os.PathLike | Mapping | None):
            raise wrong_type("config", "a path, or a dict of settings", config)
        self.home = find_home(home)
        self.config, self.config_path = load_config(config, self.home)
        self.workspace = directory(workspace)
        masker = Masker(secrets_in(self.config))
        self._host = PluginHost(plugins, self.config, self.home, masker)
        self.plugins = self._host.plugins

        own_tools = list(tools or ())
        if personality is None and tools is not None:
            # The catalog refuses anything that is not a tool, with a better message.
            personality = Personality(id="default", toolset=[one.name for one in own_tools if isinstance(one, Tool)])
        self._services = make_services(
            self._host,
            masker,
            home=self.home,
            config=self.config,
            config_path=self.config_path,
            model=model,
            personality=personality,
            personalities=personalities,
            tools=own_tools,
            watchers=watchers,
            middleware=middleware,
            deps_factory=deps_factory,
            store=store,
            sandbox=sandbox,
        )
        self._personality = personality or self.config.personality or FOR_THE_OPERATOR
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
        self._resources = await open_services(self._services, self._host)
        self._loop = asyncio.get_running_loop()
        try:
            # The lifespans that ask for the runtime come last, so that they can start turns at once.
            for plugin in self.plugins.values():
                for lifespan in self._host.call_deferred(plugin, "ethos_lifespan", self):
                    with self._host.starting(plugin):
                        await self._resources.enter_async_context(lifespan)
        except BaseException:
            await self.aclose(grace=0)
            raise
        return self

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
        bot: str | None = None,
        private: bool | None = None,
        project_note: bool = False,
    ) -> Session:
        """The session with this id, which exists from its first turn on. With no id, a new one.

        Its turns store the other arguments, and a later handle gets whichever it leaves out.

        Args:
            personality, workspace: They replace the stored ones. A new session has the runtime's by default.
            tenant, bot: Whose it is. Neither can change, so a turn that names another fails.
            private: Whether it is a chat that only its one sender reads.
            project_note: Give turns with no sender the workspace's note, as the terminal does. This one is not stored.
        """
        loop, defaults = self._opened_in(), (self._personality, self.workspace)
        binding = bind(
            defaults,
            id,
            personality=personality,
            workspace=workspace,
            tenant=tenant,
            bot=bot,
            private=private,
            project_note=project_note,
        )
        return Session(self._services, binding, loop)

    async def sessions(
        self, *, after: str | None = None, limit: int | None = None, **filters: Unpack[SessionFilters]
    ) -> list[SessionInfo]:
        """Stored sessions, latest first, from the one past that `cursor`. With no `tenant`, those of every tenant."""
        check_loop(self._loop)
        from .session.listing import list_sessions

        return await list_sessions(self.store, after, limit, **filters)

    async def session_info(self, id: str) -> SessionInfo | None:
        check_session_id(id)
        check_loop(self._opened_in())
        return next(iter(await self.store.sessions(id=id)), None)

    async def pending(self, *, session: str | None = None, tenant: str | None = None) -> list[Pending]:
        """The calls that open pauses hold, in the order in which they would run. With no `tenant`, every tenant's."""
        check_loop(self._opened_in())
        return await list_pending(self.store, session=session, tenant=tenant)

    async def delete_session(self, id: str) -> bool:
        """Erase a session's content and its children's, stopping their turns. False if there is no such session."""
        check_session_id(id)
        check_loop(self._opened_in())
        return await cleanup.delete_session(self._services, id)

    async def forget_sender(self, sender: str, *, tenant: str | None = None) -> cleanup.Erasure:
        """Erase a sender's notes and every turn that they started or steered. Gives the sessions concerned.

        A turn in which they gave a reason for a denial goes too. Their other answers lose only their name.
        The same id in another tenant may be another person. So with no `tenant` it erases only what belongs to none,
        and then raises NotAllErased if any tenant has words of that sender.
        """
        check_loop(self._loop)
        return await cleanup.forget_sender(self._services, sender, tenant)

    async def prune(self, older_than: timedelta, *, ignore_sinks: Collection[str] = ()) -> PruneReport:
        """Remove the events and requests of old turns, and the sessions that have nothing newer, while turns go on.

        It spares a session with an open pause, and what a named sink has not had, unless that sink is in
        `ignore_sinks`. A session with a job loses its old events, but is not removed.
        """
        check_loop(self._loop)
        return await cleanup.prune(self._services, older_than, ignore_sinks)

    async def request(self, session: str, turn: str, step: int) -> Request:
        """What the model was sent at that step, from 1, masked. A LookupError says why there is no record of it."""
        check_session_id(session)
        check_loop(self._loop)
        from .agent.requests.reader import RequestReader

        return await RequestReader(self.store, self._services.masker, session).request(turn, step)

    def turns(
        self,
        *,
        since: datetime | None = None,
        tenant: str | None = None,
        session: str | None = None,
        turn: str | None = None,
        **facts: Unpack[TurnFacts],
    ) -> AsyncIterator[TurnInfo]:
        """The stored turns that meet all of these, oldest first. With no `tenant`, those of every tenant."""
        check_loop(self._loop)
        return read_turns(self.store, TurnFilter(since=since, tenant=tenant, session=session, turn=turn, **facts))

    async def usage(
        self,
        *,
        tenant: str | None = None,
        since: datetime | None = None,
        session: str | None = None,
        **facts: Unpack[TurnFacts],
    ) -> Usage:
        """The tokens and cost of the stored `usage` events. With no `tenant`, those of every tenant."""
        check_loop(self._loop)
        chosen = TurnFilter(since=since, tenant=tenant, session=session, **facts)
        if chosen == TurnFilter(since=since, tenant=tenant):
            return await self.store.usage(tenant=tenant, since=since)
        return await usage_of_turns(self.store, chosen)

    def replay(
        self,
        *,
        since: datetime | None = None,
        tenant: str | None = None,
        session: str | None = None,
        turn: str | None = None,
        ran_as: str | None = None,
        status: Status | None = None,
        cause: Cause | None = None,
        metadata: Mapping[str, Any] | None = None,
        **how: Unpack[ReplayOptions],
    ) -> AsyncIterator[Case]:
        """Run the stored turns that meet these filters again, under today's guards. No tool runs.

        `ran_as` is the personality that a turn had, and the option `personality` the one to replay it under.
        """
        from .replay.replay import Replay

        check_loop(self._opened_in())
        facts = TurnFacts(personality=ran_as, status=status, cause=cause, metadata=metadata)
        chosen = TurnFilter(since=since, tenant=tenant, session=session, turn=turn, **facts)
        return Replay(self._services, self.workspace, **how).cases(chosen)

    async def schedules(self, *, session: str | None = None, tenant: str | None = None) -> list[Job]:
        """Scheduled jobs, soonest first. With no `tenant`, those of every tenant."""
        check_loop(self._opened_in())
        from .session.jobs.api import list_jobs

        return await list_jobs(self.store, session=session, tenant=tenant)

    async def cancel_schedule(self, id: str, *, session: str | None = None, tenant: str | None = None) -> bool:
        """Remove a job. A firing that has begun runs to its end. False if the session and tenant have no such job."""
        check_loop(self._opened_in())
        from .session.jobs.api import cancel_job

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
        from .session.jobs.scheduler import Scheduler

        return Scheduler(
            self._services,
            lambda id: bind((self._personality, self.workspace), id),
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
        is_alone = session is None
        if session is None:
            session = direct.idle_session(self._services.queue, self._salt, options.get("sender"))
        session = session if isinstance(session, Session) else self.session(session)
        return await direct.call(session, name, args, options, is_alone=is_alone)

    async def run_script(
        self,
        code: str = "",
        *,
        script: str | None = None,
        args: Sequence[str] | None = None,
        runtime: str = "python",
        timeout_ms: int | None = None,
        max_calls: int | None = None,
        write: bool | None = None,
        files: Sequence[str] | None = None,
        keep: bool = False,
        packages: Sequence[str] | None = None,
        session: str | Session | None = None,
        **options: Unpack[TurnOptions],
    ) -> ToolResult:
        """One run_code call with no model. The arguments before `session` are those of run_code."""
        extras = {"max_calls": max_calls, "write": write, "files": files, "keep": keep or None, "packages": packages}
        given = direct.script_arguments(code, runtime, timeout_ms, **extras, script=script, args=args)
        return await self.call_tool(RUN_CODE, given, session=session, **options)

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
        **facts: Unpack[TurnFacts],
    ) -> AsyncIterator[AnyEvent]:
        """Stored events in commit order, from the cursor `after`. With `follow`, new ones as they come."""
        check_loop(self._loop)
        filters = checked_filters(after=after, session=session, types=types, since=since, tenant=tenant, turn=turn)
        if TurnFilter(**facts) == TurnFilter():
            events = read_events(self.store, audience=audience, follow=follow, **filters)
        else:
            chosen = TurnFilter(since=since, tenant=tenant, session=session, turn=turn, **facts)
            types = filters["types"]
            events = read_turn_events(self.store, chosen, after=after, audience=audience, types=types, follow=follow)
        async with aclosing(events):
            async for event in events:
                yield cast(AnyEvent, event)

    def personality(self, personality: PersonalityChoice | None = None) -> Personality:
        """A personality as its files stand now; by default, the runtime's own."""
        check_personality(personality)
        return self._services.personalities.get(personality or self._personality)

    def personalities(self) -> list[str]:
        """The ids of the personalities from code, in the home, from plugins and bundled."""
        return self._services.personalities.ids()

    def provider(self, model: str, *, key: str | Secret) -> Provider:
        """That model under another API key, to pass as one turn's `model`. The key is masked in that turn."""
        return self._services.with_key(model, key)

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
        from .session.sheet import character_sheet

        return await character_sheet(self._services, chosen, await self.policy(chosen))

    def _opened_in(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            raise EthosError("The runtime is not open. Use `async with Runtime(...) as runtime`.")
        return self._loop


def default_personality(runtime: Runtime) -> PersonalityChoice:
    """For a bot or a server, which must name it to take a session from another. It is not part of the public API."""
    return runtime._personality
