"""Keeps this store's leases alive, and learns what other processes have done.

It works in the writer's thread, so a tool that blocks the event loop does not cost a turn its session.
"""

import asyncio
import time
from contextlib import suppress
from sqlite3 import Connection

from ..contract import Lease, Signal
from . import leases, rows

# SQLite cannot tell one process of another's commit, so while it matters we ask this often.
POLL_SECONDS = 0.05
_RENEW_SECONDS = 1.0


class Watch:
    def __init__(self, lease_seconds: float) -> None:
        self.holder = leases.Holder(lease_seconds)
        # By session and token. None in an inbox means that the lease is gone.
        self.inboxes: dict[tuple[str, int], asyncio.Queue[Signal | None]] = {}
        # The leases that went with their last batch, until their holders come to release them.
        self.given_up: set[tuple[str, int]] = set()
        self.head = self.followers = 0
        self.grew = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._data_version = self._last_signal = 0
        self._polled = self._renewed = 0.0

    # In the event loop.

    def note_head(self, head: int) -> None:
        if head > self.head:
            self.head = head
            self.grew.set()

    def drop(self, held: tuple[str, int]) -> None:
        if inbox := self.inboxes.pop(held, None):
            inbox.put_nowait(None)

    def _report(self, head: int, signals: list[tuple[tuple[str, int], Signal]], lost: set[tuple[str, int]]) -> None:
        self.note_head(head)
        for held, signal in signals:
            if inbox := self.inboxes.get(held):
                inbox.put_nowait(signal)
        for held in lost:
            self.drop(held)

    # In the writer's thread.

    def take(self, db: Connection, session: str, tenant: str | None, parent: str | None) -> Lease | None:
        if lease := leases.take(db, self.holder, session, tenant, parent):
            self.inboxes[session, lease.token] = asyncio.Queue()
        return lease

    def keep(self, db: Connection) -> float | None:
        """Do what is due, and say how soon to call again."""
        now = time.time()  # leases run out by this clock, which jumps when the machine wakes or its time is set
        if not self.inboxes:
            self._renewed = now
            if not self.followers:
                return None
        if abs(now - self._polled) >= POLL_SECONDS:
            self._polled = now
            if (version := db.execute("PRAGMA data_version").fetchone()[0]) != self._data_version:
                self.look(db)
                self._data_version = version
        if abs(now - self._renewed) >= _RENEW_SECONDS:
            leases.renew(db, self.inboxes.copy())
            self._renewed = now
            self.look(db)  # a lease whose commit failed is dropped here
        return POLL_SECONDS

    def look(self, db: Connection) -> None:
        lost = self.inboxes.copy().keys() - leases.held_by(db, self.holder)
        head, signals = rows.head(db), leases.signals_for(db, self.holder, self._last_signal)
        if signals:
            self._last_signal = signals[-1][0]
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._report, head, [signal[1:] for signal in signals], lost)
