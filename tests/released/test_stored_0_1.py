"""What 0.1 stored opens whole, and carries on. fixtures_0_1.py says what it holds."""

import asyncio
from pathlib import Path

from ethos_runtime.providers import Image
from ethos_runtime.store import NoteKey
from ethos_runtime.testing import ScriptedModel
from tests.released.fixtures_0_1 import PHOTO, Archive
from tests.scale.test_transfer import within
from tests.support.crashes import assert_valid_history, assert_whole_log
from tests.support.machine import eventually

FIXTURES = Path(__file__).parents[1] / "fixtures" / "released"
ANN = NoteKey(personality="clerk", tenant="acme", sender="ann")


def test_every_record_is_still_there(exports):
    for old, new in zip(*exports, strict=True):
        assert within(old, new), (old, new)


async def test_workers_open_it_together_and_carry_on(stored, open_runtime):
    model, (store, _) = ScriptedModel("By van."), stored
    runtime, *_ = await asyncio.gather(*(open_runtime(model=model, tools=[], store=store) for _ in range(3)))
    listed = await runtime.sessions()
    tenants = {info.id: info.tenant for info in listed if not info.parent}
    assert tenants == {"post": "acme", "stamps": "globex", "late": None, "cut-off": None}
    assert [info.parent for info in listed if info.parent] == ["stamps"]

    post = runtime.session("post", tenant="acme")
    question, weighing, weight, *_ = await post.messages()
    assert question.sender == "ann"
    assert question.parts[1] == Image(data=PHOTO, media_type="image/png")
    assert weighing.parts[0].provider_data == {"signature": "c2ln"}
    assert weighing.parts[1].args == {"parcel": "P-1"}
    assert weight.parts[0].text == "P-1 weighs 3 kg"

    repeat = await post.ask("How heavy is this parcel?", key="m1")
    assert repeat.text == "It weighs 3 kg."
    assert repeat.usage.output_tokens == 9

    assert (await post.ask("How?")).text == "By van."
    (request,) = model.requests
    assert_valid_history(request.messages)
    seen = " ".join(message.text for message in request.messages)
    assert "Ann's parcel P-1 is 3 kg." in seen
    assert "On Monday." in seen
    assert "It weighs 3 kg." not in seen

    for session in (*tenants, "gone"):
        assert_whole_log([event async for event in runtime.events(session=session)])
    assert [end.status async for end in runtime.events(session="cut-off", types=["turn_end"])] == ["failed"]


async def test_search_notes_and_erasure_work_on_it(stored, open_runtime):
    runtime = await open_runtime(tools=[], store=stored[0])

    async def found(query, **where):
        return [hit.session for hit in await runtime.store.search(query, **where)]

    assert await found("parcel", tenant="acme") == ["post"]
    assert await found("parcel", tenant=None) == ["late"]
    assert await found("ZWÖLF 十", tenant="globex", session="stamps") == ["stamps"]
    assert await runtime.store.read_note(NoteKey(personality="clerk", tenant="acme")) == "Closed on Sundays.\n"
    assert await runtime.store.read_note(ANN) == "Lives in Lyon.\nSends P-1.\n"

    assert await runtime.delete_session("post")
    assert await found("parcel", tenant="acme") == []
    assert await runtime.store.read_note(ANN) == "Lives in Lyon.\n"


async def test_a_sink_resumes_at_its_cursor(stored, open_runtime):
    await open_runtime(tools=[], store=stored[0], plugins=[archive := Archive()])
    await eventually(lambda: archive.events)
    assert archive.events[0].text == "When does the parcel desk open?"
    assert {event.session for event in archive.events} == {"late", "cut-off"}


async def test_a_replay_says_why_it_cannot_use_its_turns(stored, open_runtime):
    cases = [case async for case in (await open_runtime(tools=[], store=stored[0])).replay(replies="recorded")]
    reasons = [*["not on record"] * 5, "has been erased", "not on record", "was interrupted"]
    assert [(case.changed, why in case.skipped) for case, why in zip(cases, reasons, strict=True)] == [(True, True)] * 8
