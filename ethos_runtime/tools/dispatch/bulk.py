"""Walks bulky arguments off the event loop. For the usual ones, a thread would cost more than the walk."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from ...threads import in_thread

T = TypeVar("T")

_MANY_VALUES = 300
_MANY_CHARS = 100_000


async def off_the_loop(walk: Callable[[], T], one_at_a_time: asyncio.Lock) -> T:
    """Many busy threads would pass the interpreter lock among themselves, and leave the loop waiting for it."""
    async with one_at_a_time:
        return await in_thread(walk)


def is_bulky(args: object) -> bool:
    values = chars = 0
    pending = [args]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            # A check may read this one as JSON, and then has all of its values to walk.
            values += len(value) // 10 if value.startswith(("[", "{")) else 0
            chars += len(value)
        elif isinstance(value, dict | list | tuple):
            values += len(value)
            if values <= _MANY_VALUES:
                pending += [*value, *value.values()] if isinstance(value, dict) else value
        if values > _MANY_VALUES or chars > _MANY_CHARS:
            return True
    return False
