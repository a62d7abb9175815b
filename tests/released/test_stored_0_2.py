"""What 0.2 stored opens whole, and carries on. fixtures_0_2.py says what it holds."""

import fcntl
import shutil
from pathlib import Path

import pytest
from attrs import evolve

from ethos_runtime.testing import ScriptedModel
from tests.released.fixtures_0_2 import FILES_AFTER, FILES_BEFORE, SHOP, WORKSPACE, lay_out, refund, refunds
from tests.scale.test_transfer import within
from tests.support.crashes import assert_valid_history
from tests.support.machine import eventually

FIXTURES = Path(__file__).parents[1] / "fixtures" / "released-0.2"


@pytest.fixture
def open_shop(open_runtime, stored):
    async def open_shop(*replies):
        model = ScriptedModel(*replies)
        settings = {"personality": SHOP, "tools": [refund], "store": stored[0], "workspace": WORKSPACE}
        return await open_runtime(model=model, sandbox="embedded", **settings), model

    with open(f"{WORKSPACE}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lay_out(FILES_AFTER)
        refunds.clear()
        yield open_shop
        shutil.rmtree(WORKSPACE)


def files():
    found = {str(path.relative_to(WORKSPACE)): path for path in WORKSPACE.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in found.items() if not name.startswith(".")}


def test_every_record_is_still_there(exports):
    assert {"pause", "pause_files", "job", "attachment", "request", "file_changes"} <= {
        old["record"]["kind"] for old in exports[0] if "record" in old
    }
    for old, new in zip(*exports, strict=True):
        assert within(old, new), (old, new)


async def test_its_attachment_its_request_and_its_rewind_hold(open_shop):
    runtime, model = await open_shop("Here.")
    desk = runtime.session("desk", tenant="acme")
    first, _, urgent, *_ = await desk.messages()
    request = await runtime.request("desk", first.turn, 1)
    assert request.messages[0].text.startswith("How many orders?")
    assert "refund" in [tool.name for tool in request.tools]

    assert (await desk.ask("Which files?")).text == "Here."
    assert_valid_history(sent := model.requests[0].messages)
    assert "A-7,50" in sent[0].text
    assert urgent.text in [message.text for message in sent][2]
    assert "slip of the tongue" not in " ".join(message.text for message in sent)
    async with desk.call("read_file", {"path": first.files[0].path}) as turn:
        assert "A-7,50" in (await turn.wait()).output.text


async def test_its_pauses_resume(open_shop):
    runtime, model = await open_shop("Refunded.", "Restocked.")
    assert [held.tool for held in await runtime.pending()] == ["refund", "refund", "apply_changes"]
    assert (await runtime.session("refund", tenant="acme").resume(True)).text == "Refunded."
    assert "Refunded A-7." in model.requests[0].messages[-1].text
    assert (await runtime.session("restock").resume(True)).text == "Restocked."
    assert refunds == ["A-7", "B-2"]
    assert files() == FILES_AFTER | {"stock.csv": "tea,20\n"}
    assert await runtime.pending() == []


async def test_its_job_fires(open_shop):
    runtime, model = await open_shop("It is open.")
    async with runtime.scheduler(on_firing=(firings := []).append):
        await eventually(lambda: firings)
    assert [(firing.status, firing.text, firing.sender) for firing in firings] == [("completed", "It is open.", "ann")]
    assert "Open the shop." in model.requests[0].messages[-1].text


async def test_its_change_is_shown_and_undone(open_shop):
    session = (await open_shop())[0].session("edits")
    assert "-tea,3\n+tea,4" in await session.changes()
    assert (await session.undo()).status == "completed"
    assert files() == FILES_BEFORE
    assert not (WORKSPACE / "new").exists()


async def test_its_turns_are_replayed(open_shop, open_runtime, stored):
    runtime, _ = await open_shop()
    for replaying in (runtime, await open_runtime(store=stored[0], workspace=WORKSPACE, sandbox="embedded")):
        cases = [case async for case in replaying.replay(replies="recorded")]
        assert [case.skipped or case.differences for case in cases] == [[]] * 6
    strict = evolve(SHOP, deny_rules=["refund {"])
    cases = [case async for case in runtime.replay(replies="recorded", personality=strict)]
    assert [case.session for case in cases if case.changed] == ["refund", "restock"]
    assert (refunds, files()) == ([], FILES_AFTER)


async def test_its_sessions_are_forked(open_shop):
    runtime, model = await open_shop("Here.")
    desk = runtime.session("desk")
    fork = await desk.fork((await desk.messages())[2].turn)
    await fork.ask("And now?")
    assert [message.text[:8] for message in model.requests[0].messages] == ["How many", "There is", "And now?"]
    assert fork.id in await runtime.forget_sender("ann", tenant="acme")
