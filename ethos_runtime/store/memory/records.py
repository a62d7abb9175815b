"""The memory store's records."""

import heapq
import json
from collections.abc import Collection, Iterable
from copy import deepcopy
from datetime import UTC, datetime

from attrs import evolve

from ..contract import Batch
from ..records import REQUEST_KINDS, StoredRecord, new_version
from ..shared import in_utc, record_json


class RecordTable:
    """Records by kind, session and key. Whatever reaches a caller is a copy, as it would be from a database."""

    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, dict[str, StoredRecord]]] = {}

    def find(self, kind: str, *, session: str | None = None) -> list[StoredRecord]:
        sessions = self._kinds.get(kind, {})
        chosen = sessions.values() if session is None else [sessions.get(session, {})]
        return [record for by_key in chosen for record in by_key.values()]

    def of(self, session: str | None = None) -> list[StoredRecord]:
        """The session's records of every kind, or all that there are."""
        return [record for kind in self._kinds for record in self.find(kind, session=session)]

    def has(self, session: str, kind: str, key: str | None) -> bool:
        return key is not None and self._get(session, kind, key) is not None

    def read(self, session: str, kind: str, key: str) -> StoredRecord | None:
        return deepcopy(self._get(session, kind, key))

    def page(
        self, records: Iterable[StoredRecord], due_by: datetime | None, after: StoredRecord | None, limit: int
    ) -> list[StoredRecord]:
        def place(record: StoredRecord) -> tuple[object, ...]:
            return (record.due if due_by else None), record.session, record.key

        due = (record for record in records if due_by is None or (record.due and record.due <= due_by))
        later = (record for record in due if after is None or place(record) > place(after))
        return [_listed(record) for record in heapq.nsmallest(limit, later, key=place)]

    def is_current(self, record: StoredRecord) -> bool:
        stored = self._get(record.session, record.kind, record.key)
        return record.version == (stored.version if stored else 0)

    def put(self, record: StoredRecord) -> StoredRecord:
        return _listed(self._store(_written(record, record.session, record.tenant)))

    def apply(self, session: str, tenant: str | None, batch: Batch) -> None:
        records = [_written(record, session, tenant) for record in batch.records]
        self.remove(filter(None, (self._get(session, kind, key) for kind, key in batch.deleted_records)))
        for record in records:
            self._store(record)

    def restore(self, record: StoredRecord) -> None:
        self._store(record)

    def remove(self, records: Iterable[StoredRecord]) -> None:
        for record in list(records):
            sessions = self._kinds[record.kind]
            sessions.get(record.session, {}).pop(record.key, None)
            if not sessions.get(record.session):
                sessions.pop(record.session, None)

    def erase(self, session: str, turns: Collection[str] | None, sender: str | None) -> None:
        """What goes with those turns of the sender's, or with all turns. With no sender, everything goes."""

        def goes(record: StoredRecord) -> bool:
            if sender is None or record.quotes_others or record.kind in REQUEST_KINDS:
                return True
            return (record.sender is None or record.turn is not None) if turns is None else record.turn in turns

        self.remove(filter(goes, self.of(session)))

    def _get(self, session: str, kind: str, key: str) -> StoredRecord | None:
        return self._kinds.get(kind, {}).get(session, {}).get(key)

    def _store(self, record: StoredRecord) -> StoredRecord:
        by_key = self._kinds.setdefault(record.kind, {}).setdefault(record.session, {})
        blob = record.blob
        if blob is None:
            blob = (by_key[record.key].blob or b"") if record.key in by_key else b""
        by_key[record.key] = evolve(record, blob=bytes(blob), size=len(blob))
        return by_key[record.key]


def _written(record: StoredRecord, session: str, tenant: str | None) -> StoredRecord:
    data, now = json.loads(record_json(record, session)), datetime.now(UTC)
    return evolve(record, tenant=tenant, due=in_utc(record.due), data=data, written=now, version=new_version())


def _listed(record: StoredRecord) -> StoredRecord:
    return evolve(record, data=deepcopy(record.data), blob=None)
