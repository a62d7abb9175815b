"""The few asyncio patterns that the runtime relies on to leave nothing running."""

import asyncio
import inspect
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


async def resolved(value: T | Awaitable[T]) -> T:
    """The result of a callback that may or may not be async."""
    return await value if inspect.isawaitable(value) else value


async def settle(futures: Iterable[asyncio.Future[Any]], timeout: float | None = None) -> None:
    """Wait for clean-up to end. A cancel that arrives meanwhile is raised afterwards, not instead."""
    futures = list(futures)
    loop = asyncio.get_running_loop()
    deadline = None if timeout is None else loop.time() + timeout
    interrupted = False
    while pending := [future for future in futures if not future.done()]:
        left = None if deadline is None else deadline - loop.time()
        if left is not None and left <= 0:
            break
        try:
            await asyncio.wait(pending, timeout=left)
        except asyncio.CancelledError:
            interrupted = True
    for future in futures:
        future.add_done_callback(_mark_retrieved)
    if interrupted:
        raise asyncio.CancelledError


async def stop(futures: Iterable[asyncio.Future[Any]], timeout: float | None = None) -> None:
    """Cancel, then wait for the end."""
    futures = list(futures)
    for future in futures:
        future.cancel()
    await settle(futures, timeout)


async def first_of(*work: Awaitable[Any]) -> None:
    """Wait for one to end or raise, and stop the others."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await stop(tasks)


def _mark_retrieved(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()
