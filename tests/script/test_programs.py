"""bash, JavaScript and the programs that a script starts."""

import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta, timezone
from pathlib import Path

import pytest

from ethos_runtime import Verdict
from ethos_runtime.sandbox import bundle
from ethos_runtime.sandbox.guest import traps
from ethos_runtime.script import run_code
from tests.support.machine import require
from tests.support.turns import printed
from tests.support.workspaces import lay_out, snapshot


@pytest.fixture
async def runtime(open_runtime, full_sandbox):
    return await open_runtime(sandbox=full_sandbox)


async def test_every_runtime_has_the_time_zone_of_the_settings(open_runtime, full_sandbox, monkeypatch):
    runtime = await open_runtime(sandbox=full_sandbox, config={"schedules": {"timezone": "Asia/Kathmandu"}})
    assert (await runtime.run_script("date +%z", runtime="bash")).text == "+0545"
    assert (await runtime.run_script("console.log(new Date().getTimezoneOffset())", runtime="js")).text == "-345"
    monkeypatch.setattr(run_code, "time_zone", lambda _: timezone(timedelta(hours=-3, minutes=-30)))
    assert (await runtime.run_script("import time; print(time.strftime('%z'))")).text == "-0330"


SHOUT = "for f in in/*.txt; do tr a-z A-Z < $f > $f.up; done; rm -f old.md"
IN_EACH_RUNTIME = {
    "bash": SHOUT,
    "js": "const fs = require('fs'); fs.unlinkSync('old.md'); for (const f of fs.readdirSync('in')) "
    "fs.writeFileSync(`in/${f}.up`, (await fs.promises.readFile(`in/${f}`, 'utf8')).toUpperCase())",
    "python": f"import os; os.listdir('in'); assert not os.system({SHOUT!r})",
}


async def test_programs_read_the_workspace_and_their_changes_come_back(runtime, workspace):
    for language, code in IN_EACH_RUNTIME.items():
        shutil.rmtree(workspace / "in", ignore_errors=True)
        lay_out(workspace, {"in/a.txt": "a", "in/b.txt": "b", "old.md": "", ".gitignore": "in"})
        result = await runtime.run_script(code, runtime=language)
        assert result.data == {"created": ["in/a.txt.up", "in/b.txt.up"], "changed": [], "removed": ["old.md"]}
        assert (workspace / "in/b.txt.up").read_text() == "B", language


FILES = {"a.txt": "alpha\n", "run.sh": "echo ran", "fixed": "f", "d/x.txt": "x\n", "d/e/y.txt": "y\n", "own/key": "k"}
FILES |= {"link": {"symlink": "d/x.txt"}, "to-d": {"symlink": "d"}, "big": "line\n" * 200_000}
AS_ON_THE_HOST = [
    "find . -type f | sort | xargs cat | sha256sum; find . -type l | sort; find . -size +100k",
    "stat -c '%n %a' * d/*; stat -c '%n %s' big; test -x run.sh && test ! -e none && cat link to-d/e/../x.txt",
    "cd d/e && cat ../../a.txt /proc/self/cwd/y.txt && ln -s $PWD /tmp/l$$ && cat /tmp/l$$/../x.txt; rm /tmp/l$$",
    "cp -a d copy; cp -r own mine; tar cf - d fixed | (mkdir out; tar xf - -C out)",
    "sed -i s/a/A/ a.txt; echo more >> d/x.txt; : > big; chmod 700 run.sh",
    "mv d moved; cat moved/e/y.txt; mv a.txt b; mv big a.txt; wc -l a.txt; echo new > b; rm -r own",
    "rmdir d 2>&- || echo full; mkdir own 2>&- || echo there; mkdir -p d/e/f/g; mv a.txt d/e",
    "for n in 1 2 3 4; do grep -rc y d | sort > /tmp/$$.$n & done; wait; cat /tmp/$$.*; rm /tmp/$$.*",
]


def state(folder):
    return {name: (content, (folder / name).lstat().st_mode) for name, content in snapshot(folder).items()}


