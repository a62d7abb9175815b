"""A file stays itself, and no change destroys what its author could not see."""

import os
import shutil
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing

import pytest

from ethos_runtime import defer
from ethos_runtime.testing import ScriptedModel, call
from ethos_runtime.workspace.changes.names import Names
from tests.support.file_faults import AsksAboutWrites
from tests.support.machine import require
from tests.support.workspaces import lay_out, snapshot

PATHS = "from pathlib import Path\n"
EDITS = [
    call("edit_file", path="a", old_string="old", new_string="new"),
    call("write_file", path="a", content="new"),
    call("replace", path="a", pattern="old", replacement="new", dry_run=False),
    call("run_code", code=PATHS + "Path('a').write_text('new')"),
    call("run_code", code=PATHS + "Path('tmp').write_text('new'); Path('tmp').replace('a')"),
    call("run_code", code="ethos.call('write_file', path='a', content='new')"),
]
KEY = "placeholder-0123456789-abcdef"


def identity(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def mark(path, mode):
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    path.chmod(mode)
    os.setxattr(path, "user.origin", b"\xff camera")
    os.utime(path, (10**9, 10**9))
    return identity(path)


@pytest.fixture
def converse(open_runtime):
    async def converse(*replies, **options):
        runtime = await open_runtime(model=(model := ScriptedModel(*replies, "Done.")), sandbox="embedded")
        await (session := runtime.session("s")).ask("Go", **options)
        return session, model.tool_results[-1].text

    return converse


@pytest.mark.parametrize("edit", EDITS)
async def test_an_edit_keeps_owner_mode_and_attributes_and_an_undo_the_time_too(converse, workspace, edit):
    lay_out(workspace, {"a": "old"})
    before = mark(file := workspace / "a", 0o640)
    session, _ = await converse(edit)
    assert file.read_text() == "new"
    assert identity(file) == before
    await session.undo()
    assert (file.read_text(), file.stat().st_mtime, identity(file)) == ("old", 10**9, before)


async def test_moved_files_and_folders_are_themselves_there_and_back(open_runtime, sandbox, workspace):
    lay_out(workspace, {"private/a": "a", "private/b": "b", "private/link": {"symlink": "a"}})
    before = {
        name: mark(workspace / "private" / name, mode) for name, mode in {"a": 0o600, "b": 0o604, "": 0o700}.items()
    }
    inode = (workspace / "private/a").stat().st_ino
    runtime = await open_runtime(sandbox=sandbox)
    await runtime.run_script(PATHS + "Path('private/b').write_text('B'); Path('private').rename('moved')", session="s")
    assert snapshot(workspace) == {"moved": None, "moved/a": b"a", "moved/b": b"B", "moved/link": "a"}
    for folder in (workspace / "moved", workspace / "private"):
        assert {name: identity(folder / name) for name in before} == before
        assert ((folder / "a").stat().st_ino, (folder / "a").stat().st_mtime) == (inode, 10**9)
        await runtime.session("s").undo()


async def test_a_private_folder_is_not_opened_by_taking_the_name_of_another(open_runtime, sandbox, workspace):
    lay_out(workspace, {"draft/a": "new", "current/a": "old"})
    (workspace / "draft").chmod(0o700)
    (workspace / "current").chmod(0o755)
    before, runtime = snapshot(workspace), await open_runtime(sandbox=sandbox)
    steps = ["Path('current').rename('old')\n", "Path('draft').rename('current')\n"]
    refused = await runtime.run_script(PATHS + "".join(steps))
    assert "A private folder was moved to current" in refused.text
    assert snapshot(workspace) == before
    for step in steps:
        await runtime.run_script(PATHS + step)
    assert ((workspace / "current").stat().st_mode & 0o777, (workspace / "current/a").read_text()) == (0o700, "new")


async def test_a_new_file_gets_the_group_that_its_folder_passes_on(converse, workspace):
    (workspace / "shared").mkdir()
    group = mark(workspace / "shared", 0o2775)[1]
    await converse(call("write_file", path="shared/deep/new", content=""))
    assert (workspace / "shared/deep/new").stat().st_gid == group
    assert list(snapshot(workspace)) == ["shared", "shared/deep", "shared/deep/new"]


@pytest.mark.parametrize("edit", EDITS[::3])
async def test_a_split_hard_link_is_told_of_and_an_undo_joins_it_again(converse, workspace, edit):
    lay_out(workspace, {"a": "old"})
    os.link(workspace / "a", workspace / "b")
    session, said = await converse(edit)
    assert "A hard link was split: a had other names too" in said
    await session.undo()
    assert (workspace / "a").samefile(workspace / "b")


async def test_a_link_is_removed_or_replaced_and_its_target_stays(open_runtime, sandbox, workspace, tmp_path):
    links = {"to-file": "src/a", "to-folder": "src", "broken": "nowhere", "outside": str(tmp_path), "by-tool": "src"}
    lay_out(workspace, {"src/a": "a"} | {name: {"symlink": target} for name, target in links.items()})
    before = snapshot(workspace)
    code = PATHS + "ethos.call('remove', path='by-tool')\n"
    code += "for name in ('to-file', 'to-folder', 'broken', 'outside'):\n    Path(name).unlink()\n"
    code += "Path('to-folder').mkdir(); Path('to-folder/a').write_text('new')"
    runtime = await open_runtime(sandbox=sandbox)
    result = await runtime.run_script(code, session="s")
    assert snapshot(workspace) == {"src": None, "src/a": b"a", "to-folder": None, "to-folder/a": b"new"}, result.text
    assert (await runtime.session("s").undo()).reason is None
    assert snapshot(workspace) == before


@pytest.mark.parametrize("edit", [*EDITS[:3], *EDITS[4:]])
async def test_overwriting_a_read_only_file_needs_approval(converse, workspace, edit):
    lay_out(workspace, {"a": "old"})
    (workspace / "a").chmod(0o444)
    assert "although it is marked as read-only" in (await converse(edit))[1]
    assert (workspace / "a").read_text() == "old"
    await converse(edit, approve=lambda call, reason: True)
    assert (workspace / "a").read_text() == "new"


async def test_an_approval_for_another_reason_does_not_cover_a_read_only_file(open_runtime, workspace):
    lay_out(workspace, {"a": "old"})
    (workspace / "a").chmod(0o444)
    runtime = await open_runtime(watchers=[AsksAboutWrites()])
    await runtime.call_tool("write_file", {"path": "a", "content": "new"}, session="s", approve=defer)
    (held,) = (await runtime.session("s").resume(True)).pending
    assert "marked as read-only" in held.reason and (workspace / "a").read_text() == "old"
    assert (await runtime.session("s").resume(True)).status == "completed"
    assert (workspace / "a").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("read_file", {"path": "a"}),
        ("run_code", {"code": "ethos.call('read_file', path='a')"}),
        ("edit_file", {"path": "a", "old_string": "mine", "new_string": "ours"}),
    ],
)
async def test_a_programs_call_does_not_show_the_model_a_file(open_runtime, workspace, name, args):
    lay_out(workspace, {"a": "old"})
    model = ScriptedModel(call("read_file", path="a"), "Read.", call("write_file", path="a", content="new"), "Done.")
    runtime = await open_runtime(model=model, sandbox="embedded")
    await runtime.session("s").ask("Read it.")
    (workspace / "a").write_text("mine")
    await runtime.call_tool("read_file", {"path": "a"}, session="s")
    assert not (await runtime.call_tool(name, args, session="s")).is_error
    await runtime.session("s").ask("Write it.")
    assert "has changed since it was last read" in model.tool_results[-1].text
    assert not (await runtime.call_tool("write_file", {"path": "a", "content": "its"}, session="s")).is_error


