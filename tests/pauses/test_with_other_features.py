"""Where a pause meets steers, skills, rewinds and undo."""

import asyncio

import pytest

from ethos_runtime import defer
from ethos_runtime.testing import call


@pytest.mark.parametrize("answered_by", ["manager", None])
async def test_only_the_original_sender_steers_a_resume(open_shop, answered_by):
    asked, go_on = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        asked.set()
        await go_on.wait()
        return "refunded"

    runtime, _ = await open_shop(call("refund", order=1), slowly, "noted")
    session = runtime.session("s")
    await session.ask("refund it", sender="ann", approve=defer, steerable_by="sender")
    async with session.turn(resume=True, sender=answered_by) as turn:
        await asked.wait()
        theirs, anns = await session.steer("more", sender=answered_by), await session.steer("thanks", sender="ann")
        go_on.set()
        await turn.wait()
    assert not theirs
    assert anns


@pytest.mark.parametrize(("later_script", "saved"), [(None, ["print('approved')"]), ("print('other')", [])])
async def test_a_held_skill_save_saves_only_the_script_that_was_shown(open_shop, home, later_script, saved):
    runtime, model = await open_shop(
        call("run_code", runtime="python", code="print('approved')"),
        call("skill_save", name="report", description="Reports."),
        "done",
        rules={"toolset": ("run_code", "skill_view", "skill_save")},
    )
    session = runtime.session("s")
    await session.ask("keep it", sender="ann", approve=defer)
    if later_script:
        await runtime.run_script(later_script, session=session, sender="eve")
    await session.resume(True)
    assert [file.read_text() for file in home.rglob("main.py")] == saved
    assert ("Another script has run" in model.requests[-1].messages[-1].text) == bool(later_script)


async def test_undo_takes_back_the_files_that_a_resume_changed(open_shop, workspace, done):
    (workspace / "ledger.txt").write_text("old")
    code = "import ethos\nethos.call('refund', order=1)\nopen('ledger.txt', 'w').write('new')"
    script = call("run_code", runtime="python", code=code, write=True)
    runtime, _ = await open_shop([script, call("write_file", path="note.txt", content="paid")])
    await runtime.session("s").ask("refund it", approve=defer)
    assert await runtime.session("s").changes() == ""

    session = (await open_shop("done"))[0].session("s")
    await session.resume(True)
    assert done == ["refund 1"]
    assert "+new" in await session.changes()
    assert "+paid" in await session.changes()
    assert (await session.undo()).status == "completed"
    assert {file.name: file.read_text() for file in workspace.iterdir()} == {"ledger.txt": "old"}


async def test_the_approver_of_a_held_skill_save_is_shown_all_of_a_long_script(open_shop):
    code = "x = 1\n" * 2000 + "print('the last line')"
    runtime, _ = await open_shop(
        call("run_code", runtime="python", code=code),
        call("skill_save", name="report", description="Reports."),
        rules={"toolset": ("run_code", "skill_view", "skill_save")},
    )
    paused = await runtime.session("s").ask("keep it", approve=defer)
    assert paused.pending[0].reason.endswith(code)


@pytest.mark.parametrize("pause_stays", [True, False])
async def test_a_rewound_resume_does_not_leave_its_calls_looking_pending(open_shop, pause_stays):
    runtime, model = await open_shop(call("refund", order=1, note="a cracked vase"), "hello", "refunded", "yes")
    session = runtime.session("s")
    paused = await session.ask("refund it", sender="ann", approve=defer)
    between = await session.ask("hi", sender="bob")
    await session.resume(True)
    await session.rewind(between.turn if pause_stays else paused.turn)
    await session.ask("was it refunded?", sender="ann")
    seen = "\n".join(message.text for message in model.requests[-1].messages)
    assert (f"refund ({paused.pending[0].call_id}): ran." in seen) == pause_stays
    assert "a cracked vase" not in seen
