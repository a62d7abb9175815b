"""Makes model requests wait their turn when the process runs short of file descriptors.

Each request in flight holds a socket, and a limit of 256 is common. The system always hands out the lowest free
descriptor, so a socket's own number tells how few are left. The last ones are kept for the store, for tools and for the
program around us, none of which can wait as easily.
"""

import asyncio
import errno
import resource
import socket
import ssl
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from msgspec import Struct, field

from .contract import ProviderError
from .stall import restart_stall_clock

_MOST_KEPT_FREE = 128
# Nothing announces that a descriptor was closed, so the first in line tries again this often.
_RETRY_SECONDS = 0.02

# Whether this task's latest request went out on a connection that had served another. aiohttp's tracing can tell
# that too, but it runs a callback at each stage of every request.
got_kept_connection = ContextVar("got_kept_connection", default=False)


class _Line(Struct, frozen=True):
    """The requests that wait to connect to one server. The wait is not the model's fault, so it is no stall."""

    first_place: asyncio.Lock = field(default_factory=asyncio.Lock)
    stall_clocks: list[Callable[[], None]] = []


class PatientConnector(aiohttp.TCPConnector):
    """A pool with no limit of its own on connections, but that of the process."""

    def __init__(self, authorities: ssl.SSLContext | bool = True) -> None:
        super().__init__(limit=0, ssl=authorities, socket_factory=self._new_socket)
        self._sockets: WeakSet[socket.socket] = WeakSet()
        # The connections that have served a request, by their protocol objects.
        self._used: WeakSet[object] = WeakSet()
        # One line for each server, so that one which does not answer holds up no other.
        self._lines: defaultdict[object, _Line] = defaultdict(_Line)

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        line = self._lines[req.url.host, req.url.port]
        if not line.first_place.locked() and (connection := await self._try_to_connect(req, *args, **kwargs)):
            return connection
        line.stall_clocks.append(restart_mine := restart_stall_clock.get())
        try:
            async with line.first_place:
                while True:
                    connection = await self._try_to_connect(req, *args, **kwargs)
                    # Only here, so that a line behind a server that takes no connections still times out.
                    for restart in line.stall_clocks:
                        restart()
                    if connection:
                        return connection
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            line.stall_clocks.remove(restart_mine)

    async def _try_to_connect(self, *args: Any, **kwargs: Any) -> Connection | None:
        """None if there is no descriptor to spare until another request ends."""
        had_sockets = self._has_sockets()
        got_kept_connection.set(False)
        try:
            connection = await super().connect(*args, **kwargs)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
        else:
            got_kept_connection.set(connection.protocol in self._used)
            self._used.add(connection.protocol)
            return connection
        if had_sockets or self._has_sockets():
            return None
        message = "This process has run out of file descriptors. Close some files, or raise `ulimit -n`."
        raise ProviderError("network", message=message)

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        new = socket.socket(*address[:3])
        # With no other socket of ours to wait for, waiting might never end.
        if _is_among_the_last(new.fileno()) and self._has_sockets():
            new.close()
            raise OSError(errno.EMFILE, "The last descriptors are kept free")
        self._sockets.add(new)
        return new

    def _has_sockets(self) -> bool:
        return any(one.fileno() >= 0 for one in self._sockets)


def _is_among_the_last(descriptor: int) -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit != resource.RLIM_INFINITY and descriptor >= limit - min(limit // 4, _MOST_KEPT_FREE)
