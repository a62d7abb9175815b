"""The guides that need no model and no service, followed as they are printed."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.machine import eventually
from tests.support.manual import PATH, blocks, follow, save_programs


@pytest.fixture
def shell(workspace):
    return {"cwd": workspace, "env": os.environ | {"PATH": PATH, "ETHOS_SANDBOX": "embedded"}}


@pytest.mark.parametrize("guide", ["approvals", "event-log"])
def test_each_command_prints_what_the_guide_shows(guide, workspace, shell):
    save_programs(guide, workspace)
    follow(blocks(guide, "console"), **shell)


async def test_the_logs_follower_charges_each_request_once_although_it_is_killed(workspace, shell):
    def charges():
        with closing(sqlite3.connect(workspace / "billing.db")) as database:
            return database.execute("SELECT count(*), count(DISTINCT turn) FROM charges").fetchone()

    save_programs("event-log", workspace)
    subprocess.run([sys.executable, "billing.py"], check=True, **shell)
    for expected in (2, 4):
        with subprocess.Popen([sys.executable, "billing.py", "--follow"], **shell) as follower:
            try:
                subprocess.run([sys.executable, "traffic.py"], check=True, **shell)
                await eventually(lambda expected=expected: charges() == (expected, expected))
            finally:
                follower.kill()


def test_the_logs_reader_goes_on_after_a_prune_and_is_told_of_it(workspace, shell):
    def run(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True, **shell)

    save_programs("event-log", workspace)
    run("python", "traffic.py")
    first = run("python", "billing.py")
    run("python", "traffic.py")
    run("ethos", "sessions", "prune", "--older-than", "0s")
    second = run("python", "billing.py")
    assert (first.stderr, first.stdout) == ("", second.stdout)
    assert "were pruned" in second.stderr
