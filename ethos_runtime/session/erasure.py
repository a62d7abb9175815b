"""Erases through the store, and sees to the turns and the caches that it affects."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..concurrency import settle
from ..mistakes import check_name
from ..private_folders import remove_abandoned_folders
from ..store.saved_files import erase_files
from ..threads import in_thread
from .kept_changes import erasing_old_contents
from .pauses.records import forget_approver
from .queue import enclosing_turns
from .recovery import close_abandoned_turns
from .running import RunningTurn
from .services import Services

T = TypeVar("T")


async def delete_session(services: Services, session: str) -> bool:
    async def delete() -> bool:
        async with erasing_old_contents(services.store, session=session):
            return await services.store.delete_session(session)

    try:
        return await _erase(services, lambda turn: turn.binding.session == session, delete)
    finally:
        services.cache.take(session)  # what its watchers kept goes too
        # A store may raise once the content is erased, to say that a copy lingers.
        await asyncio.to_thread(erase_files, services.home, session)


async def forget_sender(services: Services, sender: str, tenant: str | None) -> list[str]:
    if not isinstance(sender, str):
        raise TypeError(f"A sender must be a string, not {type(sender).__name__}.")
    check_name("sender", sender)
    check_name("tenant", tenant)

    async def forget() -> list[str]:
        await forget_approver(services.store, sender, tenant)  # first, so that the store's scrub covers this too
        async with erasing_old_contents(services.store, tenant=tenant):
            return await services.store.forget_sender(sender, tenant=tenant)

    return await _erase(services, lambda turn: turn.context.sender == sender and turn.context.tenant == tenant, forget)


async def _erase(services: Services, concerns: Callable[[RunningTurn], bool], erasure: Callable[[], Awaitable[T]]) -> T:
    """Our own turns are stopped first, so that their tools leave nothing behind. Others lose their leases."""
    turns = [turn for turn in services.queue.all_turns() if concerns(turn) and turn.id not in enclosing_turns.get()]
    for turn in turns:
        turn.cancel("The turn was cancelled because its content is being erased.")
    await settle(turn.task for turn in turns)
    try:
        result = await erasure()
    finally:
        services.cache.drop_views()
        await services.policies.scripts.drop_namespaces()
        await in_thread(remove_abandoned_folders)
    await close_abandoned_turns(services.store)
    return result
