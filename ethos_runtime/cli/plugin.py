"""ethos plugin"""

import re
from importlib.metadata import entry_points, version
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import click
from attrs import evolve

from ..config import find_home, load_config
from ..errors import ConfigError
from ..hookspecs import PROJECT
from ..masking import Masker, secrets_in
from ..personality.model import Personality
from ..plugin_host import Plugin, PluginHost
from ..runtime import Runtime
from ..tools import LazyTools
from .options import options
from .output import note, say, say_json

_NAME = re.compile(r"(?=.{1,40}\Z)[a-z][a-z0-9]*([-_][a-z0-9]+)*")
# Where each template goes in a new plugin.
_LAYOUT = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "plugin.py": "src/$package/__init__.py",
    "test_plugin.py": "tests/test_plugin.py",
    "toolset.yaml": "personality/toolset.yaml",
}


@click.group()
def command() -> None:
    """List plugins, or start a new one."""


@command.command("list")
@options("config json")
async def list_plugins(config: str | None, as_json: bool) -> None:
    """List the installed plugins: what each adds, or why it failed to load."""
    rows = [_describe(plugin) for plugin in _load_each(config)]
    if as_json:
        say_json(rows)
    else:
        for row in rows:
            _show(row)
    # What would stop every other command, such as two tools with one name, is raised here, after the list.
    Runtime(config=config, store="memory", sandbox="embedded", personality=Personality(id="none"))


def _load_each(path: str | None) -> list[Plugin]:
    home = find_home(None)
    config, _ = load_config(path, home)
    installed = entry_points(group=PROJECT).names
    config = evolve(config, plugins={name: table for name, table in config.plugins.items() if name in installed})
    return list(PluginHost((), config, home, Masker(secrets_in(config)), only_listing=True).plugins.values())


def _show(row: dict[str, Any]) -> None:
    say(f"{row['name']} ({'bundled' if row['bundled'] else row['distribution'] + ' ' + row['version']})")
    lines = [f"{kind}: {', '.join(names)}" for kind, names in row["adds"].items()]
    if row["error"] or row["disabled"]:
        lines = [f"failed: {row['error']}" if row["error"] else "off, since it is in disabled_plugins"]
    for line in lines or ["adds nothing with these settings"]:
        say(f"  {line}")


def _describe(plugin: Plugin) -> dict[str, Any]:
    adds: dict[str, list[str]] = {}
    for hook, items in plugin.provides.items():
        if hook == "ethos_lifespan":
            continue
        for item in items:
            if isinstance(item, LazyTools):
                adds.setdefault("tools", []).extend(item.names)
                continue
            kind = "tool sources" if hook == "ethos_tools" and hasattr(item, "tools") else hook.removeprefix("ethos_")
            name = getattr(item, "id" if isinstance(item, Personality) else "name", None)
            adds.setdefault(kind, []).append(item if isinstance(item, str) else str(name or type(item).__name__))
    if "ethos_routes" in plugin.deferred:
        adds["routes"] = ["for ethos serve"]
    for point in entry_points(group=f"{PROJECT}.commands"):
        if point.dist and point.dist.name == plugin.distribution and (point.name == plugin.name or not plugin.builtin):
            adds.setdefault("commands", []).append(point.name)
    return {
        "name": plugin.name,
        "distribution": plugin.distribution,
        "version": plugin.distribution and version(plugin.distribution),
        "bundled": plugin.builtin,
        "adds": adds,
        "error": plugin.error,
        "disabled": plugin.disabled,
    }


@command.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a package with a tool, a watcher and tests to the new folder NAME, and print its path."""
    short = re.sub(r"^ethos[-_]", "", name)
    if not (_NAME.fullmatch(name) and _NAME.fullmatch(short)):
        raise click.UsageError(f"{name!r} cannot name a plugin. Use up to 40 small letters, digits, - and _.")
    # The last two would be the runtime's own packages.
    if short in {*entry_points(group=PROJECT).names, "runtime", "plugins"}:
        raise ConfigError(f"The name {short!r} is taken by something installed. Choose another.")
    identifier = short.replace("-", "_")
    words = {
        "name": short,
        "distribution": f"ethos-{short.replace('_', '-')}",
        "package": f"ethos_{identifier}",
        "tool": f"{identifier}_greet",
        "runtime_version": version("ethos-runtime"),
    }
    folder, templates = Path(name).absolute(), files(__package__) / "plugin_template"
    try:
        folder.mkdir()
        for template, place in _LAYOUT.items():
            target = folder / Template(place).substitute(words)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(Template((templates / f"{template}.tmpl").read_text()).substitute(words))
        (folder / "src" / words["package"] / "py.typed").touch()
    except OSError as error:
        raise ConfigError(f"Cannot create {folder}: {error.strerror}. Choose another name or folder.") from None
    say(str(folder))
    note(
        f"Next:\n  cd {name}\n  pip install -e '.[test]'\n  pytest\n"
        f"""  ethos tools call {words["tool"]} '{{"name": "Ada"}}' -p ./personality"""
    )
