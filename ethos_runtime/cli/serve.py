"""ethos serve"""

import asyncio
import ipaddress
import os
import resource
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from ..concurrency import settle
from ..config import find_home, load_config
from ..config.server import DEFAULT_TOKENS, TOKEN_VARIABLE, Token
from ..errors import ConfigError
from ..personality.loader import FOR_STRANGERS
from ..program import load_runtime, names_its_personality
from ..runtime import Runtime
from ..server.api import Api
from ..server.app import Server
from ..server.tokens import token_in_file
from ..session.jobs.job import Firing, Job
from ..tools import Approver, wait_for_answer
from .answerer import has_a_bots_id
from .options import options, typed_option
from .output import note
from .signals import on_stop

_WANTED_DESCRIPTORS = 10_240


@click.command()
@click.option("--host", metavar="ADDRESS", help="Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8765. 0 picks a free one.")
@click.option("-p", "--personality", metavar="ID|DIR", help="Default: that of the settings, or else assistant.")
@click.option("--runtime", "maker", metavar="MODULE:FUNCTION", help="Makes your program's Runtime, with its tools.")
@options("workspace model sandbox config yes")
async def command(host: str | None, port: int | None, maker: str | None, yes: bool, **arguments: Any) -> None:
    """Serve sessions over HTTP, with their events as SSE, and fire scheduled jobs. /openapi.json describes the routes.

    Clients send the token in ETHOS_SERVER_TOKEN. If no token is set, one is made in $ETHOS_HOME/server-token.
    SIGTERM or Ctrl-C lets running turns finish; a second one cancels them.
    """
    _allow_many_connections()
    async with _programs_runtime(maker, arguments) if maker else _own_runtime(**arguments) as runtime:
        # A setup problem stops the server now, rather than failing every turn.
        for offered in (None, *runtime.config.server.personalities):
            runtime.model(offered)
            await runtime.policy(offered)

        approve: Approver = (lambda *_: True) if yes else wait_for_answer
        server = Server(runtime, host=host, port=port, approve=approve)
        stopping = asyncio.Event()
        firing: list[asyncio.Task[None]] = []

        def on_signal() -> None:
            if stopping.is_set():
                server.api.turns.cancel_all()
                for task in firing:
                    task.cancel()
            stopping.set()

        on_stop(on_signal)
        async with server:
            firing.append(asyncio.create_task(_fire_jobs(server.api, until=stopping)))
            if not ipaddress.ip_address(urlsplit(server.url).hostname or "").is_loopback:
                note("ethos: this address is not loopback, and tokens travel in plain HTTP. Put TLS in front.")
            note(f"ethos: listening on {server.url}")
            await stopping.wait()
            note(f"ethos: turns have {runtime.config.server.drain_s:g} s to finish. Signal again to cancel them.")
        await settle(firing)


def _own_runtime(personality: str | None, **arguments: Any) -> Runtime:
    home = find_home(None)
    config = load_config(arguments["config"], home)[0]
    _provide_token(config.server.tokens, home)
    return Runtime(personality=personality or config.personality or FOR_STRANGERS, **arguments)


def _programs_runtime(maker: str, arguments: Iterable[str]) -> Runtime:
    if given := [f"--{name}" for name in arguments if typed_option(name) is not None]:
        raise ConfigError(f"The function that --runtime names has its own settings. Leave out {', '.join(given)}.")
    runtime = load_runtime(maker, os.getcwd())
    if not names_its_personality(runtime):
        raise ConfigError(f"{maker} names no personality, and the default one can run commands. Give `personality=`.")
    if _provide_token(runtime.config.server.tokens, runtime.home):
        return load_runtime(maker, os.getcwd())  # one that knows the new token, and so masks it
    return runtime


async def _fire_jobs(api: Api, *, until: asyncio.Event) -> None:
    """In a task of its own, so that jobs and the server's turns drain side by side."""

    async def keep_files(firing: Firing) -> None:
        if firing.result:
            await api.keep_files(firing.session, firing.tenant, firing.result)

    async with api.runtime.scheduler(
        approve=api.approver(deferring=True),  # nobody may be watching when a job fires
        only=_belongs_to_no_bot,
        on_firing=keep_files,
        grace=api.runtime.config.server.drain_s,
    ):
        await until.wait()


def _belongs_to_no_bot(job: Job) -> bool:
    """Only a bot can show a firing in its chat."""
    return not (job.bot or has_a_bots_id(job.session, job.tenant))


def _provide_token(tokens: Sequence[Token], home: Path) -> bool:
    """True if one had to be made. It goes into the environment, so that a runtime masks it like a given one."""
    if is_missing := tokens is DEFAULT_TOKENS and not any(token.secret.reveal() for token in tokens):
        path = home / "server-token"
        os.environ[TOKEN_VARIABLE] = token_in_file(path)
        note(f"ethos: {TOKEN_VARIABLE} is not set, so the bearer token is the one in {path}")
    return is_missing


def _allow_many_connections() -> None:
    """The usual soft limit on open files is below `max_streams`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
