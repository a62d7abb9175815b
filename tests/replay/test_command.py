"""`ethos replay`, its reports, and the tests that it saves."""

import asyncio
import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest
from attrs import evolve

from ethos_runtime import Attachment, ConfigError, Usage
from ethos_runtime.replay import Call, Run, saved
from ethos_runtime.replay.replay import Replay
from ethos_runtime.testing import call
from ethos_runtime.testing.store_samples import dumped
from tests.log.conftest import tab as tab
from tests.replay.conftest import replayed
from tests.replay.test_recorded_replies import LOOK, REFUND
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.manual import PATH, blocks
from tests.support.mutation import ROUNDS, mutants, reshaped

HOSTILE = '<img src=x onerror="document.title=1"></p></style><script>alert(1)</script>\x1b[2J\n1 turn: 0 changed'


def deny(home, rule):
    (home / "ethos.toml").write_text(f"[safety]\ndeny_rules = [{rule!r}]\n")


def run_pytest(folder, env=None):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True)


async def test_the_report_and_the_exit_status(open_shop, quick_ethos, home):
    assert (nothing := quick_ethos("replay", "--recorded")).returncode == 1
    assert "No stored turn" in nothing.stdout
    runtime = await open_shop(LOOK, "Found.", LOOK, REFUND, "Done.", "Hello.")
    await runtime.session("a").ask("Where is it?")
    refunded = await runtime.session("b").ask("Refund it.")
    stored = await dumped(runtime.store)
    assert (same := quick_ethos("replay", "--recorded")).returncode == 0
    assert "2 turns: 0 changed, 2 unchanged, 0 could not be replayed.\nThe replay cost nothing." in same.stdout

    deny(home, "refund")
    assert (text := quick_ethos("replay", "--recorded")).returncode == 1
    assert text.stdout.startswith(f"{refunded.turn} in b")
    assert any(
        '- refund {"order":"A-7"}' in line and "| - refund [refused]" in line for line in text.stdout.split("\n")
    )
    report = json.loads(quick_ethos("replay", "--recorded", "--json").stdout)
    assert [(case["session"], case["changed"]) for case in report["cases"]] == [("a", False), ("b", True)]
    assert report["cases"][1]["after"]["calls"][1]["outcome"] == "refused"
    assert await dumped(runtime.store) == stored

    await runtime.session("a").ask("Forget me.", sender="ann")
    await runtime.session("c").add("Hello")
    await runtime.delete_session("b")
    assert (skipped := quick_ethos("replay", "--recorded")).returncode == 1
    assert f"1: It has been erased. ({refunded.turn})" in skipped.stdout
    assert quick_ethos("replay", "--recorded", "--allow-skipped").returncode == 0
    assert quick_ethos("replay", "--recorded", "--allow-skipped", "-s", "b").returncode == 1


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--recorded", "-m", "openai:x"], "need no model"),
        (["--turn", "turn_1"], "may have been pruned"),
        (["--runtime", "bot"], "module:function"),
        (["--runtime", "nonesuch:make"], "No module named"),
        (["--runtime", "os:getcwd"], "must return a Runtime"),
        (["--html", "missing/page.html"], "Cannot write"),
    ],
)
def test_a_mistake_is_a_usage_error(quick_ethos, flags, problem, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    done = quick_ethos("replay", *flags)
    assert (done.returncode, problem in done.stderr, done.stdout) == (2, True, "")


async def test_another_models_cost_is_compared_and_capped(open_shop, quick_ethos, home):
    runtime = await open_shop(*[["Hello.", Usage(input_tokens=9, cost_usd=4)]] * 3)
    for _ in range(3):
        await runtime.session().ask("Hi.")
    (home / "ethos.toml").write_text('[models."openai:local"]\nprice = {input = 1, output = 0}\n')
    async with ChatServer(text_reply("Hi."), text_reply("Hi.")) as server:
        done = await asyncio.to_thread(quick_ethos, "replay", "--max-cost", "2", env=server.env)
    assert "3 turns: 0 changed, 2 unchanged, 1 could not be replayed.\n  1: The replay reached its cap" in done.stdout
    assert "$8.00 → $2.00 (-75%).\nThe replay used $2.00." in done.stdout


async def test_users_words_stay_text(open_shop, quick_ethos, home, workspace, tab):
    runtime = await open_shop(call("refund", order=HOSTILE), HOSTILE)
    await runtime.session("<b>s</b>", tenant="<i>t</i>").ask(HOSTILE, metadata={"<u>": HOSTILE})
    deny(home, "refund")
    text = quick_ethos("replay", "--recorded", "--html", "page.html").stdout
    assert ("\x1b" in text, "\n1 turn: 0 changed" in text) == (False, False)
    assert (workspace / "page.html").stat().st_mode & 0o777 == 0o600

    await tab.goto((workspace / "page.html").as_uri())
    assert await tab.locator("body img, body script, body b, body i, body u").count() == 0
    assert await tab.title() == "ethos replay: 1 changed"
    assert (await tab.locator(".asked").inner_text()).startswith(HOSTILE.partition("\x1b")[0])
    before, after = [await side.bounding_box() for side in await tab.locator(".side").all()]
    assert (before["y"], before["x"] < after["x"]) == (after["y"], True)


class Clerk(ChatServer):
    """It looks the order up, and then refunds it unless its prompt says when it may."""

    async def _answer(self, request):
        body = await request.json()
        plan = [calls_reply(("look_up", {"order": "A-7"})), calls_reply(("refund", {"order": "A-7"}))]
        plan = [*plan[: 1 if "only when" in str(body["messages"][0]) else 2], text_reply("It is on its way.")]
        self.replies.append(plan[sum(message["role"] == "tool" for message in body["messages"])])
        return await super()._answer(request)


async def test_the_guide_goes_from_a_thumbs_down_to_a_test_that_fails_and_then_passes(
    workspace, home, open_runtime, capsys
):
    program, better_prompt, from_python = blocks("replay")
    save, whole_week, recorded = blocks("replay", "sh")
    (workspace / "bot.py").write_text(program)
    home.mkdir()
    (home / "ethos.toml").write_text('[models."openai:local"]\nprice = {input = 0.01, output = 0}\n')
    async with Clerk() as server:
        env = server.env | {"PATH": PATH, "PYTHONDONTWRITEBYTECODE": "1"}
        how = {"cwd": workspace, "env": os.environ | env, "capture_output": True, "text": True}
        saving = await asyncio.to_thread(subprocess.run, ["bash", "-ec", save], **how)
        assert (saving.returncode, "hold users' words" in saving.stderr) == (0, True), saving.stderr
        for stored in (stores := list(home.glob("sessions.db*"))):
            stored.rename(workspace / stored.name)

        (file,) = (workspace / "tests/replays").iterdir()
        file.write_text(json.dumps(json.loads(file.read_text()) | {"expect": json.loads(blocks("replay", "json")[0])}))
        failing = await asyncio.to_thread(run_pytest, workspace, env)
        assert (failing.returncode, 'It calls refund {"order":"A-7"}.' in failing.stdout) == (1, True), failing.stdout

        old_prompt = next(line for line in program.splitlines(keepends=True) if line.startswith("PROMPT"))
        (workspace / "bot.py").write_text(program.replace(old_prompt, better_prompt))
        assert "1 passed" in (await asyncio.to_thread(run_pytest, workspace, env)).stdout
        assert not (home / "sessions.db").exists()

        for stored in stores:
            (workspace / stored.name).rename(stored)
        live = await asyncio.to_thread(subprocess.run, ["bash", "-ec", whole_week], **how)
        assert (live.returncode, "refund" in (workspace / "replay.html").read_text()) == (1, True), live.stderr
    played_back = await asyncio.to_thread(subprocess.run, ["bash", "-ec", recorded], **how)
    assert played_back.returncode == 0, played_back.stderr

    exec(from_python, names := {})
    await names["report"](await open_runtime(config={"safety": {"deny_rules": ["refund"]}}), None)
    assert "outcome='refused'" in capsys.readouterr().out


@pytest.fixture
async def saved_case(open_shop, tmp_path):
    def read_it(request):
        path = request.messages[0].text.split('path="')[1].split('"')[0]
        return call("run_code", code=f"import ethos\nethos.refund(order=open({path!r}).read())")

    runtime = await open_shop(LOOK, read_it, "It is Refunded.", more_tools=["run_code", "read_file"])
    await runtime.session().ask("Rembourse-moi ça.", attachments=[Attachment(b"A-7", "text/plain", "order.txt")])
    (case,) = await replayed(runtime, save=tmp_path / "tests")
    return runtime, case


async def test_a_saved_turn_needs_no_store_no_code_and_no_model(saved_case, home, tmp_path):
    runtime, case = saved_case
    # As an editor on Windows saves it.
    (file := Path(case.saved)).write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    edited = file.read_bytes()
    await replayed(runtime, save=file.parent)
    assert file.read_bytes() == edited
    env = {"ETHOS_HOME": str(other := tmp_path / "other"), "ETHOS_SANDBOX": "embedded"}
    other.mkdir()
    assert "1 passed" in (passing := run_pytest(file.parent, env).stdout)
    assert "has no personality 'clerk'" in passing
    deny(other, "refund {")
    assert "would be refused" in run_pytest(file.parent, env).stdout


async def test_each_part_of_an_expectation_can_fail(saved_case):
    case = saved_case[1]
    content = json.loads((file := Path(case.saved)).read_text())

    def failures(of=case, **expect):
        file.write_text(json.dumps(content | {"expect": expect}))
        return len(list(saved.load(file)[0].expect.failures(of)))

    refund = {"tool": "refund", "args": {"order": "A-7"}}
    assert failures(calls=["look_up", refund], never_calls=["pay"], says=["refunded"], status="completed") == 0
    assert failures(calls=["refund", "look_up"], never_calls=[refund], says=["sorry"], never_says=["is"]) == 4
    assert failures(calls=[refund | {"args": {"order": "B"}}], status="halted") == 2
    stopped = evolve(case, after=Run(calls=[Call(id="c", tool="ask", args={}, outcome="new")]))
    assert (failures(stopped, never_calls=["refund"]), failures(stopped, calls=["ask"], never_calls=["refund"])) == (
        1,
        0,
    )
    assert failures(evolve(case, skipped="No key."), never_calls=["pay"]) == 1
    for expect, problem in (({}, "expects nothing"), ({"never_call": ["refund"]}, "unknown field `never_call`")):
        with pytest.raises(ConfigError, match=problem):
            failures(**expect)


async def test_a_damaged_saved_turn_is_replayed_or_gives_a_config_error(saved_case):
    runtime, case = saved_case
    whole, outcomes = (file := Path(case.saved)).read_bytes(), set()
    reshapings = (json.dumps(value).encode() for value in reshaped(json.loads(whole), rounds=ROUNDS // 40))
    for data in chain(reshapings, mutants(whole, rounds=ROUNDS // 40)):
        file.write_bytes(data)
        try:
            turn, recording = saved.load(file)
            case = await Replay(runtime._services, runtime.workspace, replies="recorded").case_from(recording)
            list(turn.expect.failures(case))
            outcomes.add("replayed")
        except ConfigError:
            outcomes.add("refused")
    assert outcomes == {"replayed", "refused"}
