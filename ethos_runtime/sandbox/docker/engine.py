"""A connection to the Docker engine, on which nothing waits for ever."""

import asyncio
import logging
import re
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiodocker
import aiohttp

from ...errors import describe
from ..contract import SandboxError
from ..queue import machine_memory
from .address import Address, no_engine

ENGINE_ERRORS = (aiodocker.DockerError, aiohttp.ClientError, OSError, TimeoutError)
# How Docker, and the runtimes under Podman, say that the host has no CPU controller or does not lend it out.
_NO_CPU_CONTROLLER = re.compile(
    r"NanoCPUs can ?not be set|controller .cpu. is not available|cpu\.(max|cfs_)", re.IGNORECASE
)

log = logging.getLogger("ethos_runtime")


class Engine:
    def __init__(self, address: Address) -> None:
        self.url, self._address = address.url, address
        scheme, _, place = address.url.partition("://")
        # No limit on connections: each attach keeps one, and with the pool full even a kill would hang.
        self._connector: aiohttp.BaseConnector
        if scheme == "unix":
            self._connector, url = aiohttp.UnixConnector(place, limit=0), "unix://localhost"
        elif scheme in ("tcp", "http", "https"):
            tls = _tls(address)
            if scheme == "tcp" and not re.search(r":\d+(/|$)", place):
                place = f"{place.rstrip('/')}:{2376 if tls else 2375}"
            self._connector = aiohttp.TCPConnector(limit=0, ssl=tls or True)
            url = f"{'https' if tls or scheme == 'https' else 'http'}://{place}"
        else:
            raise SandboxError(f"The Docker address {address.url} is not supported. Use unix:// or tcp://.")
        self.docker = aiodocker.Docker(url=url, connector=self._connector)
        # Set once the engine has refused to limit a container's CPU time.
        self.shortfall: str | None = None
        # Set once the engine has refused uid= for a tmpfs, as Podman does.
        self.refuses_tmpfs_owner = False

    async def __aenter__(self) -> "Engine":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.docker.close()
        await self._connector.close()

    @asynccontextmanager
    async def attempt(self, action: str, timeout: float | None = 30) -> AsyncIterator[None]:
        """Bound some engine calls in time, and turn their failure into a SandboxError."""
        try:
            async with asyncio.timeout(timeout):
                yield
        except aiodocker.DockerError as error:
            if error.status == 900:  # aiodocker's own code for a failed connection
                raise no_engine(self._address, error.message.partition("[")[2].removesuffix("]")) from None
            raise SandboxError(f"Docker could not {action}: {error.message.strip()}") from None
        except ENGINE_ERRORS as error:
            raise no_engine(self._address, f"{describe(error)} while trying to {action}") from None

    async def version(self) -> str:
        async with self.attempt("report its version", timeout=5):
            return str((await self.docker.version())["Version"])

    async def memory(self) -> int:
        """In bytes, of the machine that runs the containers. A proxy may withhold it, and then ours is the guess."""
        if sys.platform == "linux" and self.url.startswith("unix://"):
            return machine_memory()  # asking would slow every start
        with suppress(SandboxError):
            async with self.attempt("describe its host", timeout=5):
                return int((await self.docker.system.info()).get("MemTotal") or machine_memory())
        return machine_memory()

    def learn_of_no_cpu_controller(self, refusal: SandboxError) -> bool:
        """Whether that is why a container was refused. If so, later ones ask for no CPU limit."""
        if not _NO_CPU_CONTROLLER.search(str(refusal)):
            return False
        if self.shortfall is None:
            self.shortfall = (
                "The engine's host has no CPU controller, so `cpus` under [docker] has no effect. "
                "For a rootless engine, add `Delegate=cpu memory pids` with `sudo systemctl edit user@.service`."
            )
            log.warning(self.shortfall)
        return True

    async def has_image(self, image: str) -> bool:
        return await self.image_details(image) is not None

    async def image_labels(self, image: str) -> dict[str, str] | None:
        """None if the engine has no such image."""
        details = await self.image_details(image)
        return None if details is None else dict((details.get("Config") or {}).get("Labels") or {})

    async def image_details(self, image: str) -> dict[str, Any] | None:
        async with self.attempt(f"look up the image {image}", timeout=5):
            try:
                return await self.docker.images.inspect(image)
            except aiodocker.DockerError as error:
                if error.status == 404:
                    return None
                raise


def _tls(address: Address) -> ssl.SSLContext | None:
    if (folder := address.certificates) is None:
        return None
    try:
        context = ssl.create_default_context(cafile=folder / "ca.pem")
        # From Python 3.13 on, this flag refuses an authority with no key usage, which the docker command accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    except OSError as error:
        raise SandboxError(
            f"Cannot load ca.pem, cert.pem and key.pem from {folder}: {error}. Check DOCKER_CERT_PATH."
        ) from None
    return context
