"""Who may write a session, and the signals for them. A lease ends with its process, or when it is not renewed."""

import json
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from sqlite3 import Connection

from ..contract import Batch, Lease, Signal
from ..rules import wrong_tenant
from . import rows

LEASE_SECONDS = 6.0
# For how long a waiter stays first in line without asking again.
_CLAIM_SECONDS = 1.0


class Holder:
    """One open store. `machine` names the set of processes whose ids mean the same as ours."""

    def __init__(self, lease_seconds: float) -> None:
        self.lease_seconds = lease_seconds
        self.id, self.pid, self.machine = secrets.token_hex(8), os.getpid(), os.uname().nodename
        with suppress(OSError):
            self.machine += os.readlink("/proc/self/ns/pid")


def is_held(db: Connection, me: Holder, session: str) -> bool:
    row = db.execute("SELECT machine, pid, expires FROM leases WHERE session = ?", [session]).fetchone()
    if row is None or row[2] < time.time():
        return False
    try:
        if row[0] == me.machine:
            os.kill(row[1], 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def take(db: Connection, me: Holder, session: str, tenant: str | None, parent: str | None) -> Lease | None:
    """The lease, or None if it is not our turn. A waiter claims the next turn, so a busy holder cannot starve it."""
    now = time.time()
    row = db.execute(
        "SELECT tenant, token, last_seq, message_count, state, next_holder, next_until FROM sessions WHERE id = ?",
        [session],
    ).fetchone()
    if row is None:
        db.execute("INSERT INTO sessions (id, tenant, parent) VALUES (?, ?, ?)", [session, tenant, parent])
    owner, token, last_seq, message_count, state, next_holder, next_until = row or (tenant, 0, 0, 0, "{}", None, 0)
    if owner != tenant:
        raise wrong_tenant(session)
    claim_left = next_until - now if next_holder else 0
    if 0 < claim_left <= _CLAIM_SECONDS and next_holder != me.id:
        return None
    if is_held(db, me, session):
        if claim_left < _CLAIM_SECONDS / 2:
            claim = [me.id, now + _CLAIM_SECONDS, session]
            db.execute("UPDATE sessions SET next_holder = ?, next_until = ? WHERE id = ?", claim)
        return None
    token += 1
    db.execute("UPDATE sessions SET token = ?, next_holder = NULL WHERE id = ?", [token, session])
    db.execute("DELETE FROM signals WHERE session = ?", [session])
    db.execute(
        "REPLACE INTO leases VALUES (?, ?, ?, ?, ?, ?)",
        [session, token, me.id, me.machine, me.pid, now + me.lease_seconds],
    )
    return Lease(session=session, token=token, last_seq=last_seq, message_count=message_count, state=json.loads(state))


def append(db: Connection, lease: Lease, batch: Batch) -> int:
    """Gives the head of the log."""
    head = rows.append(db, lease.session, batch, lease.token)
    if batch.is_last:
        release(db, lease)
    return head


def release(db: Connection, lease: Lease) -> None:
    if db.execute("DELETE FROM leases WHERE session = ? AND token = ?", [lease.session, lease.token]).rowcount:
        db.execute("DELETE FROM signals WHERE session = ?", [lease.session])


def revoke(db: Connection, session: str) -> None:
    db.execute("UPDATE sessions SET token = token + 1 WHERE id = ?", [session])
    db.execute("DELETE FROM leases WHERE session = ?", [session])
    db.execute("DELETE FROM signals WHERE session = ?", [session])


def renew(db: Connection, held: Iterable[tuple[str, int]]) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        expires = time.time() + LEASE_SECONDS
        db.executemany("UPDATE leases SET expires = ? WHERE session = ? AND token = ?", [(expires, *h) for h in held])


def held_by(db: Connection, me: Holder) -> set[tuple[str, int]]:
    return set(db.execute("SELECT session, token FROM leases WHERE holder = ?", [me.id]))


def post(db: Connection, me: Holder, session: str, signal: Signal) -> bool:
    if held := is_held(db, me, session):
        row = [session, signal.kind, rows.encode(dict(signal.payload))]
        db.execute("INSERT INTO signals (session, kind, payload) VALUES (?, ?, ?)", row)
    return held


def signals_for(db: Connection, me: Holder, after: int) -> list[tuple[int, tuple[str, int], Signal]]:
    found = db.execute(
        "SELECT id, session, token, kind, payload FROM signals JOIN leases USING (session) "
        "WHERE holder = ? AND id > ? ORDER BY id",
        [me.id, after],
    )
    return [(id, (name, token), Signal(kind=kind, payload=json.loads(body))) for id, name, token, kind, body in found]


def abandoned(db: Connection, me: Holder) -> dict[str, str | None]:
    found = db.execute("SELECT id, tenant FROM sessions WHERE mid_turn").fetchall()
    return {session: tenant for session, tenant in found if not is_held(db, me, session)}
