"""This process's holds on sessions.

A lease lasts `lease_s` by the database's clock, and is renewed only while it is in this table, so one that is
forgotten for any reason runs out. Each attempt to hold a session has a random claim, which makes it safe to repeat.
"""

import asyncio
import json
import uuid
from collections import defaultdict
from contextlib import suppress
from functools import partial

from attrs import define, field

from ethos_runtime.store import Lease, LeaseLost, Signal, StoreError, wrong_tenant

from .database import Connection, Database, to_json

# A release is announced, but nothing announces that a holder has died.
_POLL_SECONDS = 0.5

# It waits for no lock, so one session cannot cost the others their leases. An append, which locks its row, renews too.
_RENEW = """
    WITH held AS (
        SELECT number, claim, mine.seen
        FROM unnest($1::bigint[], $2::uuid[], $3::bigint[]) AS mine (number, claim, seen)
        JOIN ethos.sessions USING (number, claim)
    ), renewed AS (
        UPDATE ethos.sessions SET expires = now() + make_interval(secs => $4) WHERE number IN (
            SELECT number FROM ethos.sessions JOIN held USING (number, claim) FOR UPDATE OF sessions SKIP LOCKED
        )
    )
    SELECT held.claim, signals.id, signals.body FROM held
    LEFT JOIN ethos.signals ON signals.session = held.number AND signals.claim = held.claim AND signals.id > held.seen
    ORDER BY signals.id
"""


@define
class Hold:
    tenant: str | None
    claim: uuid.UUID = field(factory=uuid.uuid4)
    # The session's row, once it is held.
    number: int = 0
    writes: int = 0
    last_signal: int = 0
    # None says that the lease is gone.
    inbox: asyncio.Queue[Signal | None] = field(factory=asyncio.Queue)


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self.has_news = asyncio.Event()
        self._database, self._seconds = database, seconds
        self._holds: dict[tuple[str, int], Hold] = {}
        self._claims: dict[str, Hold] = {}
        self._named: set[str] = set()
        self._waiters: defaultdict[int, list[asyncio.Event]] = defaultdict(list)

    async def acquire(self, session: str, tenant: str | None, parent: str | None) -> Lease:
        hold = Hold(tenant)
        self._claims[str(hold.claim)] = hold
        statement = "SELECT * FROM ethos.acquire($1, $2, $3, $4, $5)"
        ask = partial(self._database.fetch, statement, session, tenant, parent, hold.claim, self._seconds)
        attempt = asyncio.create_task(ask())
        try:
            while (row := (await asyncio.shield(attempt))[0])["claim"] != hold.claim:
                if row["tenant"] != tenant:
                    raise wrong_tenant(session)
                await self._until_released(row["number"])
                attempt = asyncio.create_task(ask())
        except BaseException:
            self._end(hold)
            # A cancelled attempt may commit all the same. Where this fails too, the lease runs out by itself.
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(2):
                    await attempt
                    await self._give_back(session, hold, patience=0)
            raise
        hold.number, self._holds[session, row["token"]] = row["number"], hold
        if self._named:
            self.has_news.set()
        counts = {name: row[name] for name in ("token", "last_seq", "message_count")}
        return Lease(session=session, state=json.loads(row["state"]), **counts)

    async def release(self, lease: Lease) -> None:
        if hold := self._holds.pop((lease.session, lease.token), None):
            self._end(hold)
            await self._give_back(lease.session, hold)

    async def release_all(self) -> None:
        holds, self._holds = self._holds, {}
        with suppress(StoreError):  # they then run out by themselves
            for (session, _), hold in holds.items():
                self._end(hold)
                await self._give_back(session, hold, patience=0)

    def held(self, lease: Lease) -> Hold:
        hold = self._holds.get((lease.session, lease.token))
        if hold is None or str(hold.claim) not in self._claims:
            raise lost(lease)
        return hold

    async def post(self, session: str, signal: Signal) -> bool:
        body = to_json({"kind": signal.kind, "payload": dict(signal.payload)})
        statement = "SELECT ethos.post($1, $2, $3, $4) AS taken"
        (row,) = await self._database.fetch(statement, session, uuid.uuid4(), body, self._seconds)
        return bool(row["taken"])

    async def receive(self, lease: Lease) -> Signal:
        if signal := await self.held(lease).inbox.get():
            return signal
        raise lost(lease)

    def on_claim(self, claim: str) -> None:
        """The database says that this claim has a signal, or has lost its session."""
        if claim in self._claims:
            self._named.add(claim)
            self.has_news.set()

    def on_release(self, number: str) -> None:
        for waiter in self._waiters.get(int(number), ()):
            waiter.set()

    async def renew(self, connection: Connection, *, everything: bool) -> None:
        """Renew the leases with news, or all of them. This also brings their signals, and finds those that are gone."""
        self.has_news.clear()
        self._named = {claim for claim in self._named if claim in self._claims}
        chosen = (self._claims[claim] for claim in (self._claims if everything else self._named))
        if not (holds := {hold.claim: hold for hold in chosen if hold.number}):
            return
        self._named -= set(map(str, holds))
        numbers, seen = [hold.number for hold in holds.values()], [hold.last_signal for hold in holds.values()]
        rows = await self._database.fetch_on(
            connection, _RENEW, numbers, list(holds), seen, self._seconds, timeout=self._seconds
        )
        for row in rows:
            if row["id"] is not None:
                holds[row["claim"]].last_signal = row["id"]
                holds[row["claim"]].inbox.put_nowait(Signal(**json.loads(row["body"])))
        for claim in holds.keys() - {row["claim"] for row in rows}:
            self._end(holds[claim])

    async def _give_back(self, session: str, hold: Hold, patience: float | None = None) -> None:
        patience = self._seconds if patience is None else patience
        await self._database.fetch("SELECT ethos.release($1, $2)", session, hold.claim, patience=patience)

    async def _until_released(self, number: int) -> None:
        self._waiters[number].append(waiter := asyncio.Event())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await waiter.wait()
        finally:
            self._waiters[number].remove(waiter)
            if not self._waiters[number]:
                del self._waiters[number]

    def _end(self, hold: Hold) -> None:
        self._claims.pop(str(hold.claim), None)
        hold.inbox.put_nowait(None)


def lost(lease: Lease) -> LeaseLost:
    return LeaseLost(f"This process no longer holds the session {lease.session!r}.")
