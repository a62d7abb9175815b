"""The command line without a new process, for tests of what a command prints."""

import asyncio

from click.testing import CliRunner

from ethos_runtime.cli import ethos


async def ethos_here(*arguments):
    """Gives the `stdout` and `stderr` of a command that must succeed. The `ethos` fixture is for one that fails."""
    done = await asyncio.to_thread(CliRunner().invoke, ethos, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done
