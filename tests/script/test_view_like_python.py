"""Each script prints and leaves in a view what it prints and leaves in plain Python, on a copy of the folder."""

import gzip
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from ethos_runtime import tool
from tests.support.workspaces import lay_out, snapshot

FILES = {"a.txt": "a", "d/x.txt": "x", "d/e/y.txt": "y", "run.sh": "true", "fixed.txt": "f", "own/key": "k", "<x>": "<"}
FILES |= {"links/file": {"symlink": "../a.txt"}, "links/folder": {"symlink": "../d"}, "lib.py": "X = 1"}
PRELUDE = "import os\nfrom pathlib import Path\n"

ON_EVERY_SANDBOX = {
    "overwrite and move": "Path('a.txt').write_text('new'); Path('a.txt').rename('b.txt')",
    "overwrite and remove": "Path('d/x.txt').write_text('new'); Path('d/x.txt').unlink(); print(os.listdir('d'))",
    "write through a link": "Path('links/file').write_text('new'); print(Path('a.txt').read_text())",
    "file to folder": "Path('a.txt').unlink(); Path('a.txt').mkdir(); Path('a.txt/in').write_text('in')",
    "file to empty folder": "Path('a.txt').unlink(); Path('a.txt').mkdir()",
    "folder to file": "Path('d/e/y.txt').unlink(); Path('d/e').rmdir(); Path('d/e').write_text('e')",
    "line ends": """Path('n').write_bytes(b'a\\r\\nb\\r')
print([Path('n').read_text(), open('n').read(), open('n', newline='').read()])""",
    "read, then move": "os.listdir('d'); open('d/x.txt').read(); os.rename('d', 'n'); print(open('n/x.txt').read())",
    "read, then replace": """os.listdir('.'); open('a.txt').read()
os.replace('run.sh', 'a.txt'); print(open('a.txt').read())""",
    "folder's time": "Path('d/x.txt').read_text(); os.listdir('d'); print(int(Path('d').stat().st_mtime))",
}
WITH_ALL_OF_PYTHON = {
    "access": "print([os.access(name, os.R_OK | os.W_OK) for name in ('a.txt', 'd', 'none')])",
    "modes": "print([os.stat(name).st_mode for name in ('fixed.txt', 'own')], os.stat('a.txt').st_blocks > 0)",
    "make writable": "os.chmod('fixed.txt', 0o644)",
    "move keeps modes": "os.rename('fixed.txt', 'moved.txt'); os.rename('own', 'mine')",
    "overwrite keeps the mode": "open('run.sh', 'w').close(); print(os.stat('run.sh').st_mode)",
    "unlock and list": "os.chmod('d', 0o755); print(sorted(os.listdir('d')))",
    "open a folder": "try: open('d', 'w')\nexcept OSError as error: print(type(error))",
    "link's text": "print(os.readlink('links/file'), os.readlink('links/folder'))",
    "link from /tmp": """import tempfile
with tempfile.TemporaryDirectory() as scratch:
    os.symlink(os.path.abspath('d'), scratch + '/d'); print(open(scratch + '/d/x.txt').read())""",
    "odd name": "print(open('<x>').read())",
    "run a file": "import runpy; print(runpy.run_path('lib.py')['X'])",
    "spawn": """import multiprocessing
if __name__ == '__main__':
    with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.map(os.path.getsize, ['d/x.txt']))""",
    "entries": "print([isinstance(entry, os.DirEntry) for entry in os.scandir('d')])",
}


def fill(folder):
    lay_out(folder, FILES)
    for name, mode in {"run.sh": 0o755, "fixed.txt": 0o444, "own": 0o700}.items():
        (folder / name).chmod(mode)
    os.utime(folder / "d", (10**9, 10**9))


def modes(folder):
    return {str(path.relative_to(folder)): oct(path.lstat().st_mode) for path in map(folder.joinpath, snapshot(folder))}


async def compare(runtime, workspace, plain, cases):
    for case, code in cases.items():
        for folder in (workspace, plain):
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
        expected = subprocess.check_output([sys.executable, "-BS", "-c", PRELUDE + code], cwd=plain, text=True)
        result = await runtime.run_script(PRELUDE + code, write=True)
        assert not result.is_error, f"{case}: {result.text}"
        assert result.value.strip() == expected.strip(), case
        assert snapshot(workspace) == snapshot(plain), case
        assert modes(workspace) == modes(plain), case


async def test_on_every_sandbox(open_runtime, sandbox, workspace, tmp_path):
    await compare(await open_runtime(sandbox=sandbox), workspace, tmp_path / "plain", ON_EVERY_SANDBOX)


@pytest.mark.bubblewrap
async def test_with_all_of_python(open_runtime, workspace, tmp_path):
    await compare(await open_runtime(sandbox="bubblewrap"), workspace, tmp_path / "plain", WITH_ALL_OF_PYTHON)


