"""The `ethos` command. A subcommand's module is imported only when it runs, so `--help` stays quick."""

import gc
import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec

import click

from ..errors import ConfigError, EthosError
from ..text import printable
from .signals import stop_as_at_ctrl_c

_COMMANDS = {
    "bot": "Run a bot on Telegram, Slack or Discord.",
    "chat": "Hold a conversation.",
    "doctor": "Check the setup, and say what to fix.",
    "log": "Read or follow the event log.",
    "mcp": "Serve a personality's tools to an MCP client.",
    "memory": "Show and edit memory notes.",
    "pending": "List open approvals, and answer them.",
    "personality": "List, show and create personalities.",
    "plugin": "List plugins, or start a new one.",
    "replay": "Run recorded turns again, and show what would change.",
    "run": "Run one turn.",
    "sandbox": "Build what scripts run in, and look after containers.",
    "schedules": "List and cancel scheduled jobs.",
    "script": "Run one script with no model.",
    "serve": "Serve sessions over HTTP.",
    "sessions": "List, show, undo, delete and move sessions.",
    "skills": "List a personality's skills.",
    "tools": "List a personality's tools, or call one.",
    "usage": "Sum tokens and cost, by tenant, model, day or personality.",
}
_PLUGIN_COMMANDS = "ethos_runtime.commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        from importlib.metadata import entry_points

        return sorted({*_COMMANDS, *entry_points(group=_PLUGIN_COMMANDS).names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in _COMMANDS and find_spec(f".{cmd_name}", __name__):
            command = import_module(f".{cmd_name}", __name__).command
        else:
            from importlib.metadata import entry_points

            # The last one wins, so another package keeps a name that a bundled plugin took later.
            points = entry_points(group=_PLUGIN_COMMANDS, name=cmd_name)
            for point in sorted(points, key=lambda point: not point.module.startswith("ethos_plugins.")):
                try:
                    command = point.load()
                except Exception as error:
                    raise ConfigError(f"The command {cmd_name!r} cannot be loaded: {error}. Reinstall it.") from None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _COMMANDS.get(name, "From a plugin.")) for name in self.list_commands(ctx)])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ethos-runtime")
def ethos() -> None:
    """An agent runtime in which one sandboxed script loops over the model's tools.

    Exit status: 0 done, 1 the work failed or was halted, 2 usage or configuration.
    """
    if not gc.isenabled():  # `main` turned it off, and by now the subcommand is imported
        gc.freeze()
        gc.enable()


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(f"ethos: {record.getMessage()}")


def _is_not_said_otherwise(record: logging.LogRecord) -> bool:
    """A command that runs the operator's own turn prints its `detail`."""
    context = click.get_current_context(silent=True)
    serves_others = context is None or context.find_root().invoked_subcommand in ("serve", "bot")
    return serves_others or record.name != "ethos_runtime.failures"


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    handler.addFilter(_is_not_said_otherwise)
    log = logging.getLogger("ethos_runtime")
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if os.environ.get("ETHOS_DEBUG") else logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # Imports make little garbage. Searching their objects, now and again at exit, is a tenth of a short command.
    gc.disable()
    stop_as_at_ctrl_c()
    try:
        ethos(prog_name="ethos")
    except EthosError as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
