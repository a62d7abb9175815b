"""A provider, a store and a sandbox that know only the contracts of the release. Never adapt them to a change."""

import asyncio
import json

from ethos_runtime import Usage, hookimpl
from ethos_runtime.providers import Finish, ModelInfo, TextChunk, ToolCallChunk, ToolReply
from ethos_runtime.sandbox import Exit
from ethos_runtime.store import MemoryStore


class Parrot:
    """Calls a tool when told `do NAME JSON`, reports a tool's result, and repeats anything else."""

    name = "parrot"

    def info(self, model):
        return ModelInfo(context_window=100_000, max_output_tokens=1000)

    async def stream(self, request):
        self.request, last = request, request.messages[-1]
        if replies := [part.text for part in last.parts if isinstance(part, ToolReply)]:
            yield TextChunk(f"Result: {replies[0]}")
        elif last.text.startswith("do "):
            _, name, arguments = last.text.split(" ", 2)
            yield ToolCallChunk(name=name, arguments=arguments)
        else:
            yield TextChunk(last.text[:200])
        yield Usage(input_tokens=5000, output_tokens=10, cost_usd=0.5)
        yield Finish("stop")


class Vault:
    """Exactly the methods and arguments of the released Store, so that a call of any other fails."""

    # A store need not be hashable.
    __hash__ = None

    def __init__(self):
        self._inner = MemoryStore()

    async def open(self):
        await self._inner.open()

    async def aclose(self):
        await self._inner.aclose()

    async def acquire(self, session, *, tenant=None, parent=None):
        return await self._inner.acquire(session, tenant=tenant, parent=parent)

    async def release(self, lease):
        await self._inner.release(lease)

    async def append(self, lease, batch):
        json.dumps(dict(batch.state or {}))
        await self._inner.append(lease, batch)

    async def messages(self, session, start=0, *, page_bytes=None):
        return await self._inner.messages(session, start, page_bytes=page_bytes)

    async def events(self, *, after=None, session=None, after_seq=0, turn=None, audiences=None, types=None, limit=500):
        return await self._inner.events(
            after=after, session=session, after_seq=after_seq, turn=turn, audiences=audiences, types=types, limit=limit
        )

    async def head(self):
        return await self._inner.head()

    async def wait_for_events(self, after):
        await self._inner.wait_for_events(after)

    async def post(self, session, signal):
        return await self._inner.post(session, signal)

    async def receive(self, lease):
        return await self._inner.receive(lease)

    async def turn_for_key(self, session, key):
        return await self._inner.turn_for_key(session, key)

    async def sessions(self, *, id=None, tenant=None, limit=None):
        return await self._inner.sessions(id=id, tenant=tenant, limit=limit)

    async def abandoned(self):
        return await self._inner.abandoned()

    async def read_note(self, key):
        return await self._inner.read_note(key)

    async def write_note(self, key, text, *, append=False, session=None):
        await self._inner.write_note(key, text, append=append, session=session)

    async def search(self, query, *, tenant, session=None, limit=10):
        return await self._inner.search(query, tenant=tenant, session=session, limit=limit)

    async def delete_session(self, session):
        return await self._inner.delete_session(session)

    async def forget_sender(self, sender, *, tenant=None):
        return await self._inner.forget_sender(sender, tenant=tenant)

    def dump(self):
        return self._inner.dump()

    async def restore(self, records):
        await self._inner.restore(records)


class VaultOpener:
    name = "vault"

    def __call__(self, url):
        return Vault()


class Relay:
    """A sandbox whose scripts are JSON lists of [tool, arguments]. It prints the answers."""

    name = "relay"
    runtimes = ("python",)
    summary = "Lists of calls"

    async def run(self, script, host):
        host.started()
        calls = [host.request({"op": "call", "name": name, "args": args}) for name, args in json.loads(script.code)]
        host.output("stdout", json.dumps(await asyncio.gather(*calls)).encode())
        return Exit(status=0)

    async def aclose(self):
        pass


class Plugin:
    name = "third_party"

    def __init__(self):
        self.model, self.sunk = Parrot(), []

    @hookimpl
    def ethos_providers(self):
        return [self.model]

    @hookimpl
    def ethos_stores(self):
        return [VaultOpener()]

    @hookimpl
    def ethos_sandboxes(self):
        return [Relay()]

    @hookimpl
    def ethos_sinks(self):
        return [self]

    @hookimpl
    def ethos_context(self):
        return [self]

    async def write(self, events):
        self.sunk += events

    async def context(self, ctx):
        return f"You are talking to {ctx.sender}."
