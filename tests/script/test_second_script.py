"""What is kept between a session's scripts spares the second some work, and changes nothing that it sees."""

import asyncio
import os
import random
from collections import Counter
from functools import partial

import pytest

from ethos_runtime import Verdict
from ethos_runtime.sandbox import framing
from ethos_runtime.sandbox.kept_pieces import KeptPieces
from ethos_runtime.workspace.view import folder_versions
from ethos_runtime.workspace.view.entries import ScriptWalker
from tests.support.turns import printed
from tests.support.workspaces import lay_out

pytestmark = pytest.mark.bubblewrap

SIZE = 2_000
TREE = {f"src/{folder}/{number}.txt": f"{folder}{number}".ljust(SIZE) for folder in "abc" for number in range(8)}
SWEEP = """
import json
from pathlib import Path
print(json.dumps({str(path): path.read_text().strip() for path in Path("src").rglob("*.txt")}))
"""
NAMES = "import json, os\nprint(json.dumps(sorted(os.listdir('src/a'))))"


@pytest.fixture
def work(monkeypatch):
    """How many bytes of files have been copied, and how many folders read. A folder is settled after 50 ms."""
    work, frames, read = Counter(), KeptPieces.frames, ScriptWalker.read

    def counted_frames(self, pieces):
        data = frames(self, pieces)
        work["bytes"] += sum(len(frame[2]) for frame in framing.FrameReader().feed(data) if len(frame[2]) >= SIZE)
        return data

    def counted_read(self, *arguments):
        work["folders"] += 1
        return read(self, *arguments)

    monkeypatch.setattr(KeptPieces, "frames", counted_frames)
    monkeypatch.setattr(ScriptWalker, "read", counted_read)
    monkeypatch.setattr(folder_versions, "_SETTLED_NS", 50_000_000)
    return work


@pytest.fixture
async def tree(workspace):
    lay_out(workspace, TREE)
    await asyncio.sleep(0.06)
    if not folder_versions.FolderVersions()._devices & {workspace.stat().st_dev}:
        pytest.skip("No listing is kept on this file system.")


@pytest.fixture
def sweep(workspace, tree, work):
    """Checks that a script reads what is on the disk, and gives the bytes and the folders that this took."""

    async def sweep(runtime, session="s", **options):
        work.clear()
        on_disk = {str(path.relative_to(workspace)): path.read_text().strip() for path in workspace.glob("src/*/*.txt")}
        assert await printed(runtime, SWEEP, session=session, **options) == on_disk
        return work["bytes"], work["folders"]

    return sweep


EVERYTHING = (len(TREE) * SIZE, 4)


async def test_a_second_script_copies_only_what_changed_and_its_reads_are_logged(
    open_runtime, full_sandbox, workspace, sweep
):
    runtime = await open_runtime(sandbox=full_sandbox)
    assert await sweep(runtime) == EVERYTHING
    assert await sweep(runtime) == (0, 0)
    before = (path := workspace / "src/b/3.txt").stat()
    path.write_text("same size and time".ljust(SIZE))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await sweep(runtime) == (SIZE, 0)
    events = [event async for event in runtime.events(types=["file_access"])]
    logged = Counter(path for event in events for path in event.paths)
    assert logged == dict.fromkeys([*TREE, "src", "src/a", "src/b", "src/c"], 3)


async def test_a_program_gets_a_large_file_again_from_what_is_kept(open_runtime, workspace, work):
    (workspace / "app.log").write_text("".join(f"line {number}\n" for number in range(600_000)))
    run = partial((await open_runtime(sandbox="bubblewrap")).run_script, runtime="bash", session="s")
    first = (await run("cksum app.log")).text
    assert work.pop("bytes") == int(first.split()[1])
    assert ((await run("cksum app.log")).text, work["bytes"]) == (first, 0)


async def test_a_second_script_sees_every_change_to_names(open_runtime, workspace, sweep):
    runtime, src = await open_runtime(sandbox="bubblewrap"), workspace / "src"

    def keeping_its_time(folder, name):
        before = folder.stat()
        (folder / name).write_text(name)
        os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))

    def swap(one, other):
        one.rename(src / "aside"), other.rename(one), (src / "aside").rename(other)

    for change in (
        partial(keeping_its_time, src / "a", "new.txt"),
        partial(swap, src / "a/0.txt", src / "b/1.txt"),
        partial(swap, src / "a", src / "c"),
        partial((src / "b/link.txt").symlink_to, "2.txt"),
        partial(swap, src / "b/link.txt", src / "b/4.txt"),
        (src / "c/5.txt").unlink,
    ):
        await sweep(runtime)
        change()
        await asyncio.sleep(0.06)
        await sweep(runtime)


async def test_a_folder_that_has_just_changed_is_read_each_time(open_runtime, sweep, monkeypatch):
    monkeypatch.setattr(folder_versions, "_SETTLED_NS", 3600 * 10**9)
    runtime = await open_runtime(sandbox="bubblewrap")
    assert (await sweep(runtime), await sweep(runtime)) == (EVERYTHING, (0, 4))


