"""Several `ethos serve` processes on one PostgreSQL and one NATS, and the two trials that they must pass."""

import asyncio
import json
import random
import signal
import sqlite3
import sys
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
import asyncpg
from aiohttp import web

from tests.support.chat_server import calls_reply, streamed
from tests.support.machine import eventually
from tests.support.servers import sql
from tests.support.serving import TOKENS, Client, path_of, serve_process

CONSUMER = Path(__file__).parents[2] / "docs/examples/nats_consumer.py"


def prose(seed, words):
    """Text that compresses and indexes roughly as language does: a few words are common, and most are rare."""
    chance = random.Random(seed)
    ranks = (int(20_000 ** chance.random()) for _ in range(words))
    return " ".join("".join(random.Random(rank).choices("etaoinshrdlu", k=2 + len(str(rank)))) for rank in ranks)


class Model:
    """Reads a file, then answers with the message's first word and the number of messages that it was shown.

    `on_request(worker, name)` is awaited before each turn's first reply.
    """

    on_request = None

    async def answer(self, request):
        messages = (await request.json())["messages"]
        asked = [word for m in messages if m["role"] == "user" for word in str(m["content"]).split() if "#" in word]
        name = "#" + asked[-1].partition("#")[2]
        if messages[-1]["role"] == "tool":
            deltas = [
                {"content": f"{name} {len(asked)}"},
                *({"content": f" {prose(name + n, 10)}"} for n in "abcdefgh"),
            ]
            finish = "stop"
        else:
            if self.on_request:
                await self.on_request(int(request.match_info["worker"]), name)
            deltas, finish = calls_reply(("read_file", {"path": "page.txt"}))
        return streamed(deltas, finish, prompt_tokens=request.content_length // 4)


class Cluster:
    def __init__(self, folder, postgres, nats):
        self.folder, self.postgres, self.nats = folder, postgres, nats
        self.model, self.workers, self.clients = Model(), [], []

    async def send(self, worker, session, name, key):
        """One message through one worker. Gives the result, or None if the worker gave none."""
        body = {"text": f"{name} {prose(name, 30)}", "stream": False}
        with suppress(aiohttp.ClientError):
            status, result = await self.clients[worker].json("POST", path_of(session, "messages"), json=body, key=key)
            assert status in (200, 429, 503), result
            return result if status == 200 else None


@asynccontextmanager
async def open_cluster(folder, postgres, nats, *, workers, settings=""):
    cluster = Cluster(folder, postgres, nats)
    cluster.database = await postgres.empty_database()
    (folder / "work").mkdir(exist_ok=True)
    (folder / "work/page.txt").write_text(prose("page", 300))
    (folder / "ethos.toml").write_text(
        f'store = "{cluster.database}"\nsandbox = "embedded"\n[plugins.nats]\nurl = "{nats.url}"\n{settings}'
    )
    app = web.Application(client_max_size=1 << 26)
    app.router.add_post("/{worker}/chat/completions", cluster.model.answer)
    async with AsyncExitStack() as stack:
        await (runner := web.AppRunner(app, shutdown_timeout=1)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()

        def start(number):
            env = TOKENS | {
                "ETHOS_HOME": str(folder / f"home{number}"),
                "ETHOS_CONFIG": str(folder / "ethos.toml"),
                "ETHOS_MODEL": "openai:local",
                "OPENAI_BASE_URL": f"http://127.0.0.1:{runner.addresses[0][1]}/{number}",
                "OPENAI_API_KEY": "loopback-key-0123",
            }
            return stack.enter_async_context(serve_process(folder / "work", "-p", "engineer", env=env))

        cluster.workers = await asyncio.gather(*map(start, range(workers)))
        cluster.clients = [await stack.enter_async_context(Client(worker.url)) for worker in cluster.workers]
        yield cluster


class Chaos:
    """Sends messages through three workers, as a load balancer would, while each fault strikes once, mid-turn."""

    def __init__(self, cluster, *, messages, sessions, senders, seed):
        self.cluster, self.senders, self.chance = cluster, senders, random.Random(seed)
        self.session_of = {f"#{number}": f"s{number % sessions}" for number in range(messages)}
        faults = [self.kill, self.freeze, self.restart_postgres, self.restart_nats]
        self.chance.shuffle(faults)
        self.spacing = messages // 7
        self.planned = [(self.spacing * number, fault) for number, fault in enumerate(faults, 1)]
        self.results, self.retries = {}, Counter()
        self.live, self.struck = [0, 1, 2], asyncio.Lock()

    async def run(self):
        """Raises unless every promise held. Gives the stored events."""
        cluster, archive = self.cluster, self.cluster.folder / "archive.db"
        names = self.chance.sample(list(self.session_of), len(self.session_of))
        consumer = await asyncio.create_subprocess_exec(sys.executable, CONSUMER, cluster.nats.url, archive)
        try:
            cluster.model.on_request = self.strike
            await asyncio.gather(*(self.send_all(names) for _ in range(self.senders)))
            assert not self.planned, "a fault never struck"
            events = await cluster.clients[self.live[0]].log()
            self.check_turns(events)
            await eventually(lambda: len(archived(archive)) >= len(events), timeout=90)
        finally:
            consumer.kill()
            await consumer.wait()
        assert by_session(archived(archive)) == by_session(events), "the consumer has other events than the store"
        stream = [json.loads(message.data) for message in await cluster.nats.messages()]
        assert by_session(stream) == by_session(events), "the stream has other events than the store"
        return events

    async def send_all(self, names):
        while names:
            name = names.pop()
            if self.planned and len(self.results) > self.planned[0][0] + self.spacing:
                async with self.struck:  # a slow fault must leave some messages for the next
                    pass
            await self.deliver(name, self.session_of[name])

    async def deliver(self, name, session, avoid=None):
        """A message keeps its key until the store confirms that its turn failed."""
        key, failed = name, None
        for _ in range(12):
            worker = self.chance.choice([number for number in self.live if number != avoid])
            result = await self.cluster.send(worker, session, name, key)
            if result and result["status"] == "completed":
                self.results[name] = result
                return
            self.retries["failed" if result else "unanswered"] += 1
            if result:
                key, failed = key + "+" if result["turn"] == failed else key, result["turn"]
        raise AssertionError(f"{name} was never answered: {result}")

    async def strike(self, worker, name):
        due = self.planned and len(self.results) >= self.planned[0][0]
        if due and worker in self.live and not self.struck.locked():
            async with self.struck:
                begun = "SELECT mid_turn FROM ethos.sessions WHERE id = $1"
                await eventually(lambda: sql(self.cluster.database, begun, self.session_of[name]))
                await self.planned[0][1](worker, name)
                del self.planned[0]

    async def kill(self, worker, name):
        self.live.remove(worker)
        self.cluster.workers[worker].kill()

    async def freeze(self, worker, name):
        """It thaws in the middle of a turn whose session another worker has taken meanwhile."""
        self.cluster.workers[worker].send_signal(signal.SIGSTOP)
        try:
            await self.deliver("#takeover", self.session_of[name], avoid=worker)
        finally:
            self.cluster.workers[worker].send_signal(signal.SIGCONT)

    async def restart_postgres(self, *_):
        await asyncio.to_thread(self.cluster.postgres.restart)

    async def restart_nats(self, *_):
        await asyncio.to_thread(self.cluster.nats.restart)

    def check_turns(self, events):
        ends = {}
        for log in by_session(events).values():
            assert [event["seq"] for event in log] == list(range(1, len(log) + 1))
            running, finished, started = None, 0, 0
            for event in log:
                if event["type"] == "turn_start":
                    assert running is None, f"{event['turn']} began inside {running}"
                    running, started = event["turn"], started + 1
                assert event["turn"] == running, f"{event['turn']} wrote outside its turn"
                if event["type"] == "turn_end":
                    running, ends[event["turn"]] = None, event
                    if event["status"] == "completed":
                        finished += 1
                        assert finished <= int(event["text"].split()[1]) <= started, "it missed an earlier turn"
            assert running is None, f"{running} has no end"
        for name, result in self.results.items():
            end = ends[result["turn"]]
            assert end["status"] == "completed"
            assert end["text"] == result["text"]
            assert end["text"].split()[0] == name
        answered = Counter(end["text"].split()[0] for end in ends.values() if end["status"] == "completed")
        assert answered == Counter([*self.session_of, "#takeover"]), "a message was not answered exactly once"


async def crowd(cluster, sessions, *, prefix="crowd", at_peak=lambda: None):
    """Has so many sessions wait on the model at once, on one worker. Gives the most connections seen meanwhile."""
    arrived, everyone, peak = set(), asyncio.Event(), 0

    async def hold(worker, name):
        arrived.add(name)
        if len(arrived) == sessions:
            at_peak()
            everyone.set()
        await everyone.wait()

    cluster.model.on_request = hold
    turns = asyncio.gather(*(cluster.send(0, f"{prefix}{number}", f"#{number}", "key") for number in range(sessions)))
    watcher = await asyncpg.connect(cluster.database)
    try:
        query = (
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'ethos' AND datname = current_database()"
        )
        while not (await asyncio.wait([turns], timeout=0.02))[0]:
            peak = max(peak, await watcher.fetchval(query))
    finally:
        cluster.model.on_request = None
        await watcher.close()
    assert [result["status"] for result in turns.result()] == ["completed"] * sessions
    return peak


def archived(path):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as archive:
        return [json.loads(event) for (event,) in archive.execute("SELECT event FROM events ORDER BY rowid")]
    return []


def by_session(events):
    logs = defaultdict(list)
    for event in events:
        logs[event["session"]].append(event)
    return logs
