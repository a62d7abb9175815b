"""How a Python script's output and end reach the model, in each sandbox."""

import asyncio
import gc
import json
import re
import subprocess
import sys
import weakref

import pytest

from ethos_runtime import tool
from ethos_runtime.concurrency import stop
from ethos_runtime.script import limits
from tests.support.turns import of_type

PROLOGUE = "print('so far')\nethos.call('write_file', {'path': 'done.txt', 'content': 'x'})\n"


@pytest.mark.parametrize(
    ("ending", "code", "cause"),
    [
        ("while True: pass", "timeout", "700 ms limit"),
        ("import time; time.sleep(60)", "timeout", "700 ms limit"),
        ("raise ValueError('boom')", "execution_failed", r'"script.py\\", line 3.*ValueError: boom'),
        ("x = []\nwhile True: x.append('a' * 20000000 + str(len(x)))", "execution_failed", "(?i)memory"),
    ],
)
async def test_a_failure_gives_the_cause_the_output_and_the_calls(open_runtime, every_sandbox, ending, code, cause):
    runtime = await open_runtime(sandbox=every_sandbox, config={"docker": {"memory_mb": 200}})
    await runtime.run_script(PROLOGUE)  # what loads on first use must not use up the limit
    result = await runtime.run_script(PROLOGUE + ending, timeout_ms=700 if code == "timeout" else None)
    report = json.loads(result.text)
    assert (report["error"], report["stdout"], report["calls"]) == (code, "so far", "#1 write_file(done.txt): ok")
    assert re.search(cause, result.text)
    assert (await runtime.run_script("print('next')")).text == "next"


async def test_a_syntax_error_names_its_line(open_runtime, sandbox):
    result = await (await open_runtime(sandbox=sandbox)).run_script("x = 1\ndef broken(:\n")
    assert re.search(r'"script.py", line 2.*SyntaxError', result.data["stderr"], re.DOTALL)


async def test_long_output_keeps_its_head_and_tail(open_runtime, sandbox):
    result = await (await open_runtime(sandbox=sandbox)).run_script("print('A' + 'x' * 99998 + 'Z')")
    head, cut, tail = re.fullmatch(r"(Ax+)\n\[truncated\] (\d+) characters cut\n(x+Z)", result.text).groups()
    assert len(head) + int(cut) + len(tail) == 100_000
    assert 9_900 < len(result.text) <= 10_000


async def test_a_failure_fits_the_limit_even_when_json_escapes_it(open_runtime, sandbox):
    result = await (await open_runtime(sandbox=sandbox)).run_script("print('\\x01\"' * 50000)\nraise KeyError('last')")
    assert len(result.text) <= 10_000
    assert "[truncated]" in json.loads(result.text)["stdout"]
    assert "last" in json.loads(result.text)["stderr"]


async def test_no_output_and_stderr_are_both_shown(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox)
    assert (await runtime.run_script("x = 1")).text == "(no output)"
    assert (await runtime.run_script("import sys; print(1); print(2, file=sys.stderr)")).text == "1\n[stderr]\n2"


async def test_endless_printing_is_stopped(open_runtime, sandbox):
    result = await (await open_runtime(sandbox=sandbox)).run_script("while True: print('x' * 5000)")
    assert result.code == "execution_failed"
    assert "printing over 8,388,608 bytes" in result.error
    assert len(result.text) <= 10_000


async def test_a_deadline_cancels_and_awaits_the_call_in_flight(open_runtime, sandbox):
    steps = []

    @tool(script_safe=True)
    async def slow() -> str:
        try:
            await asyncio.sleep(5)
            steps.append("wrote")
        finally:
            await asyncio.sleep(0.1)
            steps.append("cleaned up")

    runtime = await open_runtime(sandbox=sandbox, tools=[slow], toolset=["slow", "run_code"])
    result = await runtime.run_script("ethos.call('slow')", timeout_ms=500)
    assert (result.code, steps) == ("timeout", ["cleaned up"])
    assert result.data["calls"] == "#1 slow(): interrupted, outcome unknown"


