"""The file's format, and how a file is opened and brought up to date."""

import atexit
import os
import sqlite3
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..contract import StoreError

BUSY_SECONDS = 30
_APPLICATION_ID = int.from_bytes(b"ETHS")
_creating = threading.Lock()

# A file's `user_version` is the number of these that it has had. Once released, one is never changed.
MIGRATIONS = [
    """
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY, tenant TEXT, parent TEXT, created TEXT, updated TEXT,
        token INTEGER NOT NULL DEFAULT 0, last_seq INTEGER NOT NULL DEFAULT 0,
        message_count INTEGER NOT NULL DEFAULT 0, mid_turn INTEGER NOT NULL DEFAULT 0,
        next_holder TEXT, next_until REAL, state TEXT NOT NULL DEFAULT '{}'
    );
    CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
    CREATE INDEX sessions_mid_turn ON sessions (id) WHERE mid_turn;
    CREATE TABLE leases (
        session TEXT PRIMARY KEY, token INTEGER NOT NULL,
        holder TEXT NOT NULL, machine TEXT NOT NULL, pid INTEGER NOT NULL, expires REAL NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE signals (
        id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, kind TEXT NOT NULL, payload TEXT NOT NULL
    );
    CREATE TABLE events (
        id INTEGER PRIMARY KEY, session TEXT NOT NULL, seq INTEGER NOT NULL, turn TEXT NOT NULL,
        type TEXT NOT NULL, audience TEXT NOT NULL, sender TEXT, body TEXT NOT NULL
    );
    CREATE UNIQUE INDEX events_by_session ON events (session, seq);
    CREATE INDEX events_by_sender ON events (sender) WHERE sender IS NOT NULL;
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY, session TEXT NOT NULL, position INTEGER NOT NULL, turn TEXT,
        role TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE INDEX messages_by_session ON messages (session, position);
    CREATE TABLE keys (session TEXT, key TEXT, turn TEXT NOT NULL, PRIMARY KEY (session, key)) WITHOUT ROWID;
    CREATE TABLE notes (
        id INTEGER PRIMARY KEY, personality TEXT NOT NULL, tenant TEXT, sender TEXT, session TEXT, text TEXT NOT NULL
    );
    CREATE INDEX notes_by_key ON notes (personality, tenant, sender);
    CREATE VIRTUAL TABLE search USING fts5 (words, tokenize = "ascii tokenchars '_'", detail = none);
    CREATE TABLE search_progress (message INTEGER NOT NULL);
    INSERT INTO search_progress VALUES (0)
    """,
    # The search index is kept tenant by tenant. It is made afresh from the messages, as searches need it.
    # A record's bytes come last, so that reading its other columns never walks through them.
    # No cursor up to `log_floor` is given out again, though the events that had them are pruned.
    """
    DROP TABLE search;
    DROP TABLE search_progress;
    CREATE VIRTUAL TABLE search_index USING fts5 (words, tokenize = "ascii tokenchars '_'", detail = none);
    ALTER TABLE sessions ADD COLUMN messages_indexed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX sessions_by_tenant ON sessions (tenant);
    CREATE TABLE records (
        session TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL, tenant TEXT, turn TEXT, sender TEXT,
        quotes_others INTEGER NOT NULL, due INTEGER, written INTEGER NOT NULL, version INTEGER NOT NULL,
        data TEXT NOT NULL, blob BLOB NOT NULL
    );
    CREATE UNIQUE INDEX records_by_key ON records (kind, session, key);
    CREATE INDEX records_by_session ON records (session);
    CREATE INDEX records_by_tenant ON records (tenant, kind, session, key) WHERE tenant IS NOT NULL;
    CREATE INDEX records_by_due ON records (kind, due, session, key) WHERE due IS NOT NULL;
    CREATE INDEX records_by_sender ON records (sender) WHERE sender IS NOT NULL;
    CREATE TABLE log_floor (position INTEGER NOT NULL);
    INSERT INTO log_floor VALUES (0);
    ALTER TABLE sessions ADD COLUMN noted INTEGER;
    UPDATE sessions SET noted = 1 WHERE id IN (SELECT session FROM notes WHERE sender IS NULL)
    """,
    # A turn's events follow its start without a break, so this finds them all, at the price of one entry for each turn.
    # `turns` has a row for each, under the position of its start, and `turn_metadata` one for each key that an event
    # has given it. Before this format a turn's end had no `cause`, and only the words of its reason said why.
    """
    CREATE INDEX events_by_turn ON events (turn) WHERE type = 'turn_start';
    ALTER TABLE notes ADD COLUMN place TEXT;
    ALTER TABLE notes ADD COLUMN turn TEXT;
    DROP INDEX notes_by_key;
    CREATE INDEX notes_by_key ON notes (personality, tenant, sender, place);
    CREATE INDEX notes_by_session ON notes (session);
    CREATE TABLE turns (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL, session TEXT NOT NULL, first_seq INTEGER NOT NULL,
        started TEXT NOT NULL, tenant TEXT, personality TEXT,
        end_position INTEGER, last_seq INTEGER, status TEXT, cause TEXT
    );
    INSERT INTO turns
    SELECT position, turn, session, first_seq, started, tenant, personality, end_position, last_seq, status, CASE
        WHEN status = 'completed' THEN NULL
        WHEN reason GLOB 'The turn was cut off*' THEN 'cut_off'
        WHEN reason GLOB 'The runtime was closed*' OR reason GLOB 'The scheduler was stopped*' THEN 'shutdown'
        WHEN reason GLOB 'Stopped: the model refused*' THEN 'refusal'
        WHEN reason GLOB 'Stopped: the model reached its output limit*' THEN 'output_limit'
        WHEN reason GLOB 'Stopped: the model gave a blank*' THEN 'no_answer'
        WHEN reason GLOB 'Stopped: the model wrote a tool call*' THEN 'no_answer'
        WHEN reason GLOB 'Stopped: hit [0-9]*-step*' THEN 'step_limit'
        WHEN reason GLOB 'Stopped: hit [0-9]*-tool-call*' THEN 'call_limit'
        WHEN reason GLOB 'Stopped: hit the * cost cap*' THEN 'cost_limit'
        WHEN status = 'paused' THEN 'held_calls'
        WHEN status = 'halted' THEN 'guard'
        WHEN status = 'cancelled' THEN 'cancelled'
        WHEN status = 'failed' THEN 'error'
    END FROM (
        SELECT start.id AS position, start.turn, start.session, start.seq AS first_seq,
            replace(json_extract(start.body, '$.time'), 'Z', '+00:00') AS started,
            (SELECT tenant FROM sessions WHERE id = start.session) AS tenant,
            json_extract(start.body, '$.personality') AS personality, ended.id AS end_position, ended.seq AS last_seq,
            json_extract(ended.body, '$.status') AS status, json_extract(ended.body, '$.reason') AS reason
        FROM events AS start LEFT JOIN events AS ended ON ended.turn = start.turn AND ended.id = (
            SELECT id FROM events WHERE session = start.session AND seq > start.seq AND type = 'turn_end'
            ORDER BY seq LIMIT 1
        ) WHERE start.type = 'turn_start'
    );
    CREATE INDEX turns_by_session ON turns (session);
    CREATE INDEX turns_by_time ON turns (started);
    CREATE INDEX turns_by_tenant ON turns (tenant) WHERE tenant IS NOT NULL;
    CREATE INDEX turns_by_personality ON turns (personality);
    CREATE INDEX turns_by_status ON turns (status) WHERE status != 'completed';
    CREATE INDEX turns_by_cause ON turns (cause) WHERE cause IS NOT NULL;
    CREATE TABLE turn_metadata (
        turn INTEGER, name TEXT, event INTEGER, json TEXT NOT NULL, tag TEXT NOT NULL, PRIMARY KEY (turn, name, event)
    ) WITHOUT ROWID;
    CREATE INDEX turn_metadata_by_tag ON turn_metadata (tag, turn);
    CREATE INDEX turn_metadata_by_event ON turn_metadata (event)
    """,
]


