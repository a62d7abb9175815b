"""ethos personality"""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ..config import Config, find_home, load_config
from ..errors import ConfigError
from ..masking import Masker
from ..personality.loader import Personalities
from ..personality.model import FILES
from ..plugin_host import PluginHost
from ..runtime import Runtime
from .options import options
from .output import note, say, say_json


@click.group()
def command() -> None:
    """List, show and create personalities."""


@command.command("list")
@options("json")
async def list_personalities(as_json: bool) -> None:
    """List the personalities in the home folder, those of plugins, and the bundled ones."""
    personalities = _known_personalities(find_home(None))
    rows = []
    for name in personalities.ids():
        directory = personalities.directories().get(name)
        try:
            personality = personalities.get(name)
            description, directory = personality.description, personality.directory
        except ConfigError as error:
            description = f"broken: {error}"
        rows.append({"id": name, "description": description, "directory": directory and str(directory)})
    width = max(map(len, personalities.ids()))
    if as_json:
        say_json(rows)
    else:
        say("\n".join(f"{row['id']:<{width}}  {row['description']}" for row in rows))


@command.command()
@click.argument("name", metavar="[ID|DIR]", required=False)
@options("personality workspace model sandbox config json")
async def show(name: str | None, personality: str | None, as_json: bool, **rest: Any) -> None:
    """Print the character sheet: what a turn with this personality may do."""
    async with Runtime(personality=name or personality, store="memory", **rest) as runtime:
        sheet = await runtime.character_sheet()
        if not as_json:
            return say(sheet)
        policy = await runtime.policy()
        return say_json(
            {
                "id": policy.personality,
                "tools": list(policy.tools),
                "script_callable": list(policy.script_tools) if "run_code" in policy.tools else [],
                "not_in_effect": policy.not_in_effect,
                "sheet": sheet,
            }
        )


@command.command()
@click.argument("name", metavar="ID")
@click.option("--from", "template", metavar="ID|DIR", default="engineer", help="What to copy. Default: engineer.")
def new(name: str, template: str) -> None:
    """Create a personality in the home folder, and print its directory."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise click.UsageError(f"{name!r} cannot be an id. Use letters, digits, _, . and -.")
    home = find_home(None)
    source, target = Personalities(home).get(template).directory, home / "personalities" / name
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        target.mkdir(parents=True)
        for file in FILES:
            if source and (source / file).exists():
                shutil.copyfile(source / file, target / file)
        if source and (source / "skills").is_dir():
            shutil.copytree(source / "skills", target / "skills", symlinks=True)
    except OSError as error:
        raise ConfigError(f"Cannot create {target}: {error.strerror or error}. Choose another id or home.") from None
    say(str(target))
    note(f"Edit {', '.join(FILES)} there, then check it with `ethos personality show {name}`.")


def _known_personalities(home: Path) -> Personalities:
    """The plugins get their default settings, so that a broken settings file hides no personality."""
    disabled: tuple[str, ...] = ()
    with suppress(ConfigError):
        disabled = load_config(None, home)[0].disabled_plugins
    host = PluginHost((), Config(disabled_plugins=disabled), home, Masker(), only_listing=True)
    return Personalities(home, host.provided("ethos_personalities"))
