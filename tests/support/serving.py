"""A client for `ethos serve`, and the command itself on loopback."""

import asyncio
import io
import json
import os
import socket
import sys
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import quote, urlsplit

import aiohttp

TOKEN = "full-token-0123456789"
USER_TOKEN = "user-token-0123456789"
TOKENS = {"ETHOS_SERVER_TOKEN": TOKEN, "ETHOS_SERVER_USER_TOKEN": USER_TOKEN}


async def frames(response):
    """Each event of an SSE response as a dict, after checking its `id` and `event` lines against it."""
    assert response.status == 200, await response.text()
    assert response.content_type == "text/event-stream"
    pending = b""
    async for piece in response.content.iter_any():
        *blocks, pending = (pending + piece).split(b"\n\n")
        for block in blocks:
            if not block.startswith(b":"):
                fields = dict(line.split(": ", 1) for line in block.decode().splitlines())
                event = json.loads(fields["data"])
                assert fields["event"] == event["type"]
                assert fields.get("id") == event.get("cursor")
                yield event


async def until(events, kind):
    """The events up to and including the first of this type."""
    seen = []
    async for event in events:
        seen.append(event)
        if event["type"] == kind:
            return seen
    raise AssertionError(f"the stream ended with no {kind}: {seen}")


def stored(events):
    return [event for event in events if "seq" in event]


class Client:
    """Use it with `async with`. `key=` and `last=` are the Idempotency-Key and Last-Event-ID headers."""

    def __init__(self, url, token=TOKEN):
        self.url, self.token = url, token

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        return self

    async def __aexit__(self, *_):
        await self.http.close()

    def request(self, method, path, *, key=None, last=None, token=..., headers=None, **arguments):
        token = self.token if token is ... else token
        usual = {"Authorization": token and f"Bearer {token}", "Idempotency-Key": key, "Last-Event-ID": last}
        headers = {name: value for name, value in (usual | (headers or {})).items() if value is not None}
        if arguments.get("json") is not None:  # aiohttp warns of a large body unless it comes from a file
            arguments["data"] = io.BytesIO(json.dumps(arguments.pop("json")).encode())
            headers.setdefault("Content-Type", "application/json")
        return self.http.request(method, f"{self.url}{path}", headers=headers, **arguments)

    async def json(self, method, path, **arguments):
        """The status and the body."""
        async with self.request(method, path, **arguments) as response:
            return response.status, await response.json()

    @asynccontextmanager
    async def stream(self, method, path, **arguments):
        """The events as they come. Leaving early drops the connection."""
        async with self.request(method, path, **arguments) as response:
            events = frames(response)
            try:
                yield events
            finally:
                await events.aclose()
                response.close()

    def message(self, session, text, *, body=None, **arguments):
        return self.stream("POST", path_of(session, "messages"), json={"text": text, **(body or {})}, **arguments)

    async def turn(self, session, text, **arguments):
        async with self.message(session, text, **arguments) as events:
            return [event async for event in events]

    async def log(self, session=None, **arguments):
        async with self.stream("GET", path_of(session, "events") if session else "/v1/events", **arguments) as events:
            return [event async for event in events]

    async def post(self, session, route, /, **body):
        return await self.json("POST", path_of(session, route), json=body)


def path_of(session, route):
    return f"/v1/sessions/{quote(session, safe='')}/{route}"


@contextmanager
def never_reading(client, request_line, body=""):
    """Send a request, and hold the connection open without reading from it."""
    address = urlsplit(client.url)
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((address.hostname, address.port))
        headers = f"Host: test\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
        connection.sendall(f"{request_line} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        yield


@asynccontextmanager
async def serve_process(workspace, *arguments, env, command=("serve",)):
    """The real command on a free port. The process has its address in `url`, and what it said first in `greeting`."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ethos_runtime", *command, "--port", "0", *map(str, arguments)),
        cwd=workspace,
        env=os.environ | env,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        process.greeting = ""
        while "listening on" not in process.greeting:
            line = await process.stderr.readline()
            assert line, process.greeting
            process.greeting += line.decode()
        process.url = process.greeting.split()[-1]
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        _, said = await process.communicate()
    assert b"Traceback" not in said, said.decode()
