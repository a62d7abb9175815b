"""Labels that say whose a container is, and the removal of those whose owner is gone."""

import os
import socket
import time
from contextlib import suppress

from aiodocker.containers import DockerContainer

from ..contract import SandboxError
from .engine import Engine

LABEL = "ethos-runtime.owner"
_START_ALLOWANCE_SECONDS = 120


def labels() -> dict[str, str]:
    return {LABEL: f"{_machine()}/{os.getpid()}"}


async def list_containers(engine: Engine) -> list[DockerContainer]:
    async with engine.attempt("list containers"):
        return await engine.docker.containers.list(all=True, filters={"label": [LABEL]})


async def prune(engine: Engine) -> int:
    """Remove abandoned containers and count them. A running one ends by itself, but one never started cannot."""
    removed = 0
    for container in filter(_abandoned, await list_containers(engine)):
        with suppress(SandboxError):  # someone else got there first
            async with engine.attempt("remove a container"):
                await container.delete(force=True, v=True)
                removed += 1
    return removed


def _machine() -> str:
    """Process ids can be compared only within one host and one PID namespace."""
    try:
        return f"{socket.gethostname()}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()


def _abandoned(container: DockerContainer) -> bool:
    machine, _, pid = container["Labels"][LABEL].rpartition("/")
    if machine != _machine() or not pid.isdecimal():
        return bool(container["State"] != "running" and time.time() - container["Created"] > _START_ALLOWANCE_SECONDS)
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
