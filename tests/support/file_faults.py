"""Stops processes in the middle of applies, resumes and undos, and checks what the next runtime makes of the workspace.

Each fault comes at a seeded one of the process's operations on the workspace: it is killed there, or its disk fills up.
The disks are real, small ones, so this runs in a mount namespace of its own: use `run_faults`.
"""

import asyncio
import importlib
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from ethos_runtime import Runtime, Verdict, defer
from ethos_runtime.workspace.changes import disk
from tests.support.workspaces import lay_out, snapshot

FILES = {f"src/{name}.txt": f"old {name}\n" * 900 for name in "abcdef"} | {
    "gone/deep/x.bin": bytes(range(256)) * 40,
    "becomes-folder": "file",
    "becomes-file/inner.txt": "inner",
    "left.txt": "same size 1",
    "right.txt": "same size 2",
    "link": {"symlink": "src/a.txt"},
    "volume/edited.txt": "on another disk",
    "volume/leaves.txt": "goes to the first disk",
}
SCRIPT = """
from pathlib import Path
ethos.call("edit_file", path="src/a.txt", old_string="old a", new_string="new a", replace_all=True)
ethos.call("move", source="src/b.txt", destination="volume/b.txt")
for name in ("src/c.txt", "src/d.txt", "volume/edited.txt"):
    Path(name).write_text(Path(name).read_text() + "more")
Path("made/deep").mkdir(parents=True)
Path("made/deep/new.txt").write_text("new" * 3000)
Path("src/e.txt").rename("made/e.txt")
Path("volume/leaves.txt").rename("src/f.txt")
Path("left.txt").rename("spare")
Path("right.txt").rename("left.txt")
Path("spare").rename("right.txt")
Path("gone/deep/x.bin").unlink()
Path("gone/deep").rmdir()
Path("gone").rmdir()
Path("link").unlink()
Path("becomes-folder").unlink()
Path("becomes-folder").mkdir()
Path("becomes-folder/inner.txt").write_text("inner")
Path("becomes-file/inner.txt").unlink()
Path("becomes-file").rmdir()
Path("becomes-file").write_text("file")
"""
OPERATIONS = ("apply", "resume", "undo")
FAULTS = ("kill", "full disk")
EVENTS = {"open", "os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}


def run_faults(count, seed):
    """How often each operation, fault and ending came about. It fails at the first workspace that is not whole."""
    command = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", __name__, str(count), str(seed)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


class AsksAboutWrites:
    def before_call(self, call):
        return Verdict.ask("It writes.") if call.tool == "write_file" else None


class Trial:
    def __init__(self, top):
        self.disk, self.work, self.home = top / "disk", top / "disk/work", top / "disk/home"
        self.volume = self.work / "volume"
        self.disk.mkdir()

    def __enter__(self):
        for folder, size in ((self.disk, "8m"), (self.volume, "256k")):
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},nr_inodes=300", "none", folder], check=True)
        lay_out(self.work, FILES)
        (self.work / "gone").chmod(0o700)
        (self.work / "src/c.txt").chmod(0o750)
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--recursive", self.disk], check=True)

    def state(self):
        return {name: (content, (self.work / name).lstat().st_mode) for name, content in snapshot(self.work).items()}

    def in_process(self, action, at=None, fault=None, *, can_exchange=True):
        """Runs `action(runtime)` in a process of its own. Gives how many operations it made, or None if it died."""
        read, write = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                if not can_exchange:
                    disk._rename_carefully = lambda *_, **__: False
                os.write(write, json.dumps(self._act(action, at, fault)).encode())
            except BaseException:
                if fault != "full disk":
                    traceback.print_exc()
                    os._exit(1)
            os._exit(0)
        os.close(write)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL), f"{action.__name__} failed"
        os.set_blocking(read, False)  # a killed process's children may still hold the pipe
        with open(read, "rb") as pipe:
            said = pipe.read()
        for folder in (self.disk, self.volume):
            shutil.rmtree(folder / "filler", ignore_errors=True)
        return json.loads(said) if said else None

    def _act(self, action, at, fault):
        count, is_failing, said = 0, False, []

        def watch(event, args):
            nonlocal count, is_failing
            if event in EVENTS and not is_failing and str(args[0]).startswith(str(self.work)):
                count += 1
                if count == at:
                    is_failing = True
                    os.kill(os.getpid(), signal.SIGKILL) if fault == "kill" else self._fill_disks(at % 3)

        async def act():
            watchers = [AsksAboutWrites()] if action is hold else []
            async with Runtime(workspace=self.work, home=self.home, sandbox="embedded", watchers=watchers) as runtime:
                await action(runtime)

        handler = logging.Handler()
        handler.emit = lambda record: said.append(record.getMessage())
        logging.getLogger().addHandler(handler)
        sys.addaudithook(watch)
        asyncio.run(act())
        return count, said

    def _fill_disks(self, way):
        """Of bytes, or of inodes too."""
        for folder in (self.disk, self.volume)[: 1 + (way > 0)]:
            with suppress(OSError):
                (folder / "filler").mkdir()
                (folder / "filler/bytes").write_bytes(bytes(9 << 20))
            with suppress(OSError):
                for number in range(300 * (way == 2)):
                    (folder / f"filler/{number}").touch()