async def test_a_program_must_read_a_changed_file_again_but_not_after_its_own_change_or_undo(open_runtime, workspace):
    async def codes(*names):
        args = {"read_file": {"path": "a"}, "write_file": {"path": "a", "content": "new"}}
        return [(await runtime.call_tool(name, args[name], session="s")).code for name in names]

    lay_out(workspace, {"a": "old"})
    runtime = await open_runtime()
    await codes("read_file")
    (workspace / "a").write_text("mine")
    assert await codes("write_file", "read_file", "write_file") == ["conflict", None, None]
    await runtime.session("s").undo()
    assert (workspace / "a").read_text() == "mine"
    assert await codes("write_file", "write_file") == [None, None]


@pytest.mark.parametrize("edit", [*EDITS[::3], call("remove", path="a")])
async def test_a_file_that_a_program_is_writing_is_not_replaced(converse, workspace, edit):
    with open(workspace / "a", "a", buffering=1) as log:
        log.write("old\n")
        assert "Another program has a open for writing" in (await converse(edit))[1]
        log.write("later\n")
    assert snapshot(workspace) == {"a": b"old\nlater\n"}


@pytest.mark.bubblewrap
@pytest.mark.parametrize("journal", ["wal", "delete"])
async def test_a_live_database_can_be_read_in_any_way_and_is_never_replaced(open_runtime, workspace, journal):
    runtime = await open_runtime(sandbox="bubblewrap")
    script = (
        "import os, sqlite3\n{}\ndb = sqlite3.connect({}, isolation_level=None)\nprint(db.execute({!r}).fetchall())\n"
    )
    with closing(sqlite3.connect(workspace / "shop.db", isolation_level=None)) as live:
        live.executescript(f"pragma journal_mode = {journal}; create table t (n); insert into t values (1)")
        for address in ("'shop.db'", "'file:shop.db?mode=ro', uri=True"):
            for first, last in (("", "db.close()"), ("os.listdir()", "db.close()"), ("", "")):
                result = await runtime.run_script(script.format(first, address, "select * from t") + last)
                assert result.text == "[(1,)]", (address, first, last)
        insert = script.format("", "'shop.db'", "insert into t values (3)")
        assert (await runtime.run_script(insert)).code == "in_use"
        live.execute("insert into t values (2)")
    assert not (await runtime.run_script(insert)).is_error
    with closing(sqlite3.connect(workspace / "shop.db")) as db:
        assert db.execute("select * from t").fetchall() == [(1,), (2,), (3,)]


