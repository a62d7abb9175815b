"""Seeded random input for the view: scripts, questions and frames."""

import asyncio
import json
import random
import shutil
import subprocess
import sys

import pytest

from ethos_runtime.sandbox import Exit, SandboxError, framing
from ethos_runtime.sandbox.kept_pieces import KeptPieces
from ethos_runtime.sandbox.messages import parse
from ethos_runtime.sandbox.view_relay import ViewRelay
from tests.support.workspaces import lay_out, snapshot

FILES = {"a": "1", "b/a": "22", "b/b/a": "333", "b/b/b": "4444", "b/c": {"dir": True}, "c/a": "5", "c/c/c": "66"}
STEPS = [
    "Path({0!r}).write_text({2!r})",
    "append({0!r}, {2!r})",
    "Path({0!r}).read_text()",
    "Path({0!r}).exists()",
    "sorted(os.listdir({0!r}))",
    "Path({0!r}).unlink()",
    "Path({0!r}).mkdir()",
    "Path({0!r}).rmdir()",
    "os.replace({0!r}, {1!r})",
    "os.replace({0!r}, {1!r})",
]
PRELUDE = """import os
from pathlib import Path
def append(name, text):
    with open(name, "a") as file:
        file.write(text)
def shell(command):
    import subprocess
    return subprocess.run(['bash', '-c', command], capture_output=True, text=True).stdout
"""


# These go by names alone at first, and by the traps once a program has run.
STEPS_OF_FULL_PYTHON = [
    *["sorted(map(str, Path({0!r}).rglob('*')))", "sorted((top, sorted(names)) for top, _, names in os.walk('.'))"] * 2,
    *["[path.read_text() for path in sorted(Path('.').rglob('*')) if path.is_file()]"] * 2,
    *["(os.path.isdir({0!r}), os.path.isfile({1!r}))", "Path({0!r}).read_text()"] * 3,
    "shell('mv -T {0} {1}')",
    "shell('cp -r {0} {1}; rm -r {0}')",
    "shell('echo {2} >> {0}; grep -r . {1} | sort')",
]


def random_script(chance, choices):
    def name():
        return "/".join(chance.choices("abc", k=chance.choice([1, 1, 2, 2, 3])))

    steps = [chance.choice(choices).format(name(), name(), f"step {number}") for number in range(25)]
    return PRELUDE + "".join(f"try:\n    print({step}, '.')\nexcept OSError:\n    print('failed')\n" for step in steps)


async def test_random_scripts_do_what_they_do_in_plain_python(open_runtime, sandbox, workspace, tmp_path):
    runtime, plain = await open_runtime(sandbox=sandbox), tmp_path / "plain"
    for seed in range(8):
        code = random_script(random.Random(seed), STEPS + STEPS_OF_FULL_PYTHON * (sandbox != "embedded") * (seed % 2))
        for folder in (workspace, plain):
            shutil.rmtree(folder, ignore_errors=True)
            lay_out(folder, FILES)
        expected = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=plain, text=True)
        result = await runtime.run_script(code, write=True)
        assert not result.is_error, (seed, result.text)
        assert result.value.splitlines() == expected.splitlines(), seed
        assert snapshot(workspace) == snapshot(plain), seed


PARTS = ["a", "b", "c", "new", "out", "key", "..", ".", "", "~", "\0", "\ud800", "\udcff", "x" * 300, ".ethos"]
ODD = [None, True, -1, 2**70, 1.5, "", "text", [], {}, [[]], {"op": {}}]
KINDS = ["file", "file", "folder", "removed", "removed_folder", "folder_mode", "other", "unfetched"]


def random_question(chance):
    def sometimes_odd(value):
        return chance.choice(ODD) if chance.random() < 0.05 else value

    def path():
        return sometimes_odd("/".join(chance.choices(PARTS, [8] * 6 + [1] * 9, k=chance.randint(1, 3))))

    change = {"path": path(), "kind": chance.choice(KINDS), "size": sometimes_odd(1), "mode": chance.getrandbits(16)}
    op = chance.choice(["stat", "list", "read", "claim", "withheld", "changed", "ahead", "ahead", "failed"])
    question = {"op": op, "path": "" if op == "changed" else path(), "count": 1, "changes": [change]}
    question |= {"kind": chance.choice(["names", "list", "read"]), "read": [path()], "listed": [path()]}
    return sometimes_odd({key: sometimes_odd(value) for key, value in question.items()})


def random_frame(chance):
    payload = json.dumps(random_question(chance)).encode()
    if chance.random() < 0.2:
        cut = chance.randrange(len(payload))
        payload = payload[:cut] + chance.randbytes(2) + payload[cut + 2 :]
    return chance.choice([framing.ASK] * 8 + [framing.DATA, framing.ANSWER]), chance.randrange(4), payload


class RandomSandbox:
    """Sends the host frames that no honest supervisor would. A script's code is the seed."""

    name, runtimes, summary = "random", ("python",), ""

    def __init__(self):
        self.received, self.answers = b"", 0

    async def run(self, script, host):
        chance, replies = random.Random(script.code), asyncio.Queue()
        relay = ViewRelay(script.view, replies.put, KeptPieces())
        try:
            for _ in range(8):
                kind, number, payload = random_frame(chance)
                relay.take(kind, number, payload if kind == framing.DATA else parse(payload))
                if kind == framing.ASK:
                    await self._wait_for_answer(relay, replies, chance)
        except ValueError as error:
            raise SandboxError(f"a message is not valid: {error}") from None
        finally:
            await relay.aclose()
        return Exit(status=0)

    async def _wait_for_answer(self, relay, replies, chance):
        while True:
            if callable(reply := await asyncio.wait_for(replies.get(), 20)):  # pieces of files
                self.received += reply()
                continue
            [(kind, number, payload)] = framing.FrameReader().feed(reply)
            self.received += payload
            if kind == framing.ANSWER:
                self.answers += 1
                return
            if kind == framing.QUERY and chance.random() < 0.8:
                relay.take(framing.DATA, number, b"x" * chance.choice([1, 1, 1, 0, 2]))
            elif kind == framing.QUERY:
                relay.take(framing.ANSWER, number, {"result": chance.choice(ODD)})

    async def aclose(self):
        pass


@pytest.mark.parametrize("write", [False, True])
async def test_random_frames_get_an_answer_and_reach_nothing_outside(open_runtime, workspace, tmp_path, write):
    lay_out(outside := tmp_path / "outside", {"key": "the secret"})
    lay_out(workspace, FILES | {"out": {"symlink": "../outside"}, "key": {"symlink": "../outside/key"}})
    runtime = await open_runtime(sandbox=(sandbox := RandomSandbox()))
    for seed in range(80):
        before = snapshot(workspace)
        result = await runtime.run_script(str(seed), write=write)
        assert result.code != "execution_failed" or "not valid" in result.error, (seed, result.text)
        if result.is_error or not write:
            assert snapshot(workspace) == before, seed
    assert sandbox.answers > 150
    assert b"the secret" not in sandbox.received
    assert snapshot(outside) == {"key": b"the secret"}
