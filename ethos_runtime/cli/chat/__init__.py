"""ethos chat"""

import asyncio
import os
import sys

import click

from ...runtime import Runtime
from ..bookmarks import Bookmarks
from ..options import options, typed_option
from ..signals import on_stop
from .conversation import Conversation
from .details import Details
from .screen import Plain, Screen


@click.command()
@click.option("-c", "--continue", "resume", is_flag=True, help="Go on with the latest session in this workspace.")
@click.option("-v", "--verbose", is_flag=True, help="Also show the tool calls that scripts make.")
@options("personality workspace model session sandbox config yes")
async def command(
    personality: str | None,
    workspace: str,
    model: str | None,
    session: str | None,
    sandbox: str | None,
    config: str | None,
    yes: bool,
    resume: bool,
    verbose: bool,
) -> int:
    """Hold a conversation. /help lists its commands and keys. From a pipe, each line is one message."""
    if resume and session:
        raise click.UsageError("--continue and --session each choose the session. Give one of them.")
    details = Details()
    async with Runtime(
        personality=personality, workspace=workspace, sandbox=sandbox, config=config, watchers=[details]
    ) as runtime:
        bookmarks = Bookmarks(runtime)
        if resume and (earlier := await bookmarks.latest()):
            session, personality, model = earlier.session, personality or earlier.personality, model or earlier.model
        # A setup problem is exit status 2, and is told before anyone has typed a message.
        profile = await runtime.session(session, personality=personality, workspace=typed_option("workspace")).profile()
        runtime.model(profile.personality, model=model)
        await runtime.policy(profile.personality)
        screen: Screen
        if interactive := sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            from .terminal import Terminal

            screen = Terminal(await bookmarks.messages())
        else:
            screen = Plain()
        chat = Conversation(runtime, screen, details, profile, session=session, model=model, yes=yes)
        chat.chosen_personality, chat.chosen_workspace = personality, typed_option("workspace")
        chat.progress.verbose = verbose
        running = asyncio.create_task(chat.run(expects_earlier=resume))
        # Dying at once would leave the terminal with no echo and no cursor.
        on_stop(running.cancel, and_ctrl_c=False)
        try:
            await running
        except asyncio.CancelledError:
            return 1
    return 1 if chat.had_failure and not interactive else 0
