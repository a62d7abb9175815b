"""Sandboxes are shared fairly, and never between sessions."""

import asyncio
from contextvars import ContextVar

import pytest

from ethos_runtime import tool
from ethos_runtime.config.sandbox import DockerSettings
from ethos_runtime.sandbox.queue import Caller, ScriptQueue
from ethos_runtime.script import bridge
from tests.support.machine import bubblewrap_processes, eventually

PLENTY = 64 << 30
WHICH = "import os; print(os.readlink('/proc/self/ns/pid'), open('/proc/1/stat').read().split()[21])"
# The canary is looked for in two halves, so that the search itself does not put it in memory.
SEARCH_OWN_MEMORY = """
import contextlib, re
found = False
with open("/proc/self/mem", "rb", 0) as memory:
    for start, end in re.findall(r"^(\\w+)-(\\w+) rw", open("/proc/self/maps").read(), re.M):
        with contextlib.suppress(OSError):
            memory.seek(int(start, 16))
            found |= bool(re.search(rb"canary-[7]f3a", memory.read(int(end, 16) - int(start, 16))))
print(found)
"""


class Desk:
    """A tool that keeps its callers waiting until `open` is set."""

    def __init__(self):
        self.callers, self.open = [], asyncio.Event()

        @tool(script_safe=True)
        async def wait(name: str) -> str:
            self.callers.append(name)
            await self.open.wait()
            return name

        self.arguments = {"tools": [wait], "toolset": ["wait", "run_code"]}

    def send(self, runtime, name):
        return asyncio.create_task(runtime.run_script(f"ethos.call('wait', name={name!r})", session=name))


async def test_a_result_given_to_one_session_is_in_no_memory_of_the_next(open_runtime, full_sandbox):
    @tool(script_safe=True)
    async def secret() -> str:
        return "canary-7f3a " * 5000

    config = {"docker": {"max_containers": 1}}
    runtime = await open_runtime(sandbox=full_sandbox, tools=[secret], toolset=["secret", "run_code"], config=config)
    assert (await runtime.run_script("x = ethos.call('secret')" + SEARCH_OWN_MEMORY, session="a")).text == "True"
    first = await runtime.run_script(WHICH, session="a")
    assert (await runtime.run_script(SEARCH_OWN_MEMORY, session="b")).text == "False"
    assert (await runtime.run_script(WHICH, session="b")).text != first.text


async def test_a_call_sees_the_context_of_its_own_turn_whoever_started_the_sandbox(open_runtime, sandbox):
    user = ContextVar("user")

    @tool(script_safe=True)
    async def who(padding: str) -> str:
        return user.get()

    runtime = await open_runtime(sandbox=sandbox, tools=[who], toolset=["who", "run_code"])
    code = "print(*[ethos.call('who', padding='x' * size)['value'] for size in (1, 50_000)])"
    for name in ("ada", "bo"):
        user.set(name)
        assert (await runtime.run_script(code, session="shared")).text == f"{name} {name}"


@pytest.mark.bubblewrap
async def test_users_who_take_turns_keep_their_sandboxes_and_four_spares_wait(open_runtime):
    runtime = await open_runtime(sandbox="bubblewrap")
    first, second = [[(await runtime.run_script(WHICH, session=f"u{n}")).text for n in range(12)] for _ in range(2)]
    assert first == second
    assert len(set(first)) == 12
    await eventually(lambda: len(bubblewrap_processes()) == 16)
    await runtime.aclose()
    assert not bubblewrap_processes()


async def test_scripts_that_wait_for_a_person_hold_nobody_up(open_runtime, sandbox):
    @tool(script_safe=True, needs_approval=True)
    async def refund() -> str:
        return "paid"

    asked, back_from_lunch = [], asyncio.Event()

    async def approve(call, reason):
        asked.append(call)
        return await back_from_lunch.wait()

    config = {"docker": {"max_containers": 2}}
    runtime = await open_runtime(sandbox=sandbox, tools=[refund], toolset=["refund", "run_code"], config=config)
    code = "print(ethos.call_many([('refund', {})] * 2)[1]['value'])"
    waiting = asyncio.gather(*(runtime.run_script(code, session=f"u{n}", approve=approve) for n in range(5)))
    await eventually(lambda: len(asked) == 5)
    assert (await runtime.run_script("print(1)", session="other")).text == "1"
    back_from_lunch.set()
    assert [result.text for result in await waiting] == ["paid"] * 5


