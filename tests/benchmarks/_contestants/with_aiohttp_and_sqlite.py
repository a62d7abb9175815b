"""The floor, with the least that keeps ethos's promise: a call runs only once its start is committed, off the loop."""

import asyncio
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import wraps

import with_aiohttp


@asynccontextmanager
async def agent(url, tools):
    def logged(function):
        @wraps(function)
        async def run(**arguments):
            row = [function.__name__, str(arguments)]
            await asyncio.get_running_loop().run_in_executor(thread, db.execute, "INSERT INTO calls VALUES (?, ?)", row)
            return await function(**arguments)

        return run

    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/calls.db", isolation_level=None, check_same_thread=False)) as db,
        ThreadPoolExecutor(1) as thread,
    ):
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE calls (tool, arguments)")
        async with with_aiohttp.agent(url, list(map(logged, tools))) as prepare:
            yield prepare
