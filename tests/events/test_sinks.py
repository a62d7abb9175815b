"""Sinks get every stored event, and nothing that they do reaches a turn."""

import asyncio

import pytest

from ethos_runtime import ConfigError, hookimpl
from ethos_runtime.eventlog import sinks
from ethos_runtime.store import MemoryStore
from ethos_runtime.testing import ScriptedModel
from tests.support.machine import eventually


class Collector:
    """Each of its `faults` spoils one write."""

    def __init__(self, *faults, **attributes):
        self.faults, self.events = list(faults), []
        vars(self).update(attributes)

    async def write(self, events):
        if self.faults:
            await self.faults.pop(0)()
        self.events += events

    @property
    def answers(self):
        return [event.text for event in self.events if event.type == "turn_end"]


@pytest.fixture
def open_with(open_runtime):
    """Opens runtimes that share one store, as processes would."""
    store = MemoryStore()

    async def open_with(*given):
        class Plugin:
            @hookimpl
            def ethos_sinks(self):
                return given

        echo = ScriptedModel(*[lambda request: request.messages[-1].parts[0].text] * 9)
        return await open_runtime(plugins=[Plugin], store=store, model=echo, toolset=[])

    return open_with


async def say(runtime, *texts):
    for text in texts:
        assert (await runtime.session().ask(text)).status == "completed"


async def test_a_named_sink_gets_what_was_stored_while_it_was_away_and_an_unnamed_one_does_not(open_with):
    named, unnamed = Collector(name="audit"), Collector()
    for text, given in [("before", ()), ("one", (named, unnamed)), ("between", ()), ("two", (named, unnamed))]:
        runtime = await open_with(*given)
        await say(runtime, text)
        await runtime.aclose()
    assert named.answers == ["before", "one", "between", "two"]
    assert unnamed.answers == ["one", "two"]
    assert len(await runtime.store.sessions()) == 4


async def test_one_runtime_at_a_time_runs_a_named_sink_and_the_next_takes_over(open_with):
    early, late = Collector(name="audit"), Collector(name="audit")
    first, second = await open_with(early), await open_with(late)
    await say(second, "one")
    await eventually(lambda: early.answers)
    await first.aclose()
    await say(second, "two")
    await eventually(lambda: late.answers)
    assert early.answers == ["one"]
    assert late.answers == ["two"]


async def raises():
    raise OSError("the disk is full")


async def leaks_a_cancel():
    raise asyncio.CancelledError


async def hangs():
    await asyncio.Future()


@pytest.mark.parametrize("name", [None, "audit"])
@pytest.mark.parametrize("fault", [raises, leaks_a_cancel, hangs])
async def test_a_batch_that_was_not_taken_comes_again(open_with, monkeypatch, caplog, fault, name):
    monkeypatch.setattr(sinks, "_WRITE_SECONDS", 0.05)
    sink = Collector(fault, name=name)
    runtime = await open_with(sink)
    await say(runtime, "one", "two")
    await eventually(lambda: len(sink.answers) == 2)
    assert sink.events == [event async for event in runtime.events()]
    assert f"The sink {name or 'Collector'} failed" in caplog.text


async def test_each_outage_of_a_sink_is_one_warning(open_with, monkeypatch, caplog):
    monkeypatch.setattr(sinks, "_LONGEST_DELAY", 0.001)
    runtime = await open_with(sink := Collector())
    for outage in (1, 2):
        sink.faults += [raises] * 5
        await say(runtime, "hello")
        await eventually(lambda outage=outage: len(sink.answers) == outage)
        assert caplog.text.count("the disk is full") == outage
        await asyncio.sleep(0)


async def test_a_hung_sink_holds_up_no_turn_no_other_sink_and_no_close(open_with, monkeypatch):
    monkeypatch.setattr(sinks, "_DRAIN_SECONDS", 0.05)
    hung, healthy = Collector(hangs, name="audit"), Collector(audience="user")
    runtime = await open_with(hung, healthy)
    await say(runtime, "one", "two")
    await eventually(lambda: len(healthy.answers) == 2)
    await runtime.aclose()
    assert {event.audience for event in healthy.events} == {"user"}
    assert hung.events == []
    await open_with(hung)
    await eventually(lambda: hung.answers == ["one", "two"])


async def test_a_named_sink_that_keeps_failing_in_one_runtime_moves_to_another(open_with):
    cut_off, healthy = Collector(*[raises] * 99, name="audit"), Collector(name="audit")
    first, _ = await open_with(cut_off), await open_with(healthy)
    await say(first, "one")
    await eventually(lambda: healthy.answers == ["one"])


async def test_sinks_that_could_never_run_are_refused_at_the_start(open_with):
    with pytest.raises(ConfigError, match="Two sinks are named 'audit'"):
        await open_with(Collector(name="audit"), Collector(name="audit"))
    with pytest.raises(ConfigError, match="Unknown audience 'users'"):
        await open_with(Collector(audience="users"))
