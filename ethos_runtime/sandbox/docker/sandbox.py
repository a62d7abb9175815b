"""The Docker sandbox: a pool of containers on one engine."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from ...config.sandbox import DEFAULT_IMAGE, DockerSettings
from ..contract import SandboxError, Setup
from ..packages import PACKAGES_PATH, Report
from ..pool import PooledSandbox
from ..requirements import check_requirements, package_names
from .address import Address
from .container import Container
from .engine import Engine
from .image import build_image, describe_lack, image_name, packages_in_image
from .layers import image_with_packages
from .ownership import prune

log = logging.getLogger("ethos_runtime")


class DockerSandbox(PooledSandbox):
    name = "docker"

    def __init__(self, engine: Engine, settings: DockerSettings, packages: Sequence[str], memory: int) -> None:
        super().__init__(settings, packages, memory)
        self._engine = engine
        self._sweeping: asyncio.Task[None] | None = None

    @property
    def shortfall(self) -> str | None:
        return self._engine.shortfall

    def new_box(self, setup: Setup) -> Container:
        self._sweeping = self._sweeping or self._chore(self._sweep())
        if setup.packages:
            settings = evolve(self.settings, image=setup.packages.place)
            return Container(self._engine, settings, setup.folder, PACKAGES_PATH)
        return Container(self._engine, self.settings, setup.folder)

    async def place_packages(self, requirements: list[str], report: Report) -> str:
        return await image_with_packages(self._engine, self.settings.image, self, requirements, report)

    async def aclose(self) -> None:
        await super().aclose()
        await self._engine.aclose()

    async def _sweep(self) -> None:
        with suppress(SandboxError):
            await prune(self._engine)


async def open_docker(
    address: Address, settings: DockerSettings, packages: Sequence[str], *, build: bool
) -> DockerSandbox:
    """Checks the engine and the image, but starts no container. With `build`, a missing default image is made."""
    packages = check_requirements(packages)
    engine, image = Engine(address), image_name(settings.image, packages)
    try:
        if (built_with := await packages_in_image(engine, image)) is None:
            if settings.image != DEFAULT_IMAGE:
                raise SandboxError(
                    f"Docker has no image {image}. Run `docker pull {image}`, or correct `image` under [docker]."
                )
            if not build:
                raise SandboxError(f"Docker has no image {image} yet. Run `ethos sandbox build` to make it.")
            log.warning("Building the sandbox image %s. This happens once, and takes a minute or two.", image)
            await build_image(engine, image, log.info, packages=packages)
            built_with = packages
        if lack := describe_lack(image, built_with, packages):
            raise SandboxError(lack)
        memory = await engine.memory()
    except BaseException:
        await engine.aclose()
        raise
    return DockerSandbox(engine, evolve(settings, image=image), package_names(built_with), memory)
