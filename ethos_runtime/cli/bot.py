"""ethos bot"""

import asyncio
import os
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from ..bots.bot import Bot
from ..errors import ConfigError
from ..personality.loader import FOR_STRANGERS
from ..runtime import Runtime
from .options import options
from .output import note
from .signals import on_stop

_TOKENS = {
    "telegram": ("TELEGRAM_TOKEN",),
    "slack": ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"),
    "discord": ("DISCORD_TOKEN",),
}


def _split_ids(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    ids = [id for value in values for id in value.replace(",", " ").split()]
    if values and not ids:  # an unset shell variable must not turn the approvers into everyone in the approvals chat
        raise click.BadParameter("it is empty. Give ids with commas between them.")
    return ids


@click.command()
@click.argument("service", type=click.Choice(list(_TOKENS)))
@click.option(
    "--allow",
    metavar="IDS",
    multiple=True,
    callback=_split_ids,
    help="Chats, servers and people to serve, or '*' for everyone. Any other chat is told its id.",
)
@click.option("--approvals-chat", metavar="ID", help="The chat where approvals are posted and chats are taken over.")
@click.option(
    "--approvers",
    metavar="IDS",
    multiple=True,
    callback=_split_ids,
    help="The only people who may approve and take over. Default: those in the approvals chat.",
)
@click.option("--overhear/--no-overhear", default=True, help="Keep group messages not meant for it. Default: on.")
@click.option("-p", "--personality", metavar="ID|DIR", default=FOR_STRANGERS, help="Default: assistant.")
@click.option("--tenant", metavar="NAME", help="Keeps this bot's sessions apart from another's in the same store.")
@click.option("--api-url", metavar="URL", help="Default: the service's own API.")
@options("workspace model sandbox config")
async def command(
    service: str,
    allow: list[str],
    approvals_chat: str | None,
    approvers: list[str],
    overhear: bool,
    personality: str,
    tenant: str | None,
    api_url: str | None,
    **arguments: Any,
) -> None:
    """Run a bot on Telegram, Slack or Discord.

    Its token is in TELEGRAM_TOKEN, in SLACK_BOT_TOKEN and SLACK_APP_TOKEN, or in DISCORD_TOKEN.
    SIGTERM or Ctrl-C gives running turns 10 seconds to finish, and a second one cuts them off.
    The next start carries them on.
    """
    tokens = [_take_token(variable) for variable in _TOKENS[service]]
    adapter = getattr(import_module(f"..bots.{service}", __package__), service.title())
    if not allow:
        note("ethos: no chat is allowed yet. Write to the bot to learn a chat's id, and pass it to --allow.")
    async with Runtime(personality=personality, **arguments) as runtime:
        bot = Bot(
            runtime,
            adapter(*tokens, api_url=api_url),
            allow=allow,
            approvals_chat=approvals_chat,
            approvers=approvers or None,
            overhear=overhear,
            personality=personality,
            tenant=tenant,
        )
        running = asyncio.create_task(bot.run())
        on_stop(running.cancel)
        with suppress(asyncio.CancelledError):
            await running


def _take_token(variable: str) -> str:
    """It leaves the environment, so that no process that a tool starts inherits it."""
    if not (token := os.environ.pop(variable, "").strip()):
        raise ConfigError(f"{variable} is not set. Put the bot's token in it.")
    return token