@pytest.mark.bubblewrap
async def test_a_database_that_the_host_has_open_keeps_its_locks(open_runtime, workspace):
    def read_elsewhere():
        code = "import sqlite3; db = sqlite3.connect('shop.db'); print(*db.execute('select n from t')); db.close()"
        return subprocess.check_output([sys.executable, "-c", code], cwd=workspace, text=True).strip()

    def descriptors():
        return sum(str(workspace) in os.path.realpath(f"/dev/fd/{number}") for number in os.listdir("/dev/fd"))

    runtime = await open_runtime(sandbox="bubblewrap")
    calls = [
        ("read_file", {"path": "shop.db"}),
        ("grep", {"pattern": "."}),
        ("copy", {"source": "shop.db", "destination": "copy", "overwrite": True}),
        ("remove", {"path": "shop.db"}),
        ("run_code", {"code": "import sqlite3; sqlite3.connect('shop.db').execute('select * from t')"}),
    ]
    with closing(sqlite3.connect(workspace / "shop.db", isolation_level=None)) as live:
        live.executescript("pragma journal_mode = wal; create table t (n); insert into t values (1)")
        its_own = descriptors()
        for tool, args in calls * 2:
            await runtime.call_tool(tool, args)
        assert descriptors() <= its_own + 2
        assert read_elsewhere() == "(1,)"
        live.execute("insert into t values (2)")
        assert read_elsewhere() == "(1,) (2,)"
    await runtime.call_tool(*calls[0])
    assert descriptors() == 0


