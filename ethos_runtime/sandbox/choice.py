"""Decides, once per runtime and only when first needed, where scripts run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, cast

from ..config.sandbox import DockerSettings, ScriptSettings
from ..errors import ConfigError, did_you_mean
from .contract import OTHER_FOLDER, Packages, Sandbox, SandboxError, Setup
from .requirements import check_requirements, package_names

if TYPE_CHECKING:
    from .pool import PooledSandbox
    from .queue import ScriptQueue

# In the order that `auto` tries them.
BUILT_IN = ("docker", "bubblewrap", "embedded")


class BuiltInSandbox(Sandbox, Protocol):
    """What our own sandboxes offer beyond a plugin's."""

    queue: ScriptQueue

    @property
    def shortfall(self) -> str | None:
        """What scripts here lack of what the settings ask for."""

    async def prove(self, setup: Setup) -> None:
        """Start as for a script. Raises SandboxError."""


async def open_sandbox(
    name: str, settings: DockerSettings, packages: Sequence[str], *, build: bool, folder: str = OTHER_FOLDER
) -> BuiltInSandbox:
    """Open one of BUILT_IN. With `build`, a missing image or set of packages is made. Raises SandboxError."""
    if name == "docker":
        from .docker.address import find_engine

        address = find_engine()  # first, so that a machine with no engine never imports aiodocker

        from .docker.sandbox import open_docker

        return await open_docker(address, settings, packages, build=build)
    if name == "bubblewrap":
        from .bubblewrap.sandbox import open_bubblewrap

        return await open_bubblewrap(settings, packages, folder, build=build)
    from .embedded.sandbox import EmbeddedSandbox

    return EmbeddedSandbox(settings)


class SandboxChoice:
    def __init__(
        self,
        wanted: str | Sandbox,
        settings: DockerSettings,
        plugged: Mapping[str, Sandbox],
        scripts: ScriptSettings | None = None,
    ) -> None:
        names = ["auto", *BUILT_IN, *plugged]
        if isinstance(wanted, str) and wanted not in names:
            raise ConfigError(f"There is no sandbox {wanted!r}.{did_you_mean(wanted, names)} Use {', '.join(names)}.")
        self._wanted, self._settings, self.configured_packages = wanted, settings, scripts.packages if scripts else ()
        self._chosen = plugged.get(wanted) if isinstance(wanted, str) else wanted
        self._built_in: BuiltInSandbox | None = None
        self._on_trial = False
        self._choosing = asyncio.Lock()
        self._notice: str | None = None
        if self.configured_packages and (self._chosen or wanted == "embedded"):
            self._notice = (
                "`packages` under [scripts] has no effect in this sandbox. "
                "To use them, run `ethos sandbox build` and choose the docker or bubblewrap sandbox."
            )

    @property
    def name(self) -> str | None:
        """That of the sandbox which is in use, once there is one."""
        return self._chosen.name if self._chosen else None

    async def get(self, folder: str = OTHER_FOLDER) -> Sandbox:
        """`folder` is where the first script is likely to have its view."""
        if self._chosen is None:
            async with self._choosing:
                self._chosen = self._built_in = self._built_in or await self._choose(folder)
        return self._chosen

    async def for_script(
        self, folder: str, wanted: Sequence[str], report: Callable[[str], None]
    ) -> tuple[Sandbox, Packages | None]:
        """As `get`, with the `wanted` packages if it can install any. Raises InstallError or SandboxError.

        `auto` gives Docker up here if the first container cannot start. Trying a container in `get` would add a third
        of a second to every program, even one that runs no script.
        """
        sandbox, packages = await self.get(folder), None
        if not (wanted or self._on_trial):
            return sandbox, None
        if self._on_trial:
            with suppress(SandboxError):  # the trial will meet the same fault
                packages = await self._install(wanted, report)
        async with self._choosing:
            if self._on_trial and (docker := self._pool):
                try:
                    await docker.prove(Setup(folder=folder, packages=packages))
                except SandboxError as error:
                    self._chosen = self._built_in = await self._instead_of_docker(error, folder)
                    self._on_trial = False
                    await docker.aclose()
                self._on_trial = False
        return await self.get(folder), await self._install(wanted, report)

    @property
    def installs_packages(self) -> bool:
        """Whether the chosen sandbox can give a script the packages that it asks for."""
        return self._pool is not None

    @property
    def _pool(self) -> PooledSandbox | None:
        return cast("PooledSandbox", self._built_in) if self._built_in and self._built_in.name != "embedded" else None

    async def _install(self, wanted: Sequence[str], report: Callable[[str], None]) -> Packages | None:
        """Install the wanted packages with the configured ones, so that pip picks versions that suit them all."""
        if not wanted or (pool := self._pool) is None:
            return None
        configured = check_requirements(self.configured_packages)
        added = set(wanted).difference(configured, package_names(configured))
        if not added and pool.packages:
            return None
        return await pool.install(frozenset({*configured, *added}), report)

    @property
    def queue(self) -> ScriptQueue | None:
        """Where scripts wait for the chosen sandbox. One from a plugin decides for itself who waits."""
        return self._built_in.queue if self._built_in else None

    def take_notice(self) -> str | None:
        """Why `auto` did not get Docker, or why scripts lack their packages. It is given out once."""
        notice, self._notice = self._notice, None
        return notice

    async def drop_namespaces(self, sessions: Collection[str] | None) -> None:
        if self._chosen:
            await self._chosen.drop_namespaces(sessions)

    def forget_files(self, session: str | None) -> None:
        """As `PooledSandbox.forget_files`. No other sandbox keeps any."""
        if pool := self._pool:
            pool.forget_files(session)

    async def aclose(self) -> None:
        if self._chosen:
            await self._chosen.aclose()

    async def _choose(self, folder: str) -> BuiltInSandbox:
        if self._wanted != "auto":
            sandbox = await open_sandbox(
                str(self._wanted), self._settings, self.configured_packages, build=True, folder=folder
            )
            self._notice = self._notice or sandbox.shortfall
            return sandbox
        try:
            docker = await open_sandbox("docker", self._settings, self.configured_packages, build=False)
        except SandboxError as error:
            return await self._instead_of_docker(error, folder)
        self._on_trial = True
        return docker

    async def _instead_of_docker(self, cause: SandboxError, folder: str) -> BuiltInSandbox:
        from .docker.address import NoEngine

        fault = cause.fault if isinstance(cause, NoEngine) else cause
        try:
            sandbox = await open_sandbox(
                "bubblewrap", self._settings, self.configured_packages, build=False, folder=folder
            )
        except SandboxError as error:
            lacking = " and none of the `packages` under [scripts]" if self.configured_packages else ""
            self._notice = (
                f"Scripts run in the embedded sandbox, which has only a subset of Python{lacking}. {fault} {error}"
            )
            return await open_sandbox("embedded", self._settings, (), build=False)
        self._notice = f"Scripts run under bubblewrap. {fault} {sandbox.shortfall or ''}".rstrip()
        return sandbox
