import errno
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.workspaces import snapshot, tools_over

PATCH = (
    "--- a\n+++ a\n@@ -1 +1 @@\n-1\n+one\n"
    "--- b\n+++ /dev/null\n@@ -1 +0,0 @@\n-2\n"
    "--- /dev/null\n+++ new/c\n@@ -0,0 +1 @@\n+3\n"
)

# Writes a file, and kills itself just before or just after a step of that.
DYING_WRITER = """
import asyncio, os, sys
from ethos_runtime.standalone import create_agent_tools
step, when = sys.argv[1:]
real = getattr(os, step)
def die(*arguments):
    if when == "after":
        real(*arguments)
    os.kill(os.getpid(), 9)
setattr(os, step, die)
asyncio.run(create_agent_tools(".").call_tool("write_file", {"path": "a", "content": "new" * 100_000}))
"""


def fail_renames(monkeypatch, fails, number=errno.ENOSPC):
    real, seen = os.replace, []

    def replace(source, target):
        seen.append(target)
        if fails(len(seen)):
            raise OSError(number, os.strerror(number))
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)


@pytest.mark.parametrize(("step", "when", "left"), [("fchmod", "before", "old"), ("replace", "after", "new")])
async def test_a_process_killed_mid_write_leaves_the_old_or_the_new_file(workspace, step, when, left):
    call = tools_over(workspace, {"a": "old" * 100_000})
    assert subprocess.run([sys.executable, "-c", DYING_WRITER, step, when], cwd=workspace).returncode == -signal.SIGKILL
    assert (workspace / "a").read_text() == left * 100_000
    assert (await call("glob", pattern="*")).text == "a"


async def test_a_failure_halfway_through_the_swap_restores_everything(workspace, monkeypatch):
    call = tools_over(workspace, {"a": "1\n", "b": "2\n"})
    fail_renames(monkeypatch, lambda count: count == 2)
    assert (await call("apply_patch", patch=PATCH)).code == "io_error"
    assert snapshot(workspace) == {"a": b"1\n", "b": b"2\n"}


async def test_a_failed_rollback_says_where_the_originals_are(workspace, monkeypatch):
    call = tools_over(workspace, {"a": "1\n", "b": "2\n"})
    fail_renames(monkeypatch, lambda count: count >= 2)
    result = await call("apply_patch", patch=PATCH)
    kept = {
        name: (workspace / backup).read_text()
        for name, backup in re.findall(r"original (\w) is in ([\w.-]+\w)", result.error)
    }
    assert result.code == "io_error"
    assert kept == {"a": "1\n", "b": "2\n"}


async def test_a_move_works_across_file_systems_and_between_hard_links(workspace, monkeypatch):
    call = tools_over(workspace, {"a": "1"})
    os.link(workspace / "a", workspace / "b")
    await call("move", source="a", destination="b", overwrite=True)
    fail_renames(monkeypatch, lambda count: count == 1, errno.EXDEV)
    await call("move", source="b", destination="d/c")
    assert snapshot(workspace) == {"d": None, "d/c": b"1"}


async def test_permission_bits_survive_every_change(workspace):
    call = tools_over(workspace, {"a": "1\n"})
    (workspace / "a").chmod(0o751)
    await call("write_file", path="a", content="2\n")
    await call("edit_file", path="a", old_string="2", new_string="3")
    await call("copy", source="a", destination="b")
    await call("apply_patch", patch="--- b\n+++ c\n@@ -1 +1 @@\n-3\n+4\n")
    await call("move", source="c", destination="d")
    assert (workspace / "d").read_text() == "4\n"
    assert (workspace / "d").stat().st_mode & 0o777 == 0o751
