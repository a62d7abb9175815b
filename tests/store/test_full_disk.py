"""Removing from a SQLite store whose disk is full. Each case runs in a process that has a small disk of its own."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ethos_runtime import Attachment, Runtime
from ethos_runtime.testing import ScriptedModel
from tests.support.machine import eventually, require

MB = 2**20


def ask(runtime, session, size=100_000):
    file = Attachment(os.urandom(size), "application/octet-stream")
    return runtime.session(session).ask("Keep this.", attachments=[file], model=ScriptedModel("Kept."))


def fill_with_another_file(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


async def fill_with_turns(runtime):
    for number in range(10_000):
        if (result := await ask(runtime, str(number))).status != "completed":
            assert "ethos sessions prune" in result.detail
            return


async def the_store_fills_the_disk(disk):
    async with Runtime(tools=[], home=disk) as runtime:
        await fill_with_turns(runtime)
        await runtime.prune(timedelta(0))
        assert shutil.disk_usage(disk).free > 16 * MB
        await fill_with_turns(runtime)
    async with Runtime(tools=[], home=disk) as runtime:
        await runtime.prune(timedelta(0))
        assert shutil.disk_usage(disk).free > 16 * MB
        assert (await ask(runtime, "new")).status == "completed"


async def another_program_fills_it_and_most_of_the_store_stays(disk):
    async with Runtime(tools=[], home=disk) as runtime:
        await ask(runtime, "old", size=5 * MB)
        edge = datetime.now(UTC)
        for _ in range(70):
            await ask(runtime, "recent")
    fill_with_another_file(disk)
    async with Runtime(tools=[], home=disk) as runtime:
        assert (await runtime.prune(datetime.now(UTC) - edge)).sessions == 1
        assert len(await runtime.session("recent").messages()) == 140
        assert {(await ask(runtime, "recent")).status for _ in range(35)} == {"completed"}


async def retain_days_is_set(disk):
    async with Runtime(tools=[], home=disk) as runtime:
        for number in range(20):
            await ask(runtime, str(number))
    assert (disk / "sessions.db").stat().st_size > MB
    (disk / "ethos.toml").write_text("[sessions]\nretain_days = 0.000001")
    fill_with_another_file(disk)
    async with Runtime(tools=[], home=disk):
        await eventually(lambda: (disk / "sessions.db").stat().st_size < MB)


async def a_session_is_erased(disk):
    async with Runtime(tools=[], home=disk) as runtime:
        await ask(runtime, "s")
    assert b"Keep this." in (disk / "sessions.db").read_bytes()
    fill_with_another_file(disk)
    async with Runtime(tools=[], home=disk) as runtime:
        assert await runtime.delete_session("s")
    assert b"Keep this." not in (disk / "sessions.db").read_bytes()


@pytest.mark.parametrize(
    "case",
    [
        the_store_fills_the_disk,
        another_program_fills_it_and_most_of_the_store_stays,
        retain_days_is_set,
        a_session_is_erased,
    ],
)
def test_removing_works_on_a_full_disk(case, tmp_path):
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"', tmp_path]
    can_mount = shutil.which("unshare") and subprocess.run([*on_small_disk, "true"]).returncode == 0
    require(not can_mount and "This user cannot mount a small disk of their own (Linux user namespaces)")
    subprocess.run([*on_small_disk, sys.executable, "-m", __name__, case.__name__, tmp_path], check=True)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](Path(sys.argv[2])))
