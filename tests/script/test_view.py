"""Ordinary Python on a script's private view of the workspace."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from textwrap import dedent

import pytest

from ethos_runtime import tool
from tests.support.turns import printed
from tests.support.workspaces import lay_out, snapshot


@pytest.fixture
async def runtime(open_runtime, sandbox):
    return await open_runtime(sandbox=sandbox)


@pytest.fixture
async def full(open_runtime, full_sandbox):
    return await open_runtime(sandbox=full_sandbox)


async def run(runtime, code, **options):
    return await runtime.run_script(dedent(code), **options)


async def test_open_and_pathlib_read_text_and_bytes_of_any_size(runtime, workspace):
    lay_out(workspace, {"a/b/c.txt": "é\n" * 3_000_000, "a/empty.txt": "", "raw.bin": bytes(range(256))})
    code = """
        import json, os
        from pathlib import Path
        print(json.dumps({
            "text": open("a/b/c.txt").read().count("é"),
            "bytes": list(Path("raw.bin").read_bytes())[250:],
            "empty": Path("a/b/../empty.txt").read_text(),
            "found": sorted([str(path) for path in Path(".").rglob("*.txt")]),
            "size": Path("raw.bin").stat().st_size,
            "exists": [os.path.exists("a/b"), os.path.exists("a/nope")],
        }))
    """
    assert await printed(runtime, code) == {
        "text": 3_000_000,
        "bytes": [250, 251, 252, 253, 254, 255],
        "empty": "",
        "found": ["a/b/c.txt", "a/empty.txt"],
        "size": 256,
        "exists": [True, False],
    }


async def test_a_listed_file_is_read_as_it_is_now_and_only_once(open_runtime, sandbox, workspace):
    @tool(script_safe=True, read_only=True)
    def meanwhile() -> None:
        (workspace / "to-folder").unlink()
        (workspace / "gone").unlink()
        lay_out(workspace, {"same": "same", "shorter": "s", "longer": "l" * 300_000, "to-folder/in": ""})

    lay_out(workspace, dict.fromkeys(("same", "shorter", "longer", "to-folder", "gone"), "four"))
    toolset = ["run_code", "read_file", "write_file", "list_dir", "meanwhile"]
    runtime = await open_runtime(sandbox=sandbox, tools=[meanwhile], toolset=toolset)
    code = """
        import json, os
        from pathlib import Path
        names = sorted(os.listdir("."))
        ethos.call("meanwhile")
        seen = {}
        for name in names:
            try:
                seen[name] = [len(open(name).read()), len(Path(name).read_bytes()), Path(name).stat().st_size]
            except OSError as error:
                seen[name] = type(error).__name__
        with open("same", "a") as file:
            file.write("!")
        print(json.dumps(seen))
    """
    assert await printed(runtime, code, write=True) == {
        "gone": "FileNotFoundError",
        "longer": [300_000] * 3,
        "same": [4] * 3,
        "shorter": [1] * 3,
        "to-folder": "IsADirectoryError",
    }
    assert (workspace / "same").read_text() == "same!"
    reads = [event.paths async for event in runtime.events(types=["file_access"]) if event.action == "read"]
    assert reads == [["longer", "same", "shorter"]]


async def test_more_small_files_than_the_embedded_sandbox_holds_in_memory(open_runtime, workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.sandbox.embedded.files._UNPLACED_BYTES", 10)
    lay_out(workspace, {name: name * 4 for name in "abcde"})
    runtime = await open_runtime(sandbox="embedded")
    code = "import os\nprint(*[open(name).read() for name in sorted(os.listdir('.')) * 2])"
    assert (await runtime.run_script(code)).text.split() == [name * 4 for name in "abcde"] * 2
    assert [event.paths async for event in runtime.events(types=["file_access"])] == [["."], list("abcde")]


async def test_a_missing_file_is_missing_and_files_are_no_calls(runtime, workspace):
    lay_out(workspace, {f"{number}.txt": "x" for number in range(120)})
    code = "print(sum([len(open(f'{n}.txt').read()) for n in range(120)]))"
    assert (await runtime.run_script(code)).text == "120"
    assert "FileNotFoundError" in (await runtime.run_script("open('nope.txt')")).data["stderr"]
    assert "FileNotFoundError" in (await runtime.run_script("open('no/folder.txt', 'w')")).data["stderr"]


EVERYDAY = """
    import glob, hashlib, json, multiprocessing, os, pkgutil, shutil, sqlite3, tarfile, zipfile
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    import helper, pack.inner
    def size(path):
        return len(Path(path).read_bytes())
    seen = {"imports": [helper.NAME, pack.inner.NAME, [one.name for one in pkgutil.iter_modules(pack.__path__)]]}
    with multiprocessing.get_context("fork").Pool(2) as pool:
        seen["forks"] = pool.map(size, ["deep/1.txt", "deep/er/2.txt"])
    with ThreadPoolExecutor(8) as pool:
        seen["threads"] = list(pool.map(size, [f"many/{n}" for n in range(30)]))
    seen["link"] = [open("to-file").read(), os.path.islink("to-folder"), sorted(os.listdir("to-folder"))]
    with tarfile.open("out.tar", "w") as archive:
        archive.add("bin")
    seen["tar"] = [(one.name, oct(one.mode), one.size) for one in tarfile.open("out.tar")]
    os.remove("out.tar")
    seen["zip"] = zipfile.ZipFile("in.zip").read("x").decode()
    with sqlite3.connect("shop.db") as db:
        db.execute("insert into t values (3)")
        seen["sql"] = db.execute("select sum(n) from t").fetchone()
    db.close()
    shutil.copytree("tree", "copy")
    os.rename("unlisted", "moved")
    shutil.rmtree("doomed")
    shutil.copy2("to-file", "/tmp/ethos-test-link-%d" % os.getpid(), follow_symlinks=False)
    os.remove("/tmp/ethos-test-link-%d" % os.getpid())
    seen["fwalk"] = sorted(name for _, _, names, _ in os.fwalk("pack") for name in names)
    shutil.move("old.txt", "deep/er")
    os.chmod("plain.sh", 0o755)
    with open("log.txt", "a") as log:
        log.write("two\\n")
    unclosed = open("unclosed.txt", "w")
    unclosed.write("flushed")
    os.makedirs("new/empty")
    seen["glob"] = sorted(glob.glob("**/*.txt", recursive=True))
    seen["walk"] = sorted((top, sorted(names)) for top, _, names in os.walk("."))
    print(json.dumps(seen))
