"""Under `defer` a script plans, and one approval applies the plan."""

import shutil
from datetime import timedelta
from textwrap import dedent

import pytest

from ethos_runtime import Verdict, defer
from ethos_runtime.cli.preview import preview
from ethos_runtime.testing import call
from tests.support.workspaces import snapshot


async def plan(runtime, code, **options):
    return await runtime.run_script("import ethos, os\n" + dedent(code), session="s", approve=defer, **options)


class Asks:
    def __init__(self, tool):
        self.tool = tool

    def before_call(self, call):
        return Verdict.ask("it is watched") if call.tool == self.tool else None


async def test_every_change_after_a_gated_call_is_held_in_order(open_shop, done, workspace, sandbox):
    runtime, _ = await open_shop(sandbox=sandbox)
    code = """
        ethos.call('email', to='before')
        codes = {ethos.call('refund', order=order)['code'] for order in range(37)}
        print(*codes, ethos.call('stock')['data'], ethos.call('email', to='after')['code'])
        os.mkdir('out')
        for number in range(200):
            with open(f'out/{number}.txt', 'w') as file:
                file.write(f'receipt {number}')
        ethos.call('send_file', path='out/7.txt')
    """
    result = await plan(runtime, code, write=True)
    assert result.value == "pending 7 pending\n"
    assert done == ["email before"]
    assert list(workspace.iterdir()) == []
    pending = await runtime.pending()
    assert [held.tool for held in pending] == [*["refund"] * 37, "email", "apply_changes", "send_file"]
    changes = pending[-2].args["changes"]
    assert len(changes) == 200
    assert {"path": "out/7.txt", "action": "create", "bytes": 9, "content": "receipt 7"} in changes

    resumed = await runtime.session("s").resume(True)
    assert resumed.text.startswith("In all: 40 ran.")
    assert done == ["email before", *(f"refund {order}" for order in range(37)), "email after"]
    assert len(list((workspace / "out").iterdir())) == 200
    assert resumed.attachments[0].data == b"receipt 7"
    assert await runtime.store.records("pause_files") == []


async def test_held_changes_give_every_reason_to_ask(open_shop, workspace):
    class AsksOfEach:
        def before_call(self, call):
            return Verdict.ask(f"{call.args['path']} is watched") if call.tool == "write_file" else None

    (workspace / "ledger").write_text("old")
    (workspace / "ledger").chmod(0o444)
    runtime, _ = await open_shop(watchers=[AsksOfEach()])
    await plan(runtime, "for name in ['ledger', *map(str, range(29))]:\n    ethos.write_file(name, 'new')")
    (held,) = await runtime.pending()
    assert held.reason.startswith("ledger would be overwritten, although it is marked as read-only; ledger is watched")
    assert held.reason.endswith("17 is watched; and 11 more")


async def test_a_script_that_fails_holds_nothing(open_shop):
    runtime, _ = await open_shop()
    result = await plan(runtime, "ethos.call('refund', order=1)\nopen('a', 'w').write('x')\n1 / 0", write=True)
    assert "holds nothing" in result.text
    assert await runtime.pending() == []


@pytest.mark.parametrize("meanwhile", ["copied", "edited", "created"])
async def test_held_files_are_applied_whole_unless_one_has_changed(open_shop, workspace, tmp_path, meanwhile):
    (workspace / "a.txt").write_text("one\n")
    (workspace / "old.txt").write_text("old")
    runtime, _ = await open_shop(watchers=[Asks("write_file")])
    code = """
        text = open('a.txt').read()
        with open('a.txt', 'w') as first, open('b.bin', 'wb') as second:
            first.write(text + 'two\\n')
            second.write(bytes(range(256)))
        os.remove('old.txt')
    """
    await plan(runtime, code, write=True)
    (held,) = await runtime.pending()
    shown = {change["path"]: change for change in held.args["changes"]}
    assert shown["a.txt"]["diff"].endswith(" one\n+two\n")
    assert shown["old.txt"]["action"] == "remove"

    if meanwhile == "copied":  # as a deploy does
        shutil.copytree(workspace.rename(tmp_path / "earlier"), workspace)
    else:
        (workspace / ("a.txt" if meanwhile == "edited" else "b.bin")).write_text("theirs")
    before = snapshot(workspace)
    resumed = await runtime.session("s").resume(True)
    after = snapshot(workspace)
    assert after == ({"a.txt": b"one\ntwo\n", "b.bin": bytes(range(256))} if meanwhile == "copied" else before)
    assert ("conflict" in resumed.text) == (meanwhile != "copied")


