"""A firing's claim, which keeps other workers from its job.

A claim only shares out the work. What keeps a due time from firing twice is the key of its turn, so a claim that runs
out while its worker lives costs nothing but a wait.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta

from attrs import evolve

from ...concurrency import stop
from ...store import Store, StoredRecord, StoreError
from .job import StoredJob
from .times import now


class Claim:
    """One worker's hold on one due job, from taking it until the job is given back."""

    def __init__(self, store: Store, record: StoredRecord, seconds: float) -> None:
        self._store, self._seconds = store, seconds
        self.record = record
        job = StoredJob.of(record)
        self.job = evolve(job, claim=secrets.token_hex(8), claimed=job.claimed or now())
        # Set once the job is found to be cancelled, replaced or erased.
        self.job_is_gone = False

    async def take(self) -> bool:
        """False if the record has changed since it was read."""
        return await self._put(self.job, self._expiry())

    @asynccontextmanager
    async def renewed(self) -> AsyncIterator[None]:
        async def renew() -> None:
            held = True
            while held:
                await asyncio.sleep(self._seconds / 3)
                with suppress(StoreError):  # the firing itself reports a store that is down
                    held = await self._change(self.job, self._expiry())

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            await stop([task])

    async def is_held(self) -> bool:
        """Asks the store."""
        record = await self._store.record(self.record.session, self.record.kind, self.record.key)
        self.job_is_gone = record is None or StoredJob.of(record).created != self.job.created
        if record is None or record.data["claim"] != self.job.claim:
            return False
        self.record = evolve(record, blob=None)
        return True

    async def give_back(self, job: StoredJob, *, look_again: datetime) -> bool:
        """Store the job as it now stands, with no claim. False if the claim was lost."""
        return await self._change(evolve(job, claim=None), look_again)

    async def delete_job(self) -> bool:
        """False if the claim was lost."""
        while not await self._store.delete_record(self.record):
            if not await self.is_held():
                return False
        return True

    async def _change(self, job: StoredJob, look_again: datetime) -> bool:
        # A renewal that was cancelled may have been stored all the same, under a version that we never saw.
        while not await self._put(job, look_again):
            if not await self.is_held():
                return False
        return True

    async def _put(self, job: StoredJob, look_again: datetime) -> bool:
        stored = await self._store.put_record(job.into(self.record, look_again=look_again))
        self.record = stored or self.record
        return stored is not None

    def _expiry(self) -> datetime:
        return now() + timedelta(seconds=self._seconds)
