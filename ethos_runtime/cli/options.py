"""The options that subcommands share, and the Runtime that they describe."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import click

from ..runtime import Runtime
from ..session.session import Session
from .signals import on_stop

_OPTIONS = {
    "personality": click.option("-p", "--personality", metavar="ID|DIR", help="Default: the session's, or engineer."),
    "workspace": click.option("-w", "--workspace", metavar="DIR", default=".", help="Default: the session's, or here."),
    "model": click.option("-m", "--model", metavar="PROVIDER:NAME", help="Such as openai:gpt-6.1-sol."),
    "session": click.option("-s", "--session", metavar="ID", help="Default: a new session."),
    "sandbox": click.option("--sandbox", metavar="NAME", help="auto (the default), docker, bubblewrap or embedded."),
    "config": click.option("--config", metavar="FILE", help="Default: $ETHOS_HOME/ethos.toml."),
    "yes": click.option("--yes", is_flag=True, help="Approve every call that needs approval."),
    "json": click.option("--json", "as_json", is_flag=True, help="Print JSON."),
}
_RUNTIME_ARGUMENTS = ("personality", "workspace", "model", "sandbox", "config")

AsyncCommand = Callable[..., Coroutine[Any, Any, int | None]]


class ListsByDefault(click.Group):
    """A group that runs its command `list` when it is given no other."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_no_command = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if names_no_command else args)


def options(names: str) -> Callable[[AsyncCommand], Callable[..., None]]:
    """Give an async command these shared options. What it returns is the exit status."""

    def decorate(function: AsyncCommand) -> Callable[..., None]:
        @functools.wraps(function)
        def command(**given: Any) -> None:
            raise SystemExit(asyncio.run(_until_stopped(function(**given))) or 0)

        decorated: Callable[..., None] = command
        for name in reversed(names.split()):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate


async def _until_stopped(work: Coroutine[Any, Any, int | None]) -> int | None:
    """asyncio cancels this task at Ctrl-C, and the other signals do the same."""
    task = asyncio.current_task()
    assert task
    on_stop(task.cancel, and_ctrl_c=False)
    try:
        return await work
    except asyncio.CancelledError:
        raise click.Abort from None


@asynccontextmanager
async def reading_store(config: str | None) -> AsyncIterator[Runtime]:
    """A runtime of which only the store is open, so that a reader starts no sink and no plugin's connections."""
    runtime = Runtime(config=config)
    await runtime.store.open()
    try:
        yield runtime
    finally:
        await runtime.store.aclose()


def with_runtime(names: str, **fixed: Any) -> Callable[[AsyncCommand], Callable[..., None]]:
    """As `options`, but those that describe a Runtime are used to open one, which is the first argument."""

    def decorate(function: AsyncCommand) -> Callable[..., None]:
        @functools.wraps(function)
        async def command(**given: Any) -> int | None:
            arguments = {name: given.pop(name) for name in _RUNTIME_ARGUMENTS if name in given}
            async with Runtime(**arguments, **fixed) as runtime:
                return await function(runtime, **given)

        return options(names)(command)

    return decorate


def typed_option(name: str) -> str | None:
    """The value of an option that was typed, and None for one that has only its default."""
    context = click.get_current_context()
    was_typed = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
    return context.params[name] if was_typed else None


def chosen_session(runtime: Runtime, id: str | None) -> Session:
    """It keeps its own personality and workspace, unless -p or -w names another."""
    return runtime.session(
        id, personality=typed_option("personality"), workspace=typed_option("workspace"), project_note=True
    )