@pytest.mark.bubblewrap
async def test_held_changes_show_each_mode_and_time_that_they_set(open_shop, workspace):
    for name, mode in {"run.sh": 0o644, "notes": 0o600, "tool": 0o755, "old": 0o644, "plain": 0o644}.items():
        (workspace / name).write_text(name)
        (workspace / name).chmod(mode)
    runtime, _ = await open_shop(watchers=[Asks("write_file")], sandbox="bubblewrap")
    code = """
        os.chmod('run.sh', 0o755)
        os.replace('tool', 'notes')
        os.utime('old', (0, 10**9))
        os.close(os.open('new.sh', os.O_CREAT, 0o700))
        open('plain', 'a').write('!')
    """
    await plan(runtime, code)
    (held,) = await runtime.pending()
    assert [line for line in preview(held)[0].text.splitlines() if line.startswith("+++")] == [
        "+++ new.sh (create, mode 700)",
        "+++ notes (move from tool, mode 600 to 755)",
        "+++ old (change, dated 2001-09-09T01:46:40+00:00)",
        "+++ plain (change)",
        "+++ run.sh (change, mode 644 to 755)",
    ]
    await runtime.session("s").resume(True)
    assert [(workspace / name).stat().st_mode & 0o777 for name in ("new.sh", "notes", "run.sh")] == [
        0o700,
        0o755,
        0o755,
    ]


@pytest.mark.bubblewrap
async def test_a_live_approval_shows_the_mode_and_time_that_a_script_sets(open_shop, workspace):
    def approve(call, reason):
        shown[call.args["path"]] = [part.text for part in preview(call)[1:]]
        return True

    for name in ("run.sh", "old", "plain"):
        (workspace / name).write_text(name)
        (workspace / name).chmod(0o644)
    runtime, shown = (await open_shop(watchers=[Asks("write_file")], sandbox="bubblewrap"))[0], {}
    code = "import os\nos.chmod('run.sh', 0o755)\nos.utime('old', (0, 10**9))\n"
    await runtime.run_script(code + "for name in ('plain', 'new'): open(name, 'a').write('!')", approve=approve)
    assert shown == {
        "run.sh": ['mode: "755"\nold_mode: "644"'],
        "old": ['modified: "2001-09-09T01:46:40+00:00"'],
        "plain": [],
        "new": [],
    }


@pytest.mark.parametrize("answer", [True, False])
@pytest.mark.parametrize(
    ("held", "code"),
    [
        ("write_file", "with open('a', 'w') as file:\n    file.write('new')"),
        ("run_code", "ethos.call('write_file', path='a', content='new')"),
    ],
)
async def test_a_file_made_read_only_while_a_script_is_held_is_asked_about(open_shop, workspace, held, code, answer):
    (file := workspace / "a").write_text("old")
    runtime, _ = await open_shop(watchers=[Asks(held)])
    await plan(runtime, code)
    (first,) = await runtime.pending()
    file.chmod(0o444)
    (again,) = (await runtime.session("s").resume(True)).pending
    assert "marked as read-only" in again.reason and again.call_id != first.call_id
    assert preview(again)[0].text.startswith("+++ a (change)") and file.read_text() == "old"
    assert (await runtime.session("s").resume(answer)).status == "completed"
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new" if answer else "old", 0o444)


@pytest.mark.parametrize("edited", [False, True])
async def test_a_held_file_tool_overwrites_its_own_plans_changes_but_nobody_elses(open_shop, workspace, edited):
    writes = [call("write_file", path="a.txt", content=text) for text in "abc"]
    runtime, _ = await open_shop(writes, *["Noted."] * 3, watchers=[Asks("write_file")])
    await runtime.session("s").ask("Write", approve=defer)
    await runtime.session("s").resume({(await runtime.pending())[0].call_id: True})
    if edited:
        (workspace / "a.txt").write_text("theirs")
    await runtime.session("s").resume(True)
    assert (workspace / "a.txt").read_text() == ("theirs" if edited else "c")