def connect(path: Path) -> sqlite3.Connection:
    # Closing any descriptor of the file drops all of this process's locks on it, so nobody may connect meanwhile.
    with _creating, suppress(FileExistsError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
    try:
        version = _version(db, path)
        _use_wal(db)
        for setting in ("synchronous = NORMAL", "secure_delete = ON", "journal_size_limit = 8388608"):
            db.execute(f"PRAGMA {setting}")
        if version < len(MIGRATIONS):
            _migrate(db, path)
    except BaseException:
        db.close()
        raise
    return db


def connect_in_memory() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    with _creating:
        _empty_store().backup(db)  # a replay makes one for each turn, and this is many times as quick as migrating
    return db


@cache
def _empty_store() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _migrate(db, Path(":memory:"))
    atexit.register(db.close)
    return db


def _version(db: sqlite3.Connection, path: Path) -> int:
    version, application, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if application != _APPLICATION_ID and (tables or version):
        raise StoreError(f"{path} is another program's database. Name a different file with the `store` setting.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} has format {version}, and this version reads up to {len(MIGRATIONS)}. "
            "It was left as it is. Upgrade ethos-runtime."
        )
    return int(version)


def _use_wal(db: sqlite3.Connection) -> None:
    """Unlike other statements, this one fails at once when another process is making the same change."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchone()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    db.execute("BEGIN IMMEDIATE")
    for migration in MIGRATIONS[_version(db, path) :]:  # another process may have been first
        for statement in migration.split(";"):
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    db.execute("COMMIT")
