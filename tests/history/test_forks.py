"""A fork has the history before one turn, goes its own way, and is reached by erasure."""

from datetime import timedelta

import pytest

from ethos_runtime import Attachment, ConfigError, EthosError, Personality, defer, tool
from ethos_runtime.providers import Finish
from ethos_runtime.session.kinds import fork as forking
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel, call
from ethos_runtime.testing.store_samples import dumped
from tests.support.crashes import assert_valid_history


def echo(request):
    return " | ".join(message.text for message in request.messages if message.role == "user")


async def test_a_fork_goes_its_own_way_as_the_same_agent(open_runtime, store, tmp_path):
    runtime = await open_runtime(model=(model := ScriptedModel(*[echo] * 6)), tools=[], store=store)
    poet = Personality(id="default", instructions="Rhyme.")
    session = runtime.session("s", tenant="acme", personality=poet, workspace=tmp_path)
    first, second, _ = [await session.ask(text) for text in "abc"]
    events = [event async for event in runtime.events(session="s")]

    fork = await session.fork(second.turn, "other")
    assert [event async for event in runtime.events(session="s")] == events
    assert (await fork.ask("x")).text == "a | x"
    assert model.requests[-1].instructions == "Rhyme."
    assert (await session.ask("d")).text == "a | b | c | d"
    assert (await (await fork.fork(first.turn)).ask("y")).text == "y"
    assert (await runtime.session_info("other")).tenant == "acme"
    assert (await runtime.store.state("other"))["workspace"] == str(tmp_path)


async def test_it_has_what_the_model_saw_then(open_runtime):
    model = ScriptedModel(echo, Finish("refusal"), echo, echo, "A summary of all.", *[echo] * 9)
    session = (await open_runtime(model=model, tools=[])).session()
    a, refused = await session.ask("a"), await session.ask("refused")
    await session.rewind((await session.ask("slip")).turn)
    b = await session.ask("b")
    await session.compact()
    c = await session.ask("c")

    async def sees(turn):
        fork = await session.fork(turn.turn)
        await fork.ask("x")
        return (await fork.ask("y")).text

    assert await sees(refused) == await sees(b) == "a | x | y"
    assert "A summary of all. | x | y" in await sees(c)
    await session.rewind(a.turn)
    assert await sees(b) == "a | x | y"


async def test_it_has_the_files_and_values_of_that_time_and_no_pause(open_runtime):
    @tool(needs_approval=True)
    def refund() -> str:
        """Pay back."""

    replies = call("todo_add", content="first"), call("refund"), call("todo_add", content="later"), "Ok.", "Ok."
    personality = Personality(id="p", toolset=["todo_add", "refund", "read_file"])
    runtime = await open_runtime(model=(model := ScriptedModel(*replies)), tools=[refund], personality=personality)
    session = runtime.session()
    await session.ask("Go.", attachments=[Attachment(b"tea", "text/plain", "a.txt")], approve=defer)
    fork = await session.fork((await session.ask("More.")).turn)

    assert "later" not in str(state := await runtime.store.state(fork.id)) and "first" in str(state)
    assert [held.session for held in await runtime.pending()] == [session.id]
    await runtime.delete_session(session.id)
    path = (await fork.messages())[0].files[0].path
    assert "tea" in (await runtime.call_tool("read_file", {"path": path}, session=fork)).text
    await fork.ask("And now?")
    assert_valid_history(model.requests[-1].messages)
    assert "no answer to them will come here" in model.requests[-1].messages[-2].text


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_erasing_a_person_reaches_forks_of_forks(open_runtime, store, is_pruned):
    async def steered(_):
        await session.steer("anns-steer", sender="ann")
        return "Hm."

    runtime = await open_runtime(model=ScriptedModel("Ok.", steered, *["Ok."] * 4, echo), tools=[], store=store)
    session = runtime.session("s", tenant="acme")
    await session.ask("anns-words", sender="ann", attachments=[Attachment(b"anns-file", "text/plain", "a.txt")])
    await session.ask("Steered.", sender="bob", steerable_by="anyone")
    await session.ask("bobs-words", sender="bob")
    if is_pruned:
        await session.schedule("A job keeps its session from being removed.", cron="@yearly")
        assert (await runtime.prune(timedelta(0))).events
    last = await session.ask("Last.", sender="bob")
    fork = await session.fork(last.turn)
    second = await fork.fork((await fork.ask("Mine.", sender="bob")).turn)

    assert set(await runtime.forget_sender("ann", tenant="acme")) == {"s", fork.id, second.id}
    assert "anns-" not in (everything := "".join(await dumped(runtime.store)))
    assert '"attachment"' not in everything
    assert (await second.ask("x")).text.endswith(" | bobs-words | x")


async def test_an_erasure_while_it_is_being_made_leaves_no_fork(open_runtime, monkeypatch):
    runtime = await open_runtime(tools=[])
    session, take_in = runtime.session(), forking._take_in
    await session.add("anns-words", sender="ann")
    turn = (await session.add("Hello", sender="bob")).turn

    async def erased_first(*arguments):
        await runtime.store.forget_sender("ann")
        await take_in(*arguments)

    monkeypatch.setattr(forking, "_take_in", erased_first)
    with pytest.raises(StoreError, match="erased"):
        await session.fork(turn)
    assert "anns-" not in "".join(await dumped(runtime.store))


async def test_mistakes_are_named_and_harm_no_session(open_runtime):
    runtime = await open_runtime(tools=[])
    turn = (await runtime.session("s").add("Hello")).turn
    for name in ("taken", "deleted"):
        await runtime.session(name, tenant="acme").add("Mine")
    await runtime.delete_session("deleted")
    with pytest.raises(ConfigError, match="has no turn"):
        await runtime.session("taken").fork(turn)
    for name in ("taken", "s", "deleted"):
        with pytest.raises(EthosError, match=r"already|another tenant"):
            await runtime.session("s").fork(turn, name)
    with pytest.raises(StoreError, match="another tenant"):
        await runtime.session("s", tenant="acme").fork(turn)
    assert {info.id: info.message_count for info in await runtime.sessions()} == {"s": 1, "taken": 1}
