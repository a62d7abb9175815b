"""The order in which the calls of one reply act.

Calls that touch the workspace form one line. Reads in it overlap, and a change waits for everything before it and
holds up everything after it. Other calls start at once.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .definition import Tool

Earlier = Collection[asyncio.Task[None]]


def start_in_order(
    calls: Iterable[tuple[Tool | None, Callable[[Earlier], Coroutine[Any, Any, None]]]],
) -> list[asyncio.Task[None]]:
    """Start a task for each call, and give it the earlier tasks that it must wait for before it acts."""
    tasks = []
    last_change: list[asyncio.Task[None]] = []
    reads_since: list[asyncio.Task[None]] = []
    for tool, run in calls:
        if tool and is_change(tool):
            task = asyncio.create_task(run([*last_change, *reads_since]))
            last_change, reads_since = [task], []
        elif tool and tool.effect.on != "nothing_of_ours":
            task = asyncio.create_task(run(last_change))
            reads_since.append(task)
        else:
            task = asyncio.create_task(run(()))
        tasks.append(task)
    return tasks


def is_change(tool: Tool) -> bool:
    return tool.sequential or (tool.effect.on in ("files", "workspace") and tool.can_change)