@pytest.mark.bubblewrap
async def test_commands_do_what_they_do_on_the_host(open_runtime, workspace, tmp_path):
    runtime = await open_runtime(sandbox="bubblewrap")
    for command in AS_ON_THE_HOST:
        for folder in (workspace, plain := tmp_path / "plain"):
            shutil.rmtree(folder, ignore_errors=True)
            lay_out(folder, FILES)
            for name, mode in {"run.sh": 0o755, "fixed": 0o444, "own": 0o700}.items():
                (folder / name).chmod(mode)
        expected = subprocess.check_output(["bash", "-c", command], cwd=plain, text=True, env={"PATH": os.defpath})
        result = await runtime.run_script(command, runtime="bash")
        assert not result.is_error, result.text
        assert (result.value.strip(), state(workspace)) == (expected.strip(), state(plain)), command


async def test_git_rg_and_jq_answer_with_no_approval_and_change_nothing(runtime, workspace):
    def git(*arguments, author="Ann"):
        identity = ["-c", f"user.name={author}", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *arguments], cwd=workspace, check=True, capture_output=True)

    require(None if all(map(shutil.which, ("git", "rg", "jq"))) else "git, ripgrep or jq is not installed")
    git("init")
    # Listings leave out the last two, which git must not take for deleted.
    lay_out(workspace, {"to-shop": {"symlink": "./shop/"}, ".npmrc": "fund=false", "shop/.env": "MODE=test"})
    for name in (".npmrc", "shop/.env"):
        os.utime(workspace / name, (1e9, 1e9))
    for number, author in enumerate(["Ann", "Bo", "Ann", "Ann"]):
        lay_out(workspace, {"shop/cart.py": f"def total():\n    return {number}\n", "a.json": '{"n": 7}', "same": "s"})
        git("add", ".")
        git("commit", "-m", "Work", author=author)
        if number == 1:
            git("gc")
    lay_out(workspace, {"a.json": '{"n": 88}', "new": ""})
    os.utime(workspace / "same", (1e9, 1e9))
    before = snapshot(workspace)
    history = """
        import collections, json, subprocess
        log = subprocess.check_output(["git", "log", "-s", "--format=%an", "-L", ":total:shop/cart.py"], text=True)
        print(json.dumps(collections.Counter(log.split()).most_common(1)))
    """
    assert await printed(runtime, history) == [["Ann", 3]]
    commands = "git status -s; git diff --name-only; rg -l total; jq .n a.json; python -c 'import shop.cart'"
    result = await runtime.run_script(commands, runtime="bash")
    assert result.value.splitlines() == [" M a.json", "?? new", "a.json", "shop/cart.py", "88"]
    assert (await runtime.run_script("git rm -q --cached same", runtime="bash")).code == "tool_blocked"
    assert snapshot(workspace) == before


async def test_a_program_meets_the_guards_for_just_the_files_that_it_opens(open_runtime, full_sandbox, workspace):
    class AsksAboutReads:
        def before_call(self, call):
            return Verdict.ask("It reads.") if call.tool == "read_file" else None

    def approve(call, reason):
        asked.append(call.args["path"])
        return call.args["path"] != "declined"

    lay_out(workspace, dict.fromkeys(("approved", "declined", "denied", "unopened"), "text"))
    config, asked = {"safety": {"deny_rules": ['"path":"denied"']}}, []
    runtime = await open_runtime(sandbox=full_sandbox, watchers=[AsksAboutReads()], config=config)
    result = await runtime.run_script(
        "ls -l >/dev/null; cat approved de* declined; true", runtime="bash", approve=approve
    )
    assert (result.value, asked) == ("text", ["approved", "declined"])
    assert "cat: denied: Permission denied" in result.text
    assert "2 paths could not be read or listed. The first was declined: Not approved" in result.text


async def test_programs_of_a_personality_with_no_file_tools_have_a_scratch_folder(
    open_runtime, full_sandbox, workspace
):
    lay_out(workspace, {"private": "text"})
    runtime = await open_runtime(sandbox=full_sandbox, toolset=["run_code"])
    result = await runtime.run_script("echo mine > a; cat a private; ls", runtime="bash")
    assert result.value == "mine\na\n"
    assert (await runtime.run_script("import path from 'path'; console.log(1)", runtime="js")).text == "1"