@pytest.mark.bubblewrap
@pytest.mark.parametrize("approve", [lambda call, reason: True, defer])
async def test_a_time_that_a_script_sets_is_applied_and_undone(open_runtime, workspace, approve):
    lay_out(workspace, dict.fromkeys(("photo", "original", "run.sh", "edited"), "x"))
    for path in workspace.iterdir():
        os.utime(path, (1e9, 1e9))
    runtime = await open_runtime(sandbox="bubblewrap", watchers=[AsksAboutWrites()])
    code = "import os, shutil; os.utime('photo', (5e8, 5e8)); shutil.copy2('original', 'copy')\n"
    code += "os.chmod('run.sh', 0o755); open('edited', 'a').write('y')"
    await runtime.run_script(code, session="s", approve=approve)
    if approve is defer:
        await runtime.session("s").resume(True)
    times = {name: int((workspace / name).stat().st_mtime) for name in snapshot(workspace)}
    assert times.pop("edited") > 1.5e9
    assert times == {"photo": 5e8, "original": 1e9, "copy": 1e9, "run.sh": 1e9}
    assert "changed  photo (time set)" in await runtime.session("s").changes()
    await runtime.session("s").undo()
    assert {(workspace / name).stat().st_mtime for name in snapshot(workspace)} == {1e9}


async def test_names_that_are_not_utf8_are_edited_moved_and_put_back(open_runtime, sandbox, workspace):
    file, folder = os.fsdecode(b"caf\xe9"), os.fsdecode(b"\xff")
    lay_out(workspace, {file: "1", f"{folder}/in": "2"})
    before = snapshot(workspace)
    code = (
        PATHS
        + "for path in list(Path('.').rglob('*')):\n    if path.is_file(): path.write_text(open(path).read() * 2)\n"
    )
    code += "for path in list(Path('.').iterdir()): path.rename(path.name + '!')"
    runtime = await open_runtime(sandbox=sandbox)
    result = await runtime.run_script(code, session="s")
    assert snapshot(workspace) == {f"{file}!": b"11", f"{folder}!": None, f"{folder}!/in": b"22"}, result.text
    await runtime.session("s").undo()
    assert snapshot(workspace) == before


@pytest.mark.parametrize(
    "attempt",
    [
        [call("write_file", path="settings", content="KEY=[masked]\nPORT=81\n")],
        [call("run_code", code="open('settings', 'w').write('KEY=[masked]')")],
        [
            call("write_file", path="new", content="KEY=[masked]"),
            call("move", source="new", destination="settings", overwrite=True),
        ],
    ],
)
async def test_a_mask_never_replaces_its_secret(converse, workspace, monkeypatch, attempt):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    lay_out(workspace, {"settings": f"KEY={KEY}\nPORT=80\n"})
    assert "would put that word in its place" in (await converse(attempt))[1]
    await converse(call("edit_file", path="settings", old_string="PORT=80", new_string="# shown as [masked]"))
    assert (workspace / "settings").read_text() == f"KEY={KEY}\n# shown as [masked]\n"


@pytest.mark.parametrize("first", [call("read_file", path="a"), call("write_file", path="a", content="draft")])
@pytest.mark.parametrize("overwrite", [EDITS[1], *EDITS[3:], call("copy", source="b", destination="a", overwrite=True)])
async def test_a_file_that_changed_since_the_session_saw_it_is_not_overwritten(converse, workspace, first, overwrite):
    lay_out(workspace, {"a": "old", "b": "new"})
    await converse(first)
    (workspace / "a").write_text("x and an hour's work")
    edit = call("edit_file", path="a", old_string="x", new_string="y")
    assert "conflict" in (await converse(edit, overwrite))[1]
    assert (workspace / "a").read_text() == "y and an hour's work"
    await converse(call("read_file", path="a"), overwrite)
    assert (workspace / "a").read_text() == "new"


@pytest.mark.parametrize(
    "look",
    [
        call("read_files", paths=["long", "a"]),
        call("read_files", paths=["a"]),
        call("read_file", path="a"),
        call("read_file", path="a", offset=10**6),
        call("run_code", code="ethos.call('read_file', path='a', limit=1)\nopen('a', 'w').write('new')"),
    ],
)
async def test_a_read_that_stops_short_of_a_change_gives_no_right_to_overwrite_it(converse, workspace, look):
    lay_out(workspace, dict.fromkeys(["a", "long"], lines := "a line\n" * 50_000))
    await converse(call("read_file", path="a"))
    (workspace / "a").write_text(lines + "an hour's work")
    assert "conflict" in (await converse(look, EDITS[1]))[1]
    assert (workspace / "a").read_text() == lines + "an hour's work"
    await converse(call("read_file", path="a", offset=-10), EDITS[1])
    assert (workspace / "a").read_text() == "new"