@pytest.mark.parametrize("case", ["file to folder", "folder to file"])
async def test_what_was_in_the_way_comes_back_when_the_change_fails(open_runtime, workspace, monkeypatch, case):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    fill(workspace)
    before = snapshot(workspace)
    monkeypatch.setattr("ethos_runtime.workspace.changes.commit._seal", full_disk)
    runtime = await open_runtime(sandbox="embedded")
    assert "No space left" in (await runtime.run_script(PRELUDE + ON_EVERY_SANDBOX[case], write=True)).error
    assert snapshot(workspace) == before


@pytest.mark.bubblewrap
async def test_what_cannot_work_as_in_plain_python_says_so(open_runtime, workspace):
    fill(workspace)
    runtime = await open_runtime(sandbox="bubblewrap")
    assert (
        "permissions. Unchanged: d." in (await runtime.run_script("import os; os.chmod('d', 0o700)", write=True)).text
    )
    across = "import os, tempfile; os.replace(tempfile.mkstemp()[1], 'a.txt')"
    assert "Use shutil.move" in (await runtime.run_script(across, write=True)).text


async def test_a_javascript_module_imports_the_workspaces_files(open_runtime, full_sandbox, workspace):
    lay_out(workspace, {"lib/sum.mjs": "export { two } from './two.mjs'", "lib/two.mjs": "export const two = 2"})
    runtime = await open_runtime(sandbox=full_sandbox)
    code = """import { two } from "./lib/sum.mjs"; import fs from "fs"; import { tools } from "ethos";
console.log(two, fs.readdirSync(".").join(), typeof tools)"""
    result = await runtime.run_script(code, runtime="js", write=True)
    assert result.text == "2 lib function\n[note] No file was changed."
    failed = await runtime.run_script("import fs from 'fs'\nthrow new Error('no')", runtime="js")
    assert "script.mjs:2:" in failed.data["stderr"]


@pytest.mark.bubblewrap
async def test_a_kept_script_leaves_whole_files_and_no_file_to_write_to_in_vain(open_runtime, workspace):
    fill(workspace)
    runtime = await open_runtime(sandbox="bubblewrap")
    code = """import gzip, tarfile, zipfile
archive = zipfile.ZipFile("o.zip", "w"); archive.writestr("in", "zipped")
packed = gzip.open("o.gz", "wt"); packed.write("packed")
tape = tarfile.open("o.tgz", "w:gz"); tape.add("a.txt")
plain = open("o.txt", "w")"""
    await runtime.run_script(code, keep=True, write=True)
    with zipfile.ZipFile(workspace / "o.zip") as archive, tarfile.open(workspace / "o.tgz") as tape:
        assert archive.read("in") == b"zipped"
        assert tape.getnames() == ["a.txt"]
    assert gzip.decompress((workspace / "o.gz").read_bytes()) == b"packed"
    assert "closed file" in (await runtime.run_script("plain.write('late')", keep=True, write=True)).text


@pytest.mark.bubblewrap
async def test_a_write_that_went_nowhere_fails_the_script(open_runtime, workspace):
    fill(workspace)
    runtime = await open_runtime(sandbox="bubblewrap", config={"docker": {"view_mb": 16}})
    replaced = "log = open('a.txt', 'a'); ethos.call('write_file', path='a.txt', content='tool'); log.write('lost')"
    assert "a.txt changed on the host while it was open" in (await runtime.run_script(replaced, write=True)).error
    full = "import os; open('big', 'wb').write(bytes(os.statvfs('.').f_bavail * 4096)); open('o.txt', 'w').write('x')"
    assert "view_mb" in (await runtime.run_script(full, write=True)).error
    assert not (workspace / "o.txt").exists()


async def test_adding_to_a_file_that_may_not_be_read_names_the_cause(open_runtime, workspace):
    fill(workspace)
    runtime = await open_runtime(sandbox="embedded", toolset=["run_code", "write_file"])
    assert (
        "the toolset needs read_file" in (await runtime.run_script("open('a.txt', 'a').write('b')", write=True)).error
    )
    assert (workspace / "a.txt").read_text() == "a"


async def test_the_same_change_made_meanwhile_by_someone_else_is_a_conflict(open_runtime, workspace):
    @tool(script_safe=True, read_only=True)
    def wait() -> str:
        """Meanwhile, another user adds one."""
        (workspace / "count").write_text("10")
        return "done"

    lay_out(workspace, {"count": "9"})
    runtime = await open_runtime(
        sandbox="embedded", tools=[wait], toolset=["run_code", "read_file", "write_file", "wait"]
    )
    code = (
        "count = int(open('count').read()); assert ethos.call('wait')['ok']; open('count', 'w').write(str(count + 1))"
    )
    assert (await runtime.run_script(code, write=True)).code == "conflict"