async def apply(runtime):
    await runtime.run_script(SCRIPT, session="s")


async def hold(runtime):
    await runtime.run_script(SCRIPT, session="s", approve=defer)


async def resume(runtime):
    await runtime.session("s").resume(True)


async def undo(runtime):
    await runtime.session("s").undo()


async def look(runtime):
    assert not (await runtime.call_tool("list_dir", {}, session="other")).is_error


def load_modules(trial):
    """Imports those that a trial's process needs, which would otherwise be most of each one's work."""

    async def use_all(runtime):
        for action in (apply, undo, look):
            await action(runtime)
        logging.warning(" ".join(sys.modules))

    with trial:
        _, said = trial.in_process(use_all)
    for name in said[-1].split():
        with suppress(ImportError):
            importlib.import_module(name)


def main(count, seed):
    steps = {"apply": (None, apply), "resume": (hold, resume), "undo": (apply, undo)}
    chance, endings, operations_in = random.Random(seed), Counter(), {}
    with tempfile.TemporaryDirectory() as top:
        os.environ["TMPDIR"] = tempfile.tempdir = top
        load_modules(trial := Trial(Path(top).resolve()))
        for operation, (first, action) in steps.items():
            with trial:
                before = trial.state()
                first and trial.in_process(first)
                operations_in[operation], _ = trial.in_process(action)
                if operation == "apply":
                    after = trial.state()
                    assert after["becomes-file"][0] == b"file"
                assert trial.state() == (before if operation == "undo" else after), operation

        for number in range(count):
            operation, fault = OPERATIONS[number % 3], FAULTS[number // 3 % 2]
            first, action = steps[operation]
            at, can_exchange = chance.randint(1, operations_in[operation]), chance.random() < 0.7
            case = f"fault {number}: {fault} at operation {at} of {operation}"
            with trial:
                first and trial.in_process(first)
                trial.in_process(action, at, fault, can_exchange=can_exchange)
                was_whole = {name: one for name, one in trial.state().items() if ".ethos-" not in name} in (
                    before,
                    after,
                )
                is_killed_again = chance.random() < 0.3
                if is_killed_again:
                    trial.in_process(look, chance.randint(1, 60), "kill", can_exchange=can_exchange)
                _, said = trial.in_process(look, can_exchange=can_exchange)
                odd = [name for name, one in trial.state().items() if one not in (before.get(name), after.get(name))]
                assert trial.state() in (before, after), f"{case} left a mixture, with {odd}: {said}"
                assert was_whole or is_killed_again or "was cut off" in " ".join(said), f"{case} was not told of"
                is_changed = trial.state() == after
                endings[f"{operation}, {fault}: {'as after' if is_changed != (action is undo) else 'as before'}"] += 1
                endings["half done until the next runtime"] += not was_whole
                trial.in_process(undo)
                assert trial.state() == before, f"{case} could not be undone"
                assert not (trial.work / ".ethos-state").exists(), f"{case} left something behind"
    print(json.dumps(dict(sorted(endings.items()))))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
