"""ethos mcp import, and ethos mcp accept"""

import json
import re
from pathlib import Path
from typing import Any

import click

from ethos_runtime import ConfigError
from ethos_runtime.commands import note, say
from ethos_runtime.config import find_home, load_config, structure

from .imports.acceptance import Acceptance
from .imports.reader import read_servers
from .server_settings import ServerSettings
from .settings import Settings

# Such a value gives nothing away, and says what a server would be sent.
_ONLY_A_VARIABLE = r"(?:Bearer )?\$\{(?:env:)?\w+\}"
_config_option = click.option("--config", metavar="FILE", help="Default: $ETHOS_HOME/ethos.toml.")


@click.command("import")
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@_config_option
def import_servers(path: Path, config: str | None) -> None:
    """Copy the servers in another client's JSON settings into ethos.toml. None is started."""
    from .imports.writer import append_servers

    home = find_home(None)
    settings, config_path = load_config(config, home)
    config_path = config_path or home / "ethos.toml"
    if not isinstance(present := settings.plugins.get("mcp", {}).get("servers", {}), dict):
        raise ConfigError(f"plugins.mcp.servers in {config_path} must be a table. Correct it and try again.")
    file = read_servers(path)
    for text in file.notes:
        note(f"ethos: {text}")
    for name in sorted(file.tables.keys() & present.keys()):
        same = isinstance(present[name], dict) and file.tables[name].items() <= present[name].items()
        how = "already has it" if same else "has other settings under that name, which are kept"
        note(f"ethos: {name!r}: left out, because {config_path} {how}.")
    if new := {name: table for name, table in file.tables.items() if name not in present}:
        append_servers(config_path, new)
        for name, table in new.items():
            say(f"{name}: {_shown(table, file.servers[name])}")
        note(f"ethos: added to {config_path}, which only its owner can now read. Try them with `ethos mcp list`.")
        note(f"ethos: to use them, put this in a personality's config.yaml: mcp_servers: {' '.join(new)}")
    else:
        note(f"ethos: {path} has no server to add.")
    raise SystemExit(int(file.incomplete))


@click.command()
@click.option("--yes", is_flag=True, help="Accept them without asking.")
@_config_option
def accept(config: str | None, yes: bool) -> None:
    """Review the servers that are new or have changed in the file that [plugins.mcp] imports."""
    home = find_home(None)
    settings = structure(load_config(config, home)[0].plugins.get("mcp", {}), Settings, "plugins.mcp")
    if settings.import_ is None:
        raise ConfigError('No file is imported. Put import = "FILE" under [plugins.mcp] in ethos.toml.')
    file = settings.imported
    acceptance = Acceptance(home, settings.import_, file)
    if not (waiting := acceptance.waiting()):
        return say(f"No server in {settings.import_} is new or has changed.")
    for name in waiting:
        say(f"{name}: {_shown(file.tables[name], file.servers[name])}")
    if not yes:
        click.confirm("They will run with your rights and can be sent your variables. Accept?", abort=True, err=True)
    acceptance.accept()
    return say(f"Accepted {', '.join(waiting)}. A runtime that is already running needs a restart.")


def _shown(table: dict[str, Any], settings: ServerSettings) -> str:
    """As one line of JSON, without its secrets."""

    def masked(value: object) -> object:
        match value:
            case dict():
                return {key: masked(item) for key, item in value.items()}
            case list():
                return [masked(item) for item in value]
            case str() if not re.fullmatch(_ONLY_A_VARIABLE, value):
                return settings.mask(value, shortest=4)
        return value

    return json.dumps(masked(table))
