"""A durable consumer: copies every event from JetStream into a SQLite table, once, and in order within a session.

    python nats_consumer.py nats://localhost:4222 archive.db

Stop it at any moment. The server remembers what it has acknowledged, and sends the rest when it is back.
"""

import asyncio
import json
import sqlite3
import sys

import nats
from nats.js.api import ConsumerConfig

BATCH = 200


async def consume(url, archive):
    async with await nats.connect(url, error_cb=report, max_reconnect_attempts=-1, reconnect_time_wait=0.5) as client:
        # What is not acknowledged within five seconds is sent again.
        config = ConsumerConfig(ack_wait=5)
        events = await client.jetstream().pull_subscribe("ethos.*.*", "archive", stream="ETHOS", config=config)
        while True:
            for message in await fetch(events):
                if keep(archive, json.loads(message.data)):
                    await message.ack()


async def fetch(events):
    try:
        return await events.fetch(BATCH, timeout=1)
    except TimeoutError:
        return []


def keep(archive, event):
    """`seq` is gapless, so it tells a repeat (dropped) from an event that came early (left to come again)."""
    session, seq = event["session"], event["seq"]
    (latest,) = archive.execute("SELECT coalesce(max(seq), 0) FROM events WHERE session = ?", [session]).fetchone()
    if seq == latest + 1:
        with archive:
            archive.execute("INSERT INTO events VALUES (?, ?, ?)", [session, seq, json.dumps(event)])
    return seq <= latest + 1


async def report(error):
    print(f"consumer: {error}", file=sys.stderr)


async def main(url, path):
    archive = sqlite3.connect(path)
    archive.executescript("""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS events (session, seq, event, UNIQUE (session, seq));
    """)
    while True:
        try:
            await consume(url, archive)
        except nats.errors.Error as error:  # the stream is not there yet, or the server is restarting
            await report(error)
            await asyncio.sleep(0.5)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
