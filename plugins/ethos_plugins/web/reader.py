"""Reads HTML in a worker process. A page can keep a parser busy for minutes, and no thread can be stopped."""

import asyncio
import json
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ethos_runtime import ToolError

_WORKER = Path(__file__).with_name("worker.py")


class PageReader:
    """The worker starts at the first page and stays for the next. A cancel or a deadline kills it."""

    def __init__(self) -> None:
        self._worker: asyncio.subprocess.Process | None = None
        self._one_at_a_time = asyncio.Lock()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        await self._stop()

    async def read(self, html: bytes, url: str, environment: dict[str, str]) -> tuple[str | None, str]:
        """The page's title and text."""
        async with self._one_at_a_time:
            if self._worker is None or self._worker.returncode is not None:
                self._worker = await _start(environment)
            requests, replies = self._worker.stdin, self._worker.stdout
            assert requests and replies
            try:
                requests.write(json.dumps([url, len(html)]).encode() + b"\n" + html)
                await requests.drain()
                title, text = json.loads(await replies.readexactly(int(await replies.readline())))
            except BaseException as error:
                await self._stop()
                if isinstance(error, OSError | ValueError | EOFError):
                    raise ToolError("unreadable", "The text extractor failed on this page.") from None
                raise
        return title, text

    async def _stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.communicate()


async def _start(environment: dict[str, str]) -> asyncio.subprocess.Process:
    if find_spec("trafilatura") is None:
        raise ToolError("not_configured", "Reading HTML needs the web extra. Run: pip install 'ethos-runtime[web]'")
    return await asyncio.create_subprocess_exec(
        # -P keeps the worker's own folder, which has an http.py, off the import path.
        *(sys.executable, "-P", _WORKER),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=environment,
        start_new_session=True,  # so that Ctrl-C in a chat does not reach it
    )