async def test_changes_that_were_not_applied_or_were_undone_leave_no_trace(open_runtime, workspace, sweep):
    runtime = await open_runtime(sandbox="bubblewrap", config={"safety": {"deny_rules": ["forbidden"]}})
    change = (
        SWEEP + "open('src/a/0.txt', 'r+').write('changed'); open('src/a/made.txt', 'w').write('forbid' + ENDING)\n"
    )
    run = partial(runtime.run_script, session="s")
    for code, options in (("ENDING = 'den'", {}), ("ENDING = 0", {}), ("ENDING = ''", {"write": False})):
        await run(code + change, **options)
        assert not (workspace / "src/a/made.txt").exists()
        assert (await sweep(runtime))[0] == 0
    assert not (await run("ENDING = ''" + change)).is_error
    assert (await sweep(runtime))[0] == SIZE
    await runtime.session("s").undo()
    assert (workspace / "src/a/0.txt").read_text() == TREE["src/a/0.txt"]
    await sweep(runtime)


async def test_a_kept_listing_follows_the_rules_of_the_script_that_asks(open_runtime, workspace, tree):
    lay_out(workspace, {"src/a/.env": "KEY=1"})
    await asyncio.sleep(0.06)
    runtime = await open_runtime(sandbox="bubblewrap")
    for remark in ("", "# .env", ""):
        assert (".env" in await printed(runtime, NAMES + remark, session="s")) == bool(remark)


class Closes:
    """Refuses `src/a` while it is closed, and anybody but Ann at any time."""

    is_closed = False

    def ignores(self, call):
        return self.before_call(call) is None

    def before_call(self, call):
        is_refused = call.args.get("path", "").startswith("src/a") and (self.is_closed or call.sender != "ann")
        return Verdict.block("It is closed.") if is_refused else None


async def test_what_is_kept_is_refused_as_any_other_file(open_runtime, full_sandbox, tree, work):
    runtime = await open_runtime(sandbox=full_sandbox, watchers=[watcher := Closes()])
    run = partial(runtime.run_script, session="s")
    assert not (await run(SWEEP, sender="ann")).is_error
    for sender in ("bo", "ann"):
        assert "PermissionError" in (await run("print(open('src/a/0.txt').read())", sender=sender)).text
        assert "PermissionError" in (await run(NAMES, sender=sender)).text
        assert "Permission denied" in (await run("cat src/a/0.txt", runtime="bash", sender=sender)).text
        watcher.is_closed = True


# How often some words are in the memory that the script's process starts with.
IN_MEMORY = """
import re
with open("/proc/self/maps") as maps, open("/proc/self/mem", "rb", 0) as memory:
    found = 0
    for start, end in re.findall(r"(?m)^(\\w+)-(\\w+) rw", maps.read()):
        for offset in range(memory.seek(int(start, 16)), int(end, 16), 4096):
            found += len(re.findall(b"only [f]or Ann", memory.read(4096)))
print(found)
"""


async def test_a_script_inherits_nothing_that_is_kept_and_no_scrap_of_another_senders(
    open_runtime, full_sandbox, workspace
):
    rows = 200_000
    lay_out(workspace, {"large.txt": "".join(f"only for Ann {number:100}\n" for number in range(rows))})
    run = partial(printed, await open_runtime(sandbox=full_sandbox), session="s")
    assert await run("print(len(open('large.txt').readlines()))", sender="ann") == rows
    assert await run(IN_MEMORY, sender="ann") < rows / 4
    assert await run(IN_MEMORY, sender="bo") == 0


async def test_another_session_and_a_script_after_an_erasure_start_afresh(open_runtime, sweep):
    runtime = await open_runtime(sandbox="bubblewrap")
    assert (await sweep(runtime), await sweep(runtime, "other")) == (EVERYTHING, EVERYTHING)
    await runtime.delete_session("other")
    assert (await sweep(runtime), await sweep(runtime)) == (EVERYTHING, (0, 0))


async def test_a_rewind_drops_what_is_kept(open_runtime, sweep):
    runtime = await open_runtime(sandbox="bubblewrap")
    await sweep(runtime)
    [start] = [event async for event in runtime.events(types=["turn_start"])]
    await runtime.session("s").rewind(start.turn)
    assert await sweep(runtime) == EVERYTHING


async def test_the_room_is_bounded_and_goes_to_what_scripts_read_now(open_runtime, workspace, work, monkeypatch):
    monkeypatch.setattr(framing, "KEPT_BYTES", 1 << 20)
    contents = {name: random.Random(name).randbytes(size << 18) for name, size in (("old", 6), ("new", 2))}
    lay_out(workspace, contents)
    runtime, copied = await open_runtime(sandbox="bubblewrap"), []
    for name in ("old", "old", "new", "new", "new"):
        assert await printed(runtime, f"print(sum(open('{name}', 'rb').read()))", session="s") == sum(contents[name])
        copied.append(work.pop("bytes", 0) >> 18)
    assert copied == [6, 2, 2, 2, 0]


async def test_a_script_that_ends_while_a_file_is_on_its_way_spoils_nothing(open_runtime, workspace):
    data = random.Random(0).randbytes(12 << 20)
    lay_out(workspace, {"large": data})
    runtime = await open_runtime(sandbox="bubblewrap")
    leaves = (
        "import threading, time\nthreading.Thread(target=open, args=['large'], daemon=True).start(); time.sleep(0.01)"
    )
    await runtime.run_script(leaves, session="s")
    assert await printed(runtime, "print(sum(open('large', 'rb').read()))", session="s") == sum(data)
