"""Shares a scheduler's room among tenants and people, so that one with many jobs does not make the others' late."""

import asyncio
from collections import Counter, deque

_PATIENCE_SECONDS = 1
_SLOTS_PER_SPARE = 8


class Slots:
    """A free slot goes to the tenant and then the sender that holds the fewest, and among equals to each in turn.

    The last few are kept for tenants that hold none, since another's jobs may run for a long time.
    """

    def __init__(self, count: int) -> None:
        self._free = count
        self._spare = min(count - 1, max(1, count // _SLOTS_PER_SPARE))
        self._of_tenant: Counter[str | None] = Counter()
        self._of_sender: Counter[tuple[str | None, str | None]] = Counter()
        self._waiting: dict[str | None, dict[str | None, deque[asyncio.Future[None]]]] = {}

    async def take(self, tenant: str | None, sender: str | None) -> None:
        grant = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, {}).setdefault(sender, deque()).append(grant)
        self._grant()
        try:
            await grant
        except asyncio.CancelledError:
            if not grant.cancelled():
                self.give_back(tenant, sender)
            raise

    def give_back(self, tenant: str | None, sender: str | None) -> None:
        self._free += 1
        self._of_tenant -= Counter([tenant])
        self._of_sender -= Counter([(tenant, sender)])
        self._grant()

    def _grant(self) -> None:
        while self._free and (tenants := [tenant for tenant in self._waiting if self._may_have_one(tenant)]):
            tenant = min(tenants, key=self._of_tenant.__getitem__)
            sender, grant = self._next_of(tenant)
            if not grant.cancelled():
                self._free -= 1
                self._of_tenant[tenant] += 1
                self._of_sender[tenant, sender] += 1
                grant.set_result(None)

    def _may_have_one(self, tenant: str | None) -> bool:
        return self._free > self._spare or tenant is None or not self._of_tenant[tenant]

    def _next_of(self, tenant: str | None) -> tuple[str | None, asyncio.Future[None]]:
        """The tenant and the sender go to the back of their lines."""
        senders = self._waiting.pop(tenant)
        sender = min(senders, key=lambda sender: self._of_sender[tenant, sender])
        line = senders.pop(sender)
        grant = line.popleft()
        if line:
            senders[sender] = line
        if senders:
            self._waiting[tenant] = senders
        return sender, grant


class Slot:
    """One firing's share of the scheduler. One that only waits for a busy session gives it back meanwhile."""

    def __init__(self, slots: Slots, tenant: str | None, sender: str | None) -> None:
        self._slots, self._whose = slots, (tenant, sender)
        self._held = False
        self._timer: asyncio.TimerHandle | None = None

    async def take(self) -> None:
        self._stop_timer()
        if not self._held:
            await self._slots.take(*self._whose)
            self._held = True

    def lend_if_kept_waiting(self) -> None:
        """Give the slot back in a moment, unless `take` is called before then."""
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self.give_back)

    def give_back(self) -> None:
        self._stop_timer()
        if self._held:
            self._held = False
            self._slots.give_back(*self._whose)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
