"""Workers on PostgreSQL and NATS: the failure trial, 500 sessions at once, and what one turn costs each part.

Costs are in CPU time and bytes, which other work on the machine changes little.
"""

import asyncio
import os
import tempfile
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import nats

from tests.support.cluster import Chaos, crowd, open_cluster
from tests.support.machine import eventually
from tests.support.servers import Nats, Postgres, sql

from ._measure import show

SESSIONS, TURNS_EACH, AT_ONCE = 200, 10, 20


@asynccontextmanager
async def new_cluster(workers):
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync=True) as postgres, Nats() as server:
        async with open_cluster(Path(folder), postgres, server, workers=workers) as cluster:
            yield cluster


async def failures():
    async with new_cluster(workers=3) as cluster:
        chaos = Chaos(cluster, messages=1000, sessions=100, senders=30, seed=int(os.environ.get("SEED", 1)))
        order = ", ".join(fault.__name__.replace("_", " ") for _, fault in chaos.planned)
        events = await chaos.run()
    ends = Counter(event["status"] for event in events if event["type"] == "turn_end")
    print(f"1,000 messages over 100 sessions on 3 workers, and one that takes a frozen session over ({order}):")
    print(f"  turns: {dict(ends)}; messages sent again: {dict(chaos.retries)}")
    print(f"  no overlap, no finished turn lost, all {len(events):,} events consumed once and in order", flush=True)


async def many_sessions(count=500):
    async with new_cluster(workers=1) as cluster:
        await crowd(cluster, 1, prefix="warm")
        sizes = [resident_kb(pid := cluster.workers[0].pid)]
        peak = await crowd(cluster, count, at_peak=lambda: sizes.append(resident_kb(pid)))
    show(f"most connections with {count} turns at once on one worker", peak, unit="")
    show("memory of an idle worker", sizes[0] / 1024, unit="MiB")
    show("memory for each turn that waits on the model", (sizes[1] - sizes[0]) / count, unit="KiB")
    assert peak <= 20


async def costs():
    async with new_cluster(workers=1) as cluster:

        async def converse(sessions):
            while sessions:
                session = sessions.pop()
                for turn in range(TURNS_EACH):
                    name = f"#{session}/{turn}"
                    assert (await cluster.send(0, f"user:{session}", name, name))["status"] == "completed"

        await converse([SESSIONS])
        before = await readings(cluster)
        waiting = list(range(SESSIONS))
        await asyncio.gather(*(converse(waiting) for _ in range(AT_ONCE)))
        after = await readings(cluster)
    print(f"For each of {SESSIONS * TURNS_EACH:,} turns (two model requests and a file read; {AT_ONCE} at a time):")
    for (label, unit), value in after.items():
        show(f"  {label}", (value - before[label, unit]) / (SESSIONS * TURNS_EACH), unit=unit)


async def readings(cluster):
    events = await sql(cluster.database, "SELECT count(*) FROM ethos.events")
    async with await nats.connect(cluster.nats.url) as client:

        async def caught_up():
            state = (await client.jetstream().stream_info("ETHOS")).state
            return state.messages >= events and state.bytes

        stream_bytes = await eventually(caught_up, timeout=120)
    tables = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    return {
        ("worker CPU, publishing included", "ms"): cpu_ms(cluster.workers[0].pid),
        ("PostgreSQL CPU", "ms"): cpu_ms(cluster.postgres.process.pid),
        ("NATS CPU", "ms"): cpu_ms(cluster.nats.process.pid),
        ("events", ""): events,
        ("tables and indexes", "kB"): int(await sql(cluster.database, tables)) / 1000,
        ("write-ahead log", "kB"): int(await sql(cluster.database, "SELECT pg_current_wal_lsn() - '0/0'")) / 1000,
        ("stream", "kB"): stream_bytes / 1000,
    }


def cpu_ms(pid):
    """The process's own time and that of its children, living or not."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if str(pid) in (path.parent.name, fields[1]):
            ticks += sum(map(int, fields[11:15]))
    return ticks * 1000 / os.sysconf("SC_CLK_TCK")


def resident_kb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1024


def main():
    for trial in (costs, many_sessions, failures):
        asyncio.run(trial())
