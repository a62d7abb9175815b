"""Kept connections, TLS and proxies."""

import asyncio
import base64
import socket
import sys

from tests.support.machine import require
from tests.support.turns import events_of, of_type


class Tunnel:
    """A proxy that wants a password, and leads to one server."""

    def __init__(self, server):
        self._port, self.seen = int(server.origin.rpartition(":")[2]), b""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _handle(self, reader, writer):
        self.seen += (head := await reader.readuntil(b"\r\n\r\n"))
        if base64.b64encode(b"me:p@ss") not in head:
            writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer), return_exceptions=True)

    async def _pass(self, reader, writer):
        try:
            while data := await reader.read(65536):
                self.seen += data
                writer.write(data)
        finally:
            writer.close()


async def test_https_goes_through_a_proxy_that_never_sees_the_key(serve, certificate, ethos):
    path, tls = certificate
    server = await serve("anthropic", "by tunnel", tls=tls)
    env = {"ANTHROPIC_BASE_URL": server.origin, "ANTHROPIC_API_KEY": "a-key-for-tests", "SSL_CERT_FILE": str(path)}
    async with Tunnel(server) as proxy:
        env["HTTPS_PROXY"] = f"http://me:p%40ss@{proxy.address}"
        done = await asyncio.to_thread(ethos, "run", "--sandbox", "embedded", "go", env=env)
    assert done.stdout.strip() == "by tunnel"
    assert server.headers[0]["x-api-key"] == "a-key-for-tests"
    assert proxy.seen.startswith(b"CONNECT 127.0.0.1:")
    assert b"a-key-for-tests" not in proxy.seen
    assert "Proxy-Authorization" not in server.headers[0]


async def test_a_bad_certificate_or_proxy_is_named_as_the_cause(serve, connect, certificate, monkeypatch):
    server = await serve("anthropic", tls=certificate[1])

    async def reason():
        return (await (await connect(server)).ask("go")).detail

    assert "set SSL_CERT_FILE" in await reason()
    async with Tunnel(server) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:wrong@{proxy.address}")
        assert (await reason()).startswith("The proxy answered 407")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", address := f"127.0.0.1:{deaf.getsockname()[1]}")
        assert (await reason()).startswith(f"The proxy at {address} cannot be reached")


async def test_a_kept_connection_that_the_server_closes_is_no_failure_but_a_new_one_is(serve, connect):
    session = await connect(await serve("openai-chat", "first", None, "quietly", None, None, "after a retry"))
    await session.ask("go")
    for text, kinds in (("quietly", []), ("after a retry", ["retry"])):
        events, result = await events_of(session.turn("on"))
        assert result.text == text
        assert [notice.kind for notice in of_type(events, "notice")] == kinds


async def test_a_python_with_no_authorities_uses_the_systems(serve, connect, certificate, monkeypatch, tmp_path):
    path, tls = certificate
    server = await serve("anthropic", "trusted", tls=tls)
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "missing"))
    assert "is not trusted" in (await (await connect(server)).ask("go")).detail
    require(None if sys.platform == "linux" else "only on Linux can a test stand in for the system's authorities")
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [str(path)])
    assert (await (await connect(server)).ask("go")).text == "trusted"