"""


def everyday_folder(folder):
    files = {"helper.py": "NAME = 1", "pack/__init__.py": "", "pack/inner.py": "NAME = 2", "log.txt": "one\n"}
    files |= {"deep/1.txt": "1", "deep/er/2.txt": "22", "bin/run": "#!", "tree/a/b": "b", "unlisted/in/c.txt": "c"}
    files |= {"doomed/x/y": "y", "old.txt": "old", "plain.sh": "true"} | {f"many/{n}": "x" * n for n in range(30)}
    lay_out(folder, files)
    (folder / "bin/run").chmod(0o755)
    (folder / "tree/a/b").chmod(0o700)
    (folder / "to-file").symlink_to("deep/1.txt")
    (folder / "to-folder").symlink_to("deep/er")
    with zipfile.ZipFile(folder / "in.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("x"), "zipped")
    with closing(sqlite3.connect(folder / "shop.db")) as db, db:
        db.executescript("create table t (n); insert into t values (4)")


async def test_an_everyday_script_does_what_it_does_in_plain_python(full, workspace, tmp_path):
    for folder in (workspace, plain := tmp_path / "plain"):
        everyday_folder(folder)
    expected = subprocess.run(
        [sys.executable, "-B", "-c", dedent(EVERYDAY)], cwd=plain, capture_output=True, check=True
    )
    assert await printed(full, EVERYDAY, write=True) == json.loads(expected.stdout)
    assert snapshot(workspace) == snapshot(plain)


@pytest.mark.bubblewrap
async def test_sqlite_sees_commits_that_are_still_in_the_write_ahead_log(open_runtime, workspace):
    full = await open_runtime(sandbox="bubblewrap")
    with closing(sqlite3.connect(workspace / "live.db")) as db:
        db.executescript("pragma journal_mode = wal; create table t (n); insert into t values (7)")
        code = "import sqlite3; print(sqlite3.connect('live.db').execute('select n from t').fetchone()[0])"
        assert await printed(full, code) == 7


@pytest.mark.bubblewrap
async def test_the_view_hides_no_standard_module_and_keeps_its_caches(open_runtime, workspace):
    full = await open_runtime(sandbox="bubblewrap")
    lay_out(workspace, {"csv.py": "raise SystemExit(9)", "mine.py": "X = 1"})
    result = await full.run_script("import csv, mine, py_compile; py_compile.compile('mine.py')", write=True)
    assert result.data == {"created": [], "changed": [], "removed": []}


async def test_a_script_that_touches_no_file_asks_for_nothing(runtime, workspace):
    lay_out(workspace, {"a.txt": ""})
    assert (await runtime.run_script("import copy, json, pathlib, random; print(1)")).text == "1"
    assert [event async for event in runtime.events(types=["file_access"])] == []


CHANGE_ALL = """
    from pathlib import Path
    for path in sorted([str(one) for one in Path("src").iterdir()]):
        if FAIL and path == "src/199.txt":
            raise ValueError("before the last file")
        Path(path).write_bytes(Path(path).read_bytes().replace(b"old", b"newer"))
