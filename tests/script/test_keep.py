"""Variables that last from one script to the next."""

import asyncio

import pytest

from ethos_runtime import Personality
from tests.support.workspaces import lay_out

LOST = "The variables kept by earlier scripts were lost"
LOOK = "try:\n    print(x)\nexcept NameError:\n    print('none')"


@pytest.fixture
async def runtime(open_runtime, sandbox):
    return await open_runtime(sandbox=sandbox)


async def keep(runtime, code, /, session="s", **options):
    return await runtime.run_script(code, keep=True, session=session, **options)


async def test_variables_reach_only_scripts_with_keep_of_the_same_session_and_sender(runtime):
    assert (await keep(runtime, "x = 1\ndef twice(n):\n    return 2 * n", sender="ann")).text == "(no output)"
    assert (await runtime.run_script(LOOK, session="s", sender="ann")).text == "none"
    assert (await keep(runtime, LOOK, sender="bob")).text == "none"
    assert (await keep(runtime, LOOK, session="other", sender="ann")).text == "none"
    assert (await keep(runtime, "x = twice(21)\n1 / 0", sender="ann")).is_error
    assert (await keep(runtime, LOOK, sender="ann")).text == "42"


async def test_a_timeout_loses_them_and_both_results_say_so(runtime):
    await keep(runtime, "x = 1")
    assert "are lost" in (await keep(runtime, "while True: pass", timeout_ms=300)).data["notes"]
    result = await keep(runtime, LOOK)
    assert result.value == "none\n"
    assert LOST in result.text
    assert (await keep(runtime, LOOK)).text == "none"


@pytest.mark.parametrize("erased", ["s", "another"])
async def test_any_erasure_drops_them(runtime, erased):
    await keep(runtime, "x = 1")
    await runtime.delete_session(erased)
    result = await keep(runtime, LOOK)
    assert result.value == "none\n"
    assert LOST in result.text


async def test_a_keep_on_another_worker_outdates_them(runtime, open_runtime, sandbox):
    other = await open_runtime(sandbox=sandbox)
    await keep(runtime, "x = 1")
    assert LOST in (await keep(other, "x = 2")).text
    result = await keep(runtime, LOOK)
    assert result.value == "none\n"
    assert LOST in result.text


async def test_they_do_not_pass_to_another_policy(runtime):
    wide, narrow = (Personality(id="p", toolset=["run_code", *tools]) for tools in (["read_file"], []))
    await keep(runtime, "x = 1", runtime.session("s", personality=wide))
    result = await keep(runtime, LOOK, runtime.session("s", personality=narrow))
    assert result.value == "none\n"
    assert LOST in result.text


async def test_each_script_gets_a_fresh_view_and_a_cut_read_stays_dangerous(runtime, workspace):
    lay_out(workspace, {"a.txt": "one", "big.txt": "x" * 300_000})
    await keep(runtime, "open('a.txt').read(); cut = ethos.call('read_file', path='big.txt')['value']")
    lay_out(workspace, {"a.txt": "two"})
    code = "print(open('a.txt').read(), ethos.call('write_file', path='big.txt', content=cut)['code'])"
    assert (await keep(runtime, code)).value == "two invalid_input\n"


async def test_nothing_of_a_namespace_runs_between_scripts(open_runtime, full_sandbox):
    runtime = await open_runtime(sandbox=full_sandbox)
    code = """
import subprocess, threading, time
child = subprocess.Popen(["sleep", "100"])
ticks = [time.monotonic()]
def tick():
    while True:
        ticks.append(time.monotonic())
        time.sleep(0.01)
threading.Thread(target=tick, daemon=True).start()
"""
    await keep(runtime, code)
    await asyncio.sleep(0.5)
    look = "time.sleep(0.05); print(max(b - a for a, b in zip(ticks, ticks[1:])) > 0.4, child.poll())"
    assert (await keep(runtime, look)).text == "True -9"


@pytest.mark.bubblewrap
async def test_a_file_left_open_is_saved_named_and_fails_loudly_later(open_runtime, workspace):
    runtime = await open_runtime(sandbox="bubblewrap")
    first = await keep(runtime, "log = open('log.txt', 'w'); log.write('one')", write=True)
    assert "must open these again: log.txt" in first.text
    assert (await keep(runtime, "log.write('two'); log.flush()", write=True)).is_error
    assert (workspace / "log.txt").read_text() == "one"


@pytest.mark.bubblewrap
async def test_eviction_is_reported(open_runtime):
    runtime = await open_runtime(sandbox="bubblewrap", config={"docker": {"max_containers": 1}})
    await keep(runtime, "x = 1")
    await runtime.run_script("", session="other")
    assert LOST in (await keep(runtime, LOOK)).text
    assert (await keep(runtime, "", runtime="js")).code == "invalid_input"


async def test_they_expire(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox, config={"docker": {"kept_timeout_s": 0.05}})
    await keep(runtime, "x = 1")
    await asyncio.sleep(0.1)
    assert LOST in (await keep(runtime, LOOK)).text


async def test_the_last_expression_of_a_kept_script_is_printed(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox)
    assert (await keep(runtime, "x = ['a']\nlen(x)\nx + [1]")).text == "['a', 1]"
    assert (await keep(runtime, "print(x[0])")).text == "a"
    assert "line 2, in <module>\n    x[5]" in (await keep(runtime, "x\nx[5]")).data["stderr"]
    assert (await runtime.run_script("1 + 1")).text == "(no output)"