async def test_scripts_start_in_the_order_that_they_came(open_runtime, sandbox):
    desk = Desk()
    runtime = await open_runtime(sandbox=sandbox, config={"docker": {"max_containers": 1}}, **desk.arguments)
    scripts = []
    for name in "abcd":
        scripts.append(desk.send(runtime, name))
        await eventually(lambda name=name: has_begun(runtime, name))
    await eventually(lambda: desk.callers)
    assert desk.callers == ["a"]
    desk.open.set()
    await asyncio.gather(*scripts)
    assert desk.callers == list("abcd")


async def has_begun(runtime, session):
    return "tool_start" in [event.type async for event in runtime.events(session=session)]


async def test_a_long_wait_gives_a_notice_and_ends_at_its_deadline(open_runtime, sandbox, monkeypatch):
    monkeypatch.setattr(bridge, "_LONG_WAIT_SECONDS", 0.1)
    desk, config = Desk(), {"docker": {"max_containers": 1, "wait_timeout_s": 0.3}}
    runtime = await open_runtime(sandbox=sandbox, config=config, **desk.arguments)
    first = desk.send(runtime, "first")
    await eventually(lambda: desk.callers)
    assert "No sandbox came free in 0.3 s" in (await desk.send(runtime, "late")).error
    assert [event.kind async for event in runtime.events(session="late") if event.type == "notice"] == ["sandbox_wait"]
    desk.open.set()
    await first
    assert (await runtime.run_script("print(1)", session="late")).text == "1"


async def test_a_session_with_its_share_is_passed_over_and_a_cancel_frees_its_place():
    queue, running = ScriptQueue(DockerSettings(), PLENTY), []

    async def script(session):
        async with queue.place(Caller(session)):
            running.append(session)
            await asyncio.Event().wait()

    scripts = [asyncio.create_task(script(session)) for session in ["greedy"] * 100 + ["modest"]]
    await eventually(lambda: "modest" in running)
    assert running.count("greedy") == 8
    for one in scripts[:95]:
        one.cancel()
    await eventually(lambda: running.count("greedy") == 13)
    for one in scripts:
        one.cancel()
    await asyncio.wait(scripts)


@pytest.mark.parametrize("field", ["tenant", "sender"])
async def test_one_who_opens_many_sessions_does_not_get_the_next_place(field):
    queue, running = ScriptQueue(DockerSettings(max_containers=4), PLENTY), []

    async def script(number, who):
        async with queue.place(Caller(f"s{number}", **{field: who})):
            running.append(who)
            await asyncio.Event().wait()

    scripts = [asyncio.create_task(script(*one)) for one in enumerate(["greedy"] * 50 + ["modest"])]
    await eventually(lambda: len(running) == 4)
    scripts[0].cancel()
    await eventually(lambda: len(running) == 5)
    assert running[-1] == "modest"
    for one in scripts:
        one.cancel()
    await asyncio.wait(scripts)


@pytest.mark.parametrize(("memory", "cap"), [(PLENTY, 64), (2 << 30, 16), (100 << 20, 2)])
def test_the_default_cap_follows_memory(memory, cap):
    assert ScriptQueue(DockerSettings(), memory).cap == cap


@pytest.mark.bubblewrap
@pytest.mark.parametrize("cap", [1, 64])
async def test_users_with_folders_of_their_own_each_get_a_sandbox_for_it(open_runtime, tmp_path, cap):
    runtime = await open_runtime(sandbox="bubblewrap", config={"docker": {"max_containers": cap}})
    folders = [tmp_path / name for name in "abcabccc"]
    for folder in folders:
        folder.mkdir(exist_ok=True)
    scripts = [
        runtime.run_script("import os; print(os.getcwd())", session=runtime.session(workspace=one)) for one in folders
    ]
    results = [*await asyncio.gather(*scripts[:4]), *[await script for script in scripts[4:]]]
    assert [result.text for result in results] == list(map(str, folders))
    await eventually(lambda: len(bubblewrap_processes()) <= min(cap, 12))