async def test_held_files_meet_todays_rules(open_shop, workspace):
    first, _ = await open_shop(watchers=[Asks("write_file")])
    await plan(first, "for name in 'ab': open(name, 'w').write(name + ' draft')", write=True)
    second, _ = await open_shop(rules={"deny_rules": ["b draft"]})
    assert "deny rule" in (await second.session("s").resume(True)).text
    assert list(workspace.iterdir()) == []


async def test_a_file_with_a_known_secret_is_not_held(open_shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-hunter2")
    runtime, _ = await open_shop()
    result = await plan(
        runtime, "ethos.call('refund', order=1)\nopen('a', 'w').write('-'.join(['hunter2'] * 2))", write=True
    )
    assert result.code == "cannot_hold"
    assert await runtime.pending() == []


async def test_a_read_that_needs_approval_is_refused(open_shop, workspace):
    (workspace / "a").write_text("private")
    runtime, _ = await open_shop(watchers=[Asks("read_file")])
    assert "cannot wait" in (await plan(runtime, "print(open('a').read())")).text


async def test_calls_after_a_deferred_one_wait_for_its_result(open_shop, done):
    runtime, _ = await open_shop()
    await plan(runtime, "ethos.call('scan', page=1)\nethos.call('email', to='ada')")
    scan, _ = (await runtime.session("s").resume(True)).pending
    assert done == ["scan 1"]
    await runtime.session("s").resume({scan.call_id: "scanned"})
    assert done == ["scan 1", "email ada"]


async def test_approving_a_script_does_not_approve_its_calls(open_shop, done):
    script = call("run_code", code="import ethos\nethos.call('refund', order=1)")
    runtime, _ = await open_shop(script, "ok", watchers=[Asks("run_code")])
    session = runtime.session("s")
    first = await session.ask("go", approve=defer)
    assert [held.tool for held in (await session.resume(True)).pending] == ["refund"]
    assert (await session.resume(True, turn=first.turn)).status == "failed"
    assert done == []
    assert (await session.resume(True)).text == "ok"
    assert done == ["refund 1"]


async def test_a_direct_change_does_not_overtake_a_held_one(open_shop, done, workspace):
    calls = [call("write_file", path="a", content="x"), call("remove", path="a"), call("email", to="ada")]
    runtime, _ = await open_shop(calls, watchers=[Asks("write_file")])
    paused = await runtime.session("s").ask("go", approve=defer)
    assert [held.tool for held in paused.pending] == ["write_file", "remove"]
    assert done == ["email ada"]


async def test_kept_variables_outlast_the_pause_and_held_files_do_not_show_early(open_shop, sandbox):
    code = "import ethos\ntotal = 41\nethos.call('refund', order=1)\nwith open('a', 'w') as file: file.write('x')"
    later = call("run_code", code="import os\nprint(total + 1, os.path.exists('a'))", keep=True)
    runtime, model = await open_shop(call("run_code", code=code, keep=True, write=True), later, "ok", sandbox=sandbox)
    await runtime.session("s").ask("go", approve=defer)
    await runtime.session("s").resume(False)
    assert model.tool_results[-1].text == "42 False"


@pytest.mark.parametrize("taken_by", ["rewind", "forget_sender"])
async def test_held_bytes_go_with_their_pause(open_shop, taken_by):
    runtime, _ = await open_shop(watchers=[Asks("write_file")])
    await runtime.session("s").add("hello", sender="bob")
    await plan(runtime, "with open('a', 'w') as file: file.write('x')", write=True, sender="ada")
    (held,) = await runtime.pending()
    await (runtime.session("s").rewind(held.turn) if taken_by == "rewind" else runtime.forget_sender("ada"))
    assert await runtime.pending() == []
    assert await runtime.store.records("pause_files") == []


async def test_pruning_takes_the_held_bytes_of_an_expired_pause_that_a_resume_made(open_shop):
    watchers = [Asks("run_code"), Asks("write_file")]
    first, _ = await open_shop(watchers=watchers)
    await plan(first, "with open('a', 'w') as file: file.write('x')", write=True)
    brief, _ = await open_shop(watchers=watchers, config={"limits": {"pause_timeout_s": 1e-6}})
    await brief.session("s").resume(True)
    await brief.session("s").schedule("This keeps the session.", cron="@yearly")
    assert len(await brief.store.records("pause_files")) == 1
    await brief.prune(timedelta(0))
    assert await brief.store.records("pause_files") == []
