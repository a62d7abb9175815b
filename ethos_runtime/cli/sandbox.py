"""ethos sandbox"""

import os
from collections.abc import Sequence

import click

from ..config import find_home, load_config
from ..config.sandbox import DEFAULT_IMAGE
from ..errors import ConfigError
from ..sandbox import SandboxError
from ..sandbox.bubblewrap.programs import find_programs
from ..sandbox.docker import ownership
from ..sandbox.docker.address import find_engine
from ..sandbox.docker.engine import Engine
from ..sandbox.docker.image import build_image, describe_lack, image_name, packages_in_image
from ..sandbox.packages import install_packages
from .options import options
from .output import note, say, say_json


@click.group()
def command() -> None:
    """Build what scripts run in, and look after containers."""


@command.command()
@click.option("--offline", is_flag=True, help="Use no registry: copy this machine's Python, Node and bash.")
@click.option("--base", metavar="IMAGE", help="The Dockerfile's base. Default: debian:stable-slim.")
@click.option(
    "--tag", metavar="IMAGE", help=f"Default: the config's image, or {DEFAULT_IMAGE} with a suffix for its packages."
)
@options("sandbox config")
async def build(offline: bool, base: str | None, tag: str | None, sandbox: str | None, config: str | None) -> None:
    """Build the image that scripts run in, with the config's packages, and print its name.

    For bubblewrap, or with no Docker engine, install the packages in a folder and print its path.
    """
    if offline and base:
        raise click.UsageError("--offline builds on no base. Give only one of --offline and --base.")
    settings = load_config(config, find_home(None))[0]
    configured, packages = settings.docker.image, settings.scripts.packages
    wanted = sandbox or os.environ.get("ETHOS_SANDBOX") or settings.sandbox
    if sandbox not in (None, "auto", "docker", "bubblewrap"):
        raise click.UsageError("Only docker and bubblewrap have anything to build.")
    if sandbox == "bubblewrap" and (base or tag):
        raise click.UsageError("--base and --tag are for Docker's image. Leave them out for bubblewrap.")
    if not (base or tag) and (wanted == "bubblewrap" or (wanted == "auto" and packages and await _lacks_engine())):
        await _build_for_bubblewrap(packages)
        return
    image = tag or image_name(configured, packages)
    async with Engine(find_engine()) as engine:
        if not tag and configured != DEFAULT_IMAGE and await engine.has_image(image):
            raise ConfigError(
                f"The config's image {image} exists and may be your own. To replace it, add --tag {image}."
            )
        await build_image(engine, image, note, offline=offline, base=base, packages=packages)
    say(image)


@command.command()
@options("config json")
async def status(config: str | None, as_json: bool) -> int:
    """Show the engine, the image and the sandbox containers."""
    settings = load_config(config, find_home(None))[0]
    configured, packages = settings.docker.image, settings.scripts.packages
    image = image_name(configured, packages)
    async with Engine(find_engine()) as engine:
        version, built_with = await engine.version(), await packages_in_image(engine, image)
        containers = [
            {
                "id": container.id[:12],
                "state": container["State"],
                "owner": container["Labels"][ownership.LABEL],
            }
            for container in await ownership.list_containers(engine)
        ]
    present = built_with is not None
    lack = None if built_with is None else describe_lack(image, built_with, packages)
    if as_json:
        say_json(
            {
                "engine": engine.url,
                "version": version,
                "image": image,
                "built": present,
                "packages": built_with or [],
                "containers": containers,
            }
        )
    else:
        say(f"Engine: Docker {version} at {engine.url}")
        say(f"Image: {image}" + ("" if present else " is missing. Run `ethos sandbox build`."))
        if built_with:
            say(f"Packages: {', '.join(built_with)}")
        say("\n  ".join([f"Containers: {len(containers)}", *("  ".join(row.values()) for row in containers)]))
    if lack:
        note(lack)
    return 0 if present and not lack else 1


@command.command()
@options("")
async def prune() -> None:
    """Remove sandbox containers whose runtime is gone."""
    async with Engine(find_engine()) as engine:
        say(f"Removed {await ownership.prune(engine)} containers.")


async def _lacks_engine() -> bool:
    try:
        async with Engine(find_engine()) as engine:
            await engine.version()
    except SandboxError as error:
        note(f"{error}\nInstalling the packages for bubblewrap instead.")
        return True
    return False


async def _build_for_bubblewrap(packages: Sequence[str]) -> None:
    python = find_programs().python
    if packages:
        say(str(await install_packages(packages, note, python)))
    else:
        note("There is nothing to build: bubblewrap uses this machine's programs, and the config has no `packages`.")
