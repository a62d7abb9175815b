"""A command that is stopped, by whatever signal, ends soon and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time

import pytest

# A command with no event loop.
PLAIN_COMMAND = """
import sys, time
from ethos_runtime import cli
def wait():
    try:
        print("waiting", flush=True), time.sleep(60)
    finally:
        print("tidied")
cli.ethos.callback, sys.argv[1:] = wait, ["plugin", "new", "x"]
cli.main()
"""
# Runs a script, and presses Ctrl-C as the commit renames something to the name that it is given.
INTERRUPTED_COMMAND = """
import os, signal, sys, time
from ethos_runtime import cli
names, sys.argv[1:] = sys.argv[1:], ["script", "--sandbox", "embedded", "-"]
def interrupt(event, args):
    if event == "os.rename" and os.path.basename(args[1]) in names:
        names.clear(), os.kill(os.getpid(), signal.SIGINT), time.sleep(0.3)
sys.addaudithook(interrupt)
cli.main()
"""


def start(workspace, *arguments, **environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, *arguments], cwd=workspace, env=os.environ | environment, **pipes)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_command_with_no_event_loop_tidies_up(workspace, number):
    with start(workspace, "-c", PLAIN_COMMAND) as process:
        assert process.stdout.readline() == b"waiting\n"
        process.send_signal(number)
        assert process.communicate()[0] == b"tidied\n"


def test_a_command_that_waits_for_its_input_still_ends(workspace):
    with start(workspace, "-m", "ethos_runtime", "script", "-") as process:
        process.stdin.write(b"#" * 200_000)  # more than a pipe holds, so the command is reading once this returns
        process.stdin.flush()
        time.sleep(0.5)
        process.terminate()
        assert process.wait(30) == 1
        assert process.stderr.read().strip() == b"Aborted!"


@pytest.mark.parametrize(("renamed_to", "left"), [("a", []), ("done", ["a", "b"])])
def test_ctrl_c_during_the_swap_says_whether_the_change_was_made(workspace, renamed_to, left):
    with start(workspace, "-c", INTERRUPTED_COMMAND, renamed_to) as process:
        said = process.communicate(b"for name in 'ab': open(name, 'w').close()")[1].decode()
    assert sorted(path.name for path in workspace.glob("?")) == left
    assert said.endswith("Aborted!\n")
    assert ("had changed 2 paths when it was stopped" in said) == bool(left)


def test_the_copy_of_a_killed_embedded_script_is_removed_by_the_next(workspace, tmp_path, ethos):
    (temporary := tmp_path / "temporary").mkdir()
    (workspace / "slow.py").write_text("import time\nopen('private', 'w').write('x')\ntime.sleep(60)")
    command = ("script", "--sandbox", "embedded")
    with start(workspace, "-m", "ethos_runtime", *command, "slow.py", TMPDIR=str(temporary)) as process:
        wait_until(lambda: list(temporary.glob("ethos-script-*/**/private")))
        process.kill()
    ethos(*command, "-", input="open('slow.py')", env={"TMPDIR": str(temporary)})
    assert list(temporary.glob("ethos-*")) == []
