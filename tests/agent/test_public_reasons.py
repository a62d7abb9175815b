"""What a stranger is told of a failure names no address, no path and none of a provider's words."""

import pytest

from ethos_runtime import Halt, ProviderError
from ethos_runtime.providers import Finish
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel, call

PRIVATE = "org-acme at db.internal"
QUICK = {"retries": {"attempts": 2, "first_delay_s": 0}}


class Broken:
    def before_request(self, request):
        raise OSError(PRIVATE)

    def before_call(self, call):
        raise OSError(PRIVATE)


class BrokenLater:
    before_call = Broken.before_call


def failing(kind):
    return ProviderError(kind, message=PRIVATE)


@pytest.mark.parametrize(
    ("replies", "watchers"),
    [
        ([failing("auth")], []),
        ([failing("policy")], []),
        ([failing("a kind of its own")], []),
        ([["Half an ", failing("server")], "Whole."], []),
        ([RuntimeError(PRIVATE)] * 2, []),
        ([StoreError(PRIVATE)] * 2, []),
        ([Finish("refusal", PRIVATE)], []),
        ([], [Broken()]),
        ([call("list_dir"), "Done."], [BrokenLater()]),
    ],
)
async def test_the_cause_goes_to_the_log_alone(open_runtime, caplog, replies, watchers):
    runtime = await open_runtime(model=ScriptedModel(*replies), toolset=["list_dir"], watchers=watchers, config=QUICK)
    result = await runtime.session("s").ask("Hello")
    assert PRIVATE not in repr([result.reason, [event async for event in runtime.events(audience="user")]])
    assert PRIVATE in caplog.text


async def test_the_host_gets_the_path_that_the_user_does_not(open_runtime, tmp_path):
    runtime = await open_runtime(model=ScriptedModel(failing("auth")), tools=[])
    (gone := tmp_path / "release 41").mkdir()
    session = runtime.session("s", workspace=gone)
    first, again = [await session.ask("Hello", key="k") for _ in range(2)]
    assert first.detail == again.detail == PRIVATE
    gone.rmdir()
    result = await session.ask("Hello")
    assert "release 41" in result.detail
    assert "41" not in result.reason
    assert [event.message async for event in runtime.events(turn=result.turn, types=["notice"])] == [result.detail]


async def test_the_hosts_own_words_for_a_halt_are_passed_on(open_runtime):
    class Rules:
        def on_message(self, ctx, text):
            raise Halt("See https://example.org/rules.")

    runtime = await open_runtime(model=ScriptedModel(), tools=[], middleware=[Rules()])
    assert (await runtime.session().ask("Hello")).reason == "See https://example.org/rules."
