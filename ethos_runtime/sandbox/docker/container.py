"""One container, and the attach stream to its first process."""

import asyncio
import struct
from contextlib import suppress
from typing import Any

from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream

from ...config.sandbox import DockerSettings
from ..bundle import ENVIRONMENT, python_arguments, writable_folders
from ..contract import SandboxError
from ..framing import KEPT_BYTES
from ..link import StartAgain
from .engine import ENGINE_ERRORS, Engine
from .ownership import labels

_START_SECONDS = 60
# The engine puts this before each piece of a container's output: the descriptor that it came from, and its length.
_PIECE_HEADER = struct.Struct(">BxxxI")
_STDERR = 2


class Container:
    """A `link.Box`, where each method is described."""

    lost = "The sandbox container went away: it was removed or ran out of memory, or the engine stopped."

    def __init__(self, engine: Engine, settings: DockerSettings, folder: str, packages: str | None = None) -> None:
        """`folder` is for the view, and `packages` is a folder in the image."""
        self._engine, self._settings, self._folder = engine, settings, folder
        self._container: DockerContainer | None = None
        self._stream: Stream | None = None
        self._attached: _Attached | None = None
        self.guest_options: dict[str, Any] = {"packages": packages}

    async def start(self, stream: asyncio.Protocol) -> None:
        limit_cpu, name_owner = self._engine.shortfall is None, not self._engine.refuses_tmpfs_owner
        specification = _specification(self._settings, self._folder, limit_cpu=limit_cpu, name_owner=name_owner)
        if packages := self.guest_options["packages"]:
            specification["Env"].append(f"PYTHONPATH={packages}")  # for a Python that a script starts
        try:
            async with self._engine.attempt(f"start a container from {self._settings.image}", _START_SECONDS):
                self._container = await self._engine.docker.containers.create(specification)
                self._stream = await self._container.attach(stdin=True, stdout=True, stderr=True).__aenter__()
                self._attached = _Attached(self._stream, stream)
                await self._container.start()
        except SandboxError as error:
            if limit_cpu and self._engine.learn_of_no_cpu_controller(error):
                raise StartAgain(str(error)) from None
            if name_owner and "uid=65534" in str(error):
                self._engine.refuses_tmpfs_owner = True
                raise StartAgain(str(error)) from None
            raise

    def has_started(self) -> None:
        pass

    async def why_not_started(self) -> str:
        stderr = self._attached.stderr if self._attached else b""
        said = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return (
            f"The image {self._settings.image} cannot run the sandbox: {said or 'it exited at once'}. "
            "It needs python3 (3.8 or later, with ctypes)."
        )

    async def destroy(self) -> None:
        stream, container, self._stream, self._container = self._stream, self._container, None, None
        if stream:
            # Closing the stream ends the supervisor even if the engine cannot be reached below.
            with suppress(*ENGINE_ERRORS, AssertionError):
                await stream.close()
        if container:
            with suppress(SandboxError):
                await self._remove(container)

    async def _remove(self, container: DockerContainer) -> None:
        async with self._engine.attempt("remove a container", timeout=15):
            with suppress(SandboxError):  # it may be gone, or on its way out by itself
                async with self._engine.attempt("remove a container", timeout=None):
                    await container.delete(force=True, v=True)
                    return
            while True:
                await container.show()  # raises once there is no such container
                await asyncio.sleep(0.02)


class _Attached(asyncio.Protocol):
    """Takes an attach connection over from aiodocker, and passes the container's output on to `stream`.

    Reading and writing through aiodocker would cost each call of a script two more passes of the event loop.
    """

    def __init__(self, attach: Stream, stream: asyncio.Protocol) -> None:
        connection = attach._resp and attach._resp.connection
        if not (connection and connection.transport):
            raise ConnectionResetError("the engine hung up")
        self._stream, self._former = stream, connection.transport.get_protocol()
        self._unread = bytearray()
        # Only its end, which says why the supervisor did not start.
        self.stderr = b""
        connection.transport.set_protocol(self)
        stream.connection_made(connection.transport)

    def data_received(self, data: bytes) -> None:
        unread, output = self._unread, bytearray()
        unread += data
        while len(unread) >= _PIECE_HEADER.size:
            descriptor, length = _PIECE_HEADER.unpack_from(unread)
            if len(unread) < (end := _PIECE_HEADER.size + length):
                break
            if descriptor == _STDERR:
                self.stderr = (self.stderr + unread[_PIECE_HEADER.size : end])[-2000:]
            else:
                output += unread[_PIECE_HEADER.size : end]
            del unread[:end]
        self._stream.data_received(bytes(output))

    def connection_lost(self, exc: Exception | None) -> None:
        self._former.connection_lost(exc)  # aiohttp still owns the connection, and waits to hear of its end
        self._stream.connection_lost(exc)

    def pause_writing(self) -> None:
        self._stream.pause_writing()

    def resume_writing(self) -> None:
        self._stream.resume_writing()


def _specification(settings: DockerSettings, folder: str, *, limit_cpu: bool, name_owner: bool) -> dict[str, Any]:
    # With U, Podman gives a tmpfs to the container's user.
    options = f"rw,nosuid,nodev,{'uid=65534,gid=65534' if name_owner else 'U'}"
    memory = (settings.memory_mb << 20) + KEPT_BYTES  # what the supervisor keeps takes none of a script's room
    return {
        "Image": settings.image,
        "Entrypoint": ["python3"],
        "Cmd": python_arguments(),
        "User": "65534:65534",
        "Hostname": "sandbox",
        "WorkingDir": folder,
        "Env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
        "Labels": labels(),
        "Healthcheck": {"Test": ["NONE"]},
        "NetworkDisabled": True,
        # With these and AutoRemove, a host that dies takes its containers with it.
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "AttachStdout": True,
        "AttachStderr": True,
        "HostConfig": {
            "AutoRemove": True,
            "Init": False,
            "NetworkMode": "none",
            "IpcMode": "private",
            "ReadonlyRootfs": True,
            "Tmpfs": {path: f"{options},size={size}m" for path, size in writable_folders(settings, folder).items()},
            "ShmSize": 16 << 20,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Memory": memory,
            "MemorySwap": memory,
            "NanoCpus": int(settings.cpus * 1e9) if limit_cpu else 0,
            "PidsLimit": settings.max_processes,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
            "LogConfig": {"Type": "none"},
        },
    }