@pytest.mark.parametrize(
    ("theirs", "look"), [(b"text", call("read_files", paths=["missing", "a"])), (b"\0", call("read_file", path="a"))]
)
async def test_a_read_that_shows_all_that_it_can_gives_that_right(converse, workspace, theirs, look):
    await converse(call("write_file", path="a", content="draft"))
    (workspace / "a").write_bytes(theirs)
    await converse(look, EDITS[1])
    assert (workspace / "a").read_text() == "new"


@pytest.mark.parametrize("how", ["rewind", "fork"])
async def test_a_read_that_has_left_the_history_gives_no_such_right(open_runtime, workspace, how):
    lay_out(workspace, {"a": "old"})
    model = ScriptedModel(*[call("read_file", path="a"), "Read."] * 2, EDITS[1], "Done.")
    await (session := (await open_runtime(model=model)).session("s")).ask("Read it.")
    (workspace / "a").write_text("an hour's work")
    again = await session.ask("Read it again.")
    if how == "fork":
        session = await session.fork(again.turn)
    else:
        await session.rewind(again.turn)
    await session.ask("Write it.")
    assert "conflict" in model.tool_results[-1].text
    assert (workspace / "a").read_text() == "an hour's work"


@pytest.fixture
def disk_that_ignores_case(tmp_path):
    """An exFAT disk, as a camera has. It has no links and no modes either."""
    tools = all(shutil.which(name, path="/usr/sbin") for name in ("mkfs.exfat", "mount.exfat-fuse"))
    require(None if tools and os.geteuid() == 0 else "mounting an exFAT disk needs root, exfatprogs and exfat-fuse")
    (image := tmp_path / "image").write_bytes(bytes(8 << 20))
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["/usr/sbin/mkfs.exfat", image], check=True, capture_output=True)
    subprocess.run(["mount", "-t", "exfat-fuse", "-o", "loop", image, disk], check=True, capture_output=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


async def test_two_spellings_of_a_name_are_one_file(open_runtime, disk_that_ignores_case):
    lay_out(work := disk_that_ignores_case, {"Photos/A.JPG": "a", "B.JPG": "b", "C.JPG": "c", "Notes": "0"})
    before = snapshot(work)
    calls = [
        call("run_code", code=PATHS + "Path('Photos/A.JPG').rename('Photos/a.jpg'); Path('Photos').rename('photos')"),
        call("run_code", code=PATHS + "assert Path('b.jpg').exists(); Path('B.JPG').rename('b.jpg')"),
        call("move", source="C.JPG", destination="c.jpg"),
        call("write_file", path="notes", content="1"),
        call(
            "run_code",
            code=PATHS + "Path('notes').write_text('3'); Path('NOTES').write_text(open('Notes').read() + '4')",
        ),
        call("run_code", code=PATHS + "Path('new').write_text('1'); Path('NEW').write_text('2')"),
    ]
    runtime = await open_runtime(model=(model := ScriptedModel(calls, "Done.")), workspace=work, sandbox="embedded")
    await runtime.session("s").ask("Tidy")
    assert "".join(result.text for result in model.tool_results[:-1] if result.is_error) == ""
    assert snapshot(work) == {"photos": None, "photos/a.jpg": b"a", "b.jpg": b"b", "c.jpg": b"c", "Notes": b"34"}
    assert "are one name on this disk" in model.tool_results[-1].text
    assert (await runtime.session("s").undo()).reason is None
    assert snapshot(work) == before


def test_two_unicode_forms_of_a_name_are_one_file_where_the_disk_says_so(tmp_path, monkeypatch):
    stored, typed = (str(tmp_path / unicodedata.normalize(form, "café")) for form in ("NFD", "NFC"))
    open(stored, "w").close()
    assert Names().of(typed) == typed
    lexists = os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: lexists(unicodedata.normalize("NFD", path)))
    assert Names().of(typed) == stored