@pytest.mark.bubblewrap
async def test_native_code_and_the_later_scripts_of_its_process_see_the_workspace(open_runtime, workspace):
    lay_out(workspace, {"a": "first", "b": "second"})
    with closing(sqlite3.connect(workspace / "other.db")) as db:
        db.execute("create table t (n)")
    runtime = await open_runtime(sandbox="bubblewrap")
    attach = """import sqlite3; db = sqlite3.connect(":memory:"); db.execute("ATTACH 'other.db' AS o")
print(db.execute("select name from o.sqlite_master").fetchall())"""
    assert (await runtime.run_script(attach)).text == "[('t',)]"
    native = "import ctypes, os; os.stat('a'); libc = ctypes.CDLL(None); os.read(libc.open(b'a', 0), 9)"
    assert (await runtime.run_script(native, keep=True, session="s")).value == "b'first'\n"
    later = "os.stat('b').st_mode & 0o600, os.read(libc.open(b'b', 0), 9)"
    assert (await runtime.run_script(later, keep=True, session="s")).value == "(384, b'second')\n"


@pytest.mark.bubblewrap
async def test_a_program_reads_a_live_database_with_its_log_and_cannot_replace_it(open_runtime, workspace):
    runtime = await open_runtime(sandbox="bubblewrap")
    command = (
        """python -c 'import sqlite3; d = sqlite3.connect("db"); print(*d.execute("{}")); d.commit(); d.close()'"""
    )
    with closing(sqlite3.connect(workspace / "db", isolation_level=None)) as live:
        live.executescript("pragma journal_mode = wal; create table t (n); insert into t values (1)")
        assert (await runtime.run_script(command.format("select n from t"), runtime="bash")).text == "(1,)"
        assert (await runtime.run_script(command.format("delete from t"), runtime="bash")).code == "in_use"


@pytest.mark.bubblewrap
async def test_what_falls_short_for_a_program_is_named(open_runtime, workspace):
    lay_out(workspace, {"big": "x" * (3 << 20)})
    runtime = await open_runtime(sandbox="bubblewrap", config={"docker": {"view_mb": 2}})
    result = await runtime.run_script("du -k big; cat big 2>&- | wc -c", runtime="bash")
    assert result.value == "3072\tbig\n0\n"
    assert "big: The sandbox has no room for this file" in result.text
    absent = {
        "bash": "absent-tool big",
        "python": "import subprocess; subprocess.run(['absent-tool', 'big'])",
        "js": "require('child_process').execFileSync('absent-tool')",
    }
    for language, code in absent.items():
        notes = (await runtime.run_script(code, runtime=language)).data["notes"]
        assert notes == "The sandbox has no program called absent-tool."


@pytest.fixture
def no_traps(monkeypatch):
    """As on a kernel that lacks them."""
    source = bundle._source
    monkeypatch.setattr(
        bundle, "_source", lambda name: source(name).replace("_SET_MODE_FILTER = 1", "_SET_MODE_FILTER = 9")
    )
    monkeypatch.setattr(bundle, "_programs", bundle._programs.__wrapped__)


@pytest.mark.bubblewrap
async def test_without_traps_a_program_has_what_files_names_and_never_zeros(open_runtime, workspace, no_traps):
    lay_out(workspace, {"a/b/c.txt": "needle", "d.txt": "needle"})
    runtime, before = await open_runtime(sandbox="bubblewrap"), snapshot(workspace)
    assert (await runtime.run_script("find . -type f | wc -l", runtime="bash")).value == "2\n"
    assert (await runtime.run_script("cat d.txt", runtime="bash", files=["*.txt"])).value == "needle"
    assert (await runtime.run_script("", files=["*.nope"])).code == "not_found"
    assert "Name those that are needed in `files`" in (await runtime.run_script("grep -rs e .", runtime="bash")).text
    assert "were not copied in" in (await runtime.run_script("import os; os.system('cat d.txt')")).text
    for code in ("ln d.txt e.txt", "chmod u+r d.txt; cp d.txt e.txt", "chmod u+r d.txt; mv d.txt e.txt"):
        assert "never copied in" in (await runtime.run_script(code, runtime="bash")).error
    assert snapshot(workspace) == before


@pytest.mark.parametrize(("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_the_traps_have_the_kernels_numbers_for_both_machines(column, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip("the kernel's headers are not installed")
    numbers = {
        name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text())
    }
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    numbers.setdefault("fchmodat2", 452)  # it is newer than many headers
    calls = traps.CALLS | traps.ABSENT | {"seccomp": traps._SECCOMP}
    assert {name: call[column] for name, call in calls.items()} == {name: numbers.get(name) for name in calls}