async def test_the_default_limit_rises_at_the_first_call_and_a_given_one_is_clamped(open_runtime, monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT_TIMEOUT_MS", 300)
    monkeypatch.setattr(limits, "MAX_TIMEOUT_MS", 400)
    runtime, hang = await open_runtime(sandbox="embedded"), "import time; time.sleep(60)"
    assert "300 ms" in (await runtime.run_script(hang)).error
    assert "400 ms" in (await runtime.run_script("ethos.call('glob', {'pattern': '*'})\n" + hang)).error
    assert "400 ms" in (await runtime.run_script(hang, timeout_ms=10**9)).error


async def test_a_cancel_kills_the_script_and_pairs_every_start(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox)
    session, events = runtime.session(), []
    async with session.call("run_code", {"code": "ethos.call('glob', {'pattern': '*'})\nwhile True: pass"}) as turn:
        async for event in turn:
            events.append(event)
            if event.type == "tool_end" and event.parent_id:
                session.cancel()
    assert turn.result.status == "cancelled"
    assert [event.code for event in of_type(events, "tool_end")] == [None, "interrupted"]
    assert (await runtime.run_script("print(1)", session=session)).text == "1"


async def test_a_script_that_is_cancelled_in_a_call_leaves_nothing_of_its_turn_in_memory(open_runtime, sandbox):
    class Deps:
        pass

    called = asyncio.Event()

    @tool(script_safe=True)
    async def hang() -> str:
        called.set()
        await asyncio.Event().wait()

    runtime = await open_runtime(sandbox=sandbox, tools=[hang], toolset=["hang", "run_code"])
    deps = weakref.ref(held := Deps())
    running = asyncio.create_task(runtime.run_script("ethos.call('hang')", deps=held))
    await called.wait()
    await stop([running])
    await runtime.aclose()
    del running, held
    gc.collect()
    assert deps() is None


async def test_a_secret_is_exact_in_a_script_and_masked_in_what_it_prints(
    open_runtime, workspace, sandbox, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", key := "plain-secret-0123456789")
    (workspace / "notes").write_text(key)
    runtime = await open_runtime(sandbox=sandbox)
    result = await runtime.run_script("v = ethos.call('read_file', {'path': 'notes'})['value']; print(len(v), v)")
    assert result.text == f"{len(key)} [masked]"
    assert key not in repr(await runtime.store.events())


async def test_a_script_sees_no_host_file_or_variable(open_runtime, workspace, sandbox, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "marker-from-the-host")
    (workspace.parent / "private").write_text("marker-from-the-host")
    runtime = await open_runtime(sandbox=sandbox)
    assert (await runtime.run_script(f"print(open({str(workspace.parent / 'private')!r}).read())")).is_error
    assert "marker-from" not in (await runtime.run_script("import os; print(os.environ)")).text


async def test_the_embedded_sandbox_says_what_js_needs(open_runtime):
    result = await (await open_runtime(sandbox="embedded")).run_script("1", runtime="js")
    assert result.code == "invalid_input"
    assert "need Docker" in result.error


def test_a_process_that_ends_right_after_an_embedded_script_exits_cleanly():
    """One core makes it likely that the exit overtakes a thread of Monty's."""
    program = """
import asyncio, os
from unittest.mock import Mock
from ethos_runtime.sandbox import Script
from ethos_runtime.sandbox.embedded.sandbox import EmbeddedSandbox
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
async def main():
    sandbox = EmbeddedSandbox()
    await sandbox.run(Script(runtime="python", code="1", owner=()), Mock())
    await sandbox.aclose()
asyncio.run(main())
"""
    assert [subprocess.run([sys.executable, "-c", program]).returncode for _ in range(8)] == [0] * 8


@pytest.mark.parametrize(
    ("personality", "use"),
    [("engineer", "open('a', 'w')"), ("engineer", "os.listdir('.')"), ("assistant", "open('a', 'w')")],
)
async def test_any_use_of_a_file_raises_the_time_limit(open_runtime, sandbox, monkeypatch, personality, use):
    raised = []
    monkeypatch.setattr("ethos_runtime.script.clock.Clock.extend", lambda _, limit_ms: raised.append(limit_ms))
    runtime = await open_runtime(sandbox=sandbox, personality=personality)
    await runtime.run_script("import os")
    assert raised == []
    await runtime.run_script(f"import os\n{use}")
    assert raised[0] == 300_000
