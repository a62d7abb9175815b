"""What a script can and cannot do to its sandbox."""

import json

import pytest

from ethos_runtime import tool
from tests.support.turns import printed


@pytest.fixture
async def runtime(open_runtime, full_sandbox):
    @tool(script_safe=True)
    async def double(n: int) -> int:
        return 2 * n

    return await open_runtime(sandbox=full_sandbox, tools=[double], toolset=["double", "run_code"])


async def test_the_sandbox_has_no_network_no_privileges_and_a_read_only_root(runtime):
    code = """
        import json, os, socket
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines() if ":\\t" in line)
        root = next(line.split()[3] for line in open("/proc/mounts") if line.split()[1] == "/")
        up = [line.split(":")[0].strip() for line in open("/proc/net/dev") if ":" in line]
        routes = open("/proc/net/route").read().splitlines()[1:]
        print(json.dumps([os.getuid(), status["CapBnd"], status["NoNewPrivs"], root[:2], "eth0" in up, routes]))
    """
    assert await printed(runtime, code) == [65534, "0" * 16, "1", "ro", False, []]


async def test_ten_threads_each_get_their_own_reply(runtime):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(10) as pool:
            print(list(pool.map(lambda n: ethos.call("double", {"n": n})["data"], range(40))))
    """
    assert await printed(runtime, code) == list(range(0, 80, 2))


async def test_threads_that_a_script_leaves_running_are_waited_for(runtime):
    code = "import threading; threading.Timer(0.05, print, ['late']).start()"
    assert (await runtime.run_script(code)).text == "late"


async def test_output_that_looks_like_a_frame_is_only_output(runtime):
    code = "import os; os.write(1, b'\\x09\\0\\0\\0\\0\\0\\0\\0\\x02{}\\xff')\n"
    code += "print(ethos.call('double', {'n': 2})['data'])"
    assert (await runtime.run_script(code)).text == "\t\0\0\0\0\0\0\0\x02{}\ufffd4"


async def test_garbage_on_every_descriptor_fails_calls_cleanly(runtime):
    code = """
import contextlib, os
for fd in range(64):
    with contextlib.suppress(OSError):
        os.write(fd, b"\\xfe" * 300)
print(ethos.call("double", {"n": 1})["code"], end="")
"""
    assert (await runtime.run_script(code)).value.endswith("execution_failed")
    assert await printed(runtime, "print(ethos.call('double', {'n': 1})['data'])") == 2


async def test_a_script_cannot_reach_the_supervisor(runtime):
    code = """
        import json, os, signal
        for name in ("SIGKILL", "SIGSTOP", "SIGTERM", "SIGINT"):
            os.kill(1, getattr(signal, name))
        print(json.dumps([os.access(path, os.R_OK) for path in ("/proc/1/mem", "/proc/1/fd/0", "/proc/1/fd/1")]))
    """
    assert await printed(runtime, code) == [False] * 3


LOOK = """
    import json, os, resource
    pids = [name for name in os.listdir("/proc") if name.isdigit()]
    paths = [f"{top}/{name}" for top in ("/tmp", "/dev/shm", "/dev/mqueue", "/sandbox") for name in os.listdir(top)]
    files = [path for path in paths if not os.getcwd().startswith(path)] + list(filter(os.path.lexists, "a"))
    segments = open("/proc/sysvipc/shm").readlines()[1:]
    print(json.dumps([len(pids), files, segments, hasattr(json, "mark"), resource.getrlimit(resource.RLIMIT_FSIZE)[0]]))
"""


@pytest.mark.parametrize(
    "litter",
    [
        "import subprocess; subprocess.Popen(['sleep', '100'], start_new_session=True)",
        "import os; os.makedirs('a/b'); open('a/b/c', 'w'); os.chmod('a', 0); open('/dev/shm/x', 'w')",
        "import json; json.mark = 1",
        "import ctypes; assert ctypes.CDLL(None).shmget(7, 4096, 0o1600) >= 0",
        "import resource; resource.prlimit(1, resource.RLIMIT_FSIZE, (5, 5))",
        "import os; os.chdir('/tmp')\nfor _ in range(1200): os.mkdir('d'); os.chdir('d')",
    ],
)
async def test_the_next_script_sees_nothing_of_the_last(runtime, litter):
    assert (await runtime.run_script(litter)).text.startswith("(no output)")
    assert await printed(runtime, LOOK) == [2, [], [], False, -1]


async def test_running_out_of_processes_leaves_the_next_script_working(runtime):
    code = "import os, time\nwhile os.fork(): pass\ntime.sleep(60)"
    assert "BlockingIOError" in (await runtime.run_script(code)).text
    assert await printed(runtime, LOOK) == [2, [], [], False, -1]


async def test_an_exit_status_is_reported(runtime):
    assert (await runtime.run_script("raise SystemExit(0)")).text == "(no output)"
    assert "status 3" in (await runtime.run_script("raise SystemExit(3)")).error


async def test_js_has_the_same_api(runtime):
    code = """
        const one = await ethos.call("double", {n: 1});
        const many = await ethos.callMany([["double", {n: 2}], ["nope", {}], 5]);
        const all = await Promise.all([3, 4].map((n) => ethos.call("double", {n})));
        const loop = {}; loop.n = loop;
        const bad = await Promise.all([loop, {n: 1n}, {n: NaN}, "x"].map((args) => ethos.call("double", args)));
        const seen = [one, ...many, ...all, ...bad].map((r) => r.ok ? r.data : r.code);
        console.log(JSON.stringify([seen, (await ethos.tools())[0].name, (await ethos.describe("double")).name]));
    """
    seen = [2, 4, "not_available", "invalid_input", 6, 8, *["invalid_input"] * 4]
    for _ in range(2):  # the second run uses the node that was kept waiting
        assert await printed(runtime, code, runtime="js") == [seen, "double", "double"]


async def test_js_can_load_modules_either_way(runtime):
    for load in (
        "const path = require('path');",
        "import path from 'node:path';",
        "const path = require('path'), ethos = require('ethos');",
        "import path from 'path'; import * as ethos from 'ethos';",
    ):
        code = load + "console.log(path.basename('/a/b'), (await ethos.call('double', {n: 4})).value)"
        assert (await runtime.run_script(code, runtime="js")).text == "b 8", load


async def test_a_js_failure_has_the_output_and_the_scripts_own_line(runtime):
    report = json.loads((await runtime.run_script("console.log('so far');\n\nnull.x;", runtime="js")).text)
    assert report["stdout"] == "so far"
    assert "script.js:3" in report["stderr"]
    assert "never settles" in (await runtime.run_script("await new Promise(() => {})", runtime="js")).text
    killed = await runtime.run_script("console.log('so far'); process.kill(process.pid, 'SIGKILL')", runtime="js")
    assert killed.data["stdout"] == "so far"
    assert (await runtime.run_script("for (;;);", runtime="js", timeout_ms=200)).code == "timeout"


async def test_js_output_of_256_kib_is_intact(runtime):
    result = await runtime.run_script("process.stdout.write('雪'.repeat(262144)); process.exit(0)", runtime="js")
    assert result.value == "雪" * 262144


async def test_bash_runs_with_no_way_to_call_a_tool(runtime):
    assert (await runtime.run_script("yes | head -2 | wc -l", runtime="bash")).text == "2"
    assert "Bad file descriptor" in (await runtime.run_script("echo x >&3", runtime="bash")).text