"""


async def test_a_change_to_200_files_is_exact_or_does_not_happen(runtime, workspace):
    files = {f"src/{number:03}.txt": b"old\r\n" for number in range(200)}
    files |= {"src/000.txt": b"an old line\n" * 450_000, "src/001.txt": "Zoë; old €".encode("cp1252")}
    lay_out(workspace, files)
    before = snapshot(workspace)
    failed = await runtime.run_script("FAIL = True" + dedent(CHANGE_ALL), write=True)
    assert "None of the script's changes to files were applied" in failed.data["notes"]
    assert snapshot(workspace) == before

    result = await runtime.run_script("FAIL = False" + dedent(CHANGE_ALL), write=True)
    assert result.data == {"created": [], "changed": sorted(files), "removed": []}
    assert "changed 200 (src/000.txt, src/001.txt, " in result.text
    assert {name: (workspace / name).read_bytes() for name in files} == {
        name: content.replace(b"old", b"newer") for name, content in files.items()
    }
    logged = [event async for event in runtime.events(types=["file_access"])]
    assert sorted(path for event in logged if event.action == "changed" for path in event.paths) == sorted(files)
    assert {path for event in logged if event.action == "read" for path in event.paths} == set(files)


async def test_a_script_that_times_out_changes_nothing(runtime, workspace):
    code = "from pathlib import Path\nPath('a.txt').write_text('x')\nwhile True: pass"
    assert (await runtime.run_script(code, write=True, timeout_ms=700)).code == "timeout"
    assert os.listdir(workspace) == []


@pytest.mark.parametrize("first", ["Path('a.txt').read_text()", "None"])
async def test_a_file_that_changed_on_the_host_is_a_conflict(open_runtime, sandbox, workspace, first):
    @tool(script_safe=True)
    def meddle() -> None:
        (workspace / "a.txt").write_text("somebody else's")

    lay_out(workspace, {"a.txt": "first"})
    toolset = ["run_code", "read_file", "write_file", "meddle"]
    runtime = await open_runtime(sandbox=sandbox, tools=[meddle], toolset=toolset)
    code = f"""
        from pathlib import Path
        {first}
        Path("b.txt").write_text("mine"); Path("a.txt").write_text("mine")
        ethos.call("meddle")
    """
    assert (await run(runtime, code, write=True)).code == "conflict"
    assert os.listdir(workspace) == ["a.txt"]
    assert (workspace / "a.txt").read_text() == "somebody else's"


async def test_a_file_that_changed_before_the_script_first_looked_is_not_replaced_unseen(
    open_runtime, sandbox, workspace
):
    @tool(script_safe=True, read_only=True)
    async def meanwhile() -> None:
        await asyncio.sleep(0.02)  # the kernel stamps files with a coarse clock
        (workspace / "a.txt").write_text("somebody else's")

    toolset = ["run_code", "read_file", "write_file", "meanwhile"]
    runtime = await open_runtime(sandbox=sandbox, tools=[meanwhile], toolset=toolset)
    replace = "\nimport pathlib; pathlib.Path('a.txt').write_text('mine')"
    assert (await runtime.run_script("ethos.call('meanwhile')" + replace, write=True)).code == "conflict"
    own_call = "ethos.call('write_file', path='a.txt', content='first')"
    assert (await runtime.run_script(own_call + replace, write=True)).data["changed"] == ["a.txt"]


async def test_a_cancelled_script_changes_nothing(runtime, workspace):
    code = "import pathlib\npathlib.Path('a.txt').write_text('x')\nethos.call('memory_read')\nwhile True: pass"
    session = runtime.session()
    async with session.call("run_code", {"code": code, "write": True}) as turn:
        async for event in turn:
            if event.type == "tool_end" and event.parent_id:
                await session.cancel()
    assert turn.result.status == "cancelled"
    assert os.listdir(workspace) == []


async def test_past_a_limit_on_files_the_error_names_it(runtime, workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.workspace.view.limits.MAX_FILES", 3)
    lay_out(workspace, dict.fromkeys("abcd", ""))
    reading = await runtime.run_script("for name in 'abcd':\n    open(name).read()")
    assert "One script may read 3 files" in reading.data["stderr"]
    writing = await runtime.run_script("for name in 'efgh':\n    open(name, 'w').close()", write=True)
    assert "One script may change 3 files" in writing.error
    assert sorted(os.listdir(workspace)) == list("abcd")


async def test_a_tool_is_refused_a_path_with_an_unapplied_change(runtime, workspace):
    lay_out(workspace, {"src/a.txt": "old", "src/b.txt": "old", "docs/c.txt": "old"})
    code = """
        import json
        from pathlib import Path
        Path("src/a.txt").write_text("new")
        calls = [
            ("read_file", {"path": "src/a.txt"}), ("grep", {"pattern": "old"}), ("list_dir", {"path": "src"}),
            ("read_file", {"path": "src/b.txt"}), ("grep", {"pattern": "old", "path": "docs"}),
        ]
        print(json.dumps([result.get("code") for result in ethos.call_many(calls)]))
    """
    assert await printed(runtime, code, write=True) == [*["unapplied_change"] * 3, None, None]


async def test_the_view_follows_what_tools_change(runtime, workspace):
    lay_out(workspace, {"a.txt": "old", "gone.txt": "", "sub/x": ""})
    code = """
        import json, os
        seen = [open("a.txt").read(), sorted(os.listdir(".")), os.listdir("sub")]
        ethos.call("write_file", path="a.txt", content="newer")
        ethos.call("write_file", path="sub/deep/b.txt", content="b")
        ethos.call("remove", path="gone.txt")
        seen += [open("a.txt").read(), sorted(os.listdir(".")), sorted(os.listdir("sub"))]
        print(json.dumps(seen))
    """
    result = await run(runtime, code, write=True)
    assert json.loads(result.value) == [
        *("old", ["a.txt", "gone.txt", "sub"], ["x"]),
        *("newer", ["a.txt", "sub"], ["deep", "x"]),
    ]
    assert result.data == {"created": ["sub/deep/b.txt"], "changed": ["a.txt"], "removed": ["gone.txt"]}


async def test_a_file_that_was_just_changed_is_sent_once_it_is_applied(runtime, workspace):
    lay_out(workspace, {"report.csv": "stale"})
    code = "import pathlib\npathlib.Path('report.csv').write_text('fresh')\n"
    code += "print(ethos.call('send_file', path='report.csv').get('code'))\n"

    async def attached(code, write):
        async with runtime.session().call("run_code", {"code": code, "write": write}) as turn:
            result = await turn.wait()
        return result.output, [file.data for file in result.attachments]

    assert (await attached(code, False))[1] == [b"fresh"]
    assert (workspace / "report.csv").read_text() == "stale"
    assert (await attached(code + "1 / 0", True))[1] == []
    assert (await attached(code, True))[1] == [b"fresh"]


async def test_a_file_that_does_not_fit_names_the_limit(open_runtime, workspace, full_sandbox):
    lay_out(workspace, {"big": bytes(3 << 20), "small": "ok", "medium": b"m" * 200_000})
    runtime = await open_runtime(sandbox=full_sandbox, config={"docker": {"view_mb": 2}})
    assert "Raise view_mb" in (await runtime.run_script("open('big')")).data["stderr"]
    assert "Raise view_mb" in (await runtime.run_script("true", runtime="bash", files=["big"])).error
    assert (await runtime.run_script("print(open('small').read())")).text == "ok"
    once_there_is_room = """
        import os, pathlib
        pathlib.Path("filler").write_bytes(bytes(os.statvfs(".").f_bavail * 4096 - 100_000))
        try:
            open("medium")
        except OSError as error:
            print(error.strerror)
        os.remove("filler")
        print(open("medium").read().count("m"))
    """
    said, count = (await run(runtime, once_there_is_room)).value.splitlines()
    assert "Raise view_mb" in said
    assert count == "200000"


async def test_the_view_is_at_the_workspaces_own_path(open_runtime, every_sandbox, tmp_path):
    runtime = await open_runtime(sandbox=every_sandbox)
    code = """
        import os
        from pathlib import Path
        here = Path({!r})
        (here / "out").mkdir(parents=True)
        (here / "out/b").write_text(open(here / "a").read())
        found = ethos.call("read_file", path=str(Path("a").resolve()))["value"]
        print(os.getcwd() == str(here), len(list(here.rglob("*"))), found)
    """
    (tmp_path / "link").symlink_to(tmp_path / "target")
    odd = tmp_path / "Ann's: 50% #1, é"
    for folder in (tmp_path / "target", odd):
        lay_out(folder, {"a": "text"})
    for folder in (tmp_path / "link", odd):
        result = await run(runtime, code.format(str(folder)), session=runtime.session("s", workspace=folder))
        assert result.value == "True 3 text\n", result.text
        assert (folder / "out/b").read_text() == "text"


async def test_a_workspace_among_the_sandboxs_own_folders_is_at_another_path_and_says_so(open_runtime, sandbox):
    runtime = await open_runtime(sandbox=sandbox, workspace="/usr/share", personality="reviewer")
    assert (await runtime.run_script("import os; print(os.getcwd(), os.path.isdir('doc'))")).text == "/workspace True"
    assert "relative paths" in (await runtime.run_script("open('/usr/share/a.txt')")).data["notes"]
