"""The host's end of a sandbox's connection, against a peer that no honest supervisor would be."""

import asyncio
import socket
from functools import partial

import pytest

from ethos_runtime.sandbox import framing
from ethos_runtime.sandbox.stream import FrameStream


class Connection:
    """A FrameStream that takes its time over each frame of the kind REQUEST, and the socket at its other end."""

    async def open(self):
        self.loop = asyncio.get_running_loop()
        self.taken, self.ended = [], self.loop.create_future()
        self.stream = FrameStream(self.take, lambda fault: self.ended.done() or self.ended.set_result(fault))
        ours, self.peer = socket.socketpair()
        self.peer.setblocking(False)
        self.transport, _ = await self.loop.create_unix_connection(lambda: self.stream, sock=ours)

    def take(self, kind, number, payload):
        return partial(self.take_slowly, number) if kind == framing.REQUEST else self.taken.append(number)

    async def take_slowly(self, number):
        await asyncio.sleep(0.01)
        self.taken.append(number)


@pytest.fixture
async def connection():
    await (connection := Connection()).open()
    yield connection
    await connection.stream.aclose()
    connection.transport.abort()
    connection.peer.close()
    await asyncio.sleep(0)


@pytest.mark.parametrize("first", [framing.STDOUT, framing.REQUEST])
@pytest.mark.parametrize("garbage", [b"", b"\xff" * 9])
async def test_frames_are_taken_in_order_before_the_end_and_none_after_a_fault(connection, first, garbage):
    frames = [framing.encode(kind, number) for number, kind in enumerate([first, framing.STDOUT, first])]
    connection.peer.send(b"".join(frames) + garbage + framing.encode(framing.STDOUT, 3))
    connection.peer.close()
    fault = await connection.ended
    assert connection.taken == ([0, 1, 2] if garbage else [0, 1, 2, 3])
    assert isinstance(fault, framing.FrameError) if garbage else fault is None


async def test_a_file_waits_for_a_peer_that_does_not_read(connection):
    frame, sent = framing.encode(framing.DATA, 0, bytes(1 << 18)), 0

    async def send_file():
        nonlocal sent
        for _ in range(40):
            await connection.stream.send_paced(frame)
            sent += 1

    sending = asyncio.create_task(send_file())
    for _ in range(200):
        await asyncio.sleep(0)
    assert sent < 10
    unread = 40 * len(frame)
    while unread:
        unread -= len(await connection.loop.sock_recv(connection.peer, 1 << 20))
    await sending
