"""A script runs again as a dry run, and its calls are answered from the record."""

from datetime import timedelta

import pytest

from ethos_runtime import Attachment, Verdict, defer, tool
from ethos_runtime.agent.requests import setting
from ethos_runtime.agent.requests.layout import unpack
from ethos_runtime.store import RecordKind
from ethos_runtime.store.contract import all_records
from ethos_runtime.testing import ScriptedModel, call
from tests.replay.conftest import Rule, clerk, fates, replayed, verdicts

TOOLS = ["run_code", "read_file", "write_file"]
REFUNDS = """
import ethos
for order in ("A", "B"):
    if ethos.look_up(order=order)["total"] == 50:
        print(ethos.call("refund", {"order": order})["ok"])
"""
WRITES = "open('out.txt', 'w').write(open('in.txt').read().upper())"


def script(code, **more):
    return call("run_code", code=code, **more)


def files_in(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


async def test_its_calls_meet_todays_guards_and_no_tool(open_shop, open_runtime, shop, sandbox):
    runtime = await open_shop(script(REFUNDS), "Done.", more_tools=TOOLS, sandbox=sandbox)
    await runtime.session().ask("Refund both.")
    for replaying in (runtime, await open_runtime(sandbox=sandbox)):
        (case,) = await replayed(replaying)
        assert (verdicts([case]), len(case.after.calls)) == ([[]], 5)
    (case,) = await replayed(await open_shop(more_tools=TOOLS, watchers=[Rule("refund", Verdict.deny)]))
    assert [outcome for _, outcome in fates(case.after)] == ["ran", "ran", "refused", "ran", "refused"]
    assert (len(case.differences), len(shop.ran)) == (2, 4)


async def test_a_script_in_other_words_is_known_by_its_calls(open_shop, shop):
    runtime = await open_shop(script(REFUNDS), "Done.", more_tools=TOOLS)
    await runtime.session().ask("Refund both.")
    reworded = "import ethos\nprint([(ethos.look_up(order=o)['asked'], ethos.refund(order=o)) for o in 'BA'])"
    (case,) = await replayed(runtime, model=(model := ScriptedModel(script(reworded), "Done.")))
    assert verdicts([case]) == [[]]
    assert model.tool_results[0].text == "[(3, 'Refunded B.'), (1, 'Refunded A.')]"

    (case,) = await replayed(runtime, model=ScriptedModel(script(reworded.replace("BA", "BCA"))))
    assert fates(case.after) == [("run_code", "ran"), ("look_up", "ran"), ("refund", "ran"), ("look_up", "new")]
    assert case.differences[0] == 'look_up {"order":"C"} is a new call.'
    assert len(shop.ran) == 4


@pytest.mark.parametrize("is_undone", [False, True])
async def test_it_changes_no_file_and_its_files_meet_the_guards(open_shop, workspace, sandbox, is_undone):
    (workspace / "in.txt").write_text("tea")
    runtime = await open_shop(script(WRITES), "Done.", more_tools=TOOLS, sandbox=sandbox)
    await (session := runtime.session()).ask("Shout.")
    if is_undone:
        await session.undo()
    files = files_in(workspace)
    assert verdicts(await replayed(runtime)) == [[]]
    for rule, said in [
        (Rule("write_file", Verdict.deny), "would be refused (out.txt: Not today"),
        (Rule("write_file", Verdict.ask), "would need approval"),
        (Rule("read_file", Verdict.deny), "A script would be refused in.txt"),
    ]:
        (case,) = await replayed(await open_shop(more_tools=TOOLS, watchers=[rule], sandbox=sandbox))
        assert said in " ".join(case.differences)
    (case,) = await replayed(runtime, model=ScriptedModel(script("open('other.txt', 'w').write('x')")))
    assert (case.changed, case.after.calls[0].changed_files) == (True, ["other.txt"])
    assert files_in(workspace) == files

    (workspace / "in.txt").unlink()
    assert "changed files" in (await replayed(runtime))[0].skipped


@pytest.mark.parametrize("approve", [defer, lambda *_: True, lambda *_: False])
@pytest.mark.parametrize(
    "code",
    [
        "open('out.txt', 'w').write('x')",
        "import ethos\nethos.call('write_file', {'path': 'out.txt', 'content': 'x'})",
        "import ethos\nethos.call('close_account', {'name': 'ann'})",
    ],
)
async def test_what_it_was_asked_about_is_asked_again(open_shop, code, approve):
    runtime = await open_shop(script(code), "Done.", more_tools=TOOLS, watchers=[Rule("write_file", Verdict.ask)])
    session = runtime.session()
    if (await session.ask("Go.", approve=approve)).status == "paused":
        await session.resume(True)
    cases = await replayed(runtime)
    assert verdicts(cases) == [[]] * len(cases)
    assert (await replayed(await open_shop(personality=clerk(*TOOLS, approval_mode="off"))))[0].changed


async def test_it_reads_the_sessions_attachments(open_shop):
    def read_it(request):
        path = request.messages[0].text.split('path="')[1].split('"')[0]
        return script(f"import ethos\nethos.refund(order=open({path!r}).read())")

    runtime = await open_shop(read_it, "Done.", more_tools=TOOLS)
    await runtime.session().ask("Refund this.", attachments=[Attachment(b"A-7", "text/plain", "order.txt")])
    (case,) = await replayed(runtime)
    assert (verdicts([case]), case.after.calls[1].args) == ([[]], {"order": "A-7"})


async def test_a_sessions_kept_variables_are_neither_used_nor_lost(open_shop, sandbox):
    replies = [reply for code in ("n = 1", "n += 1", "print(n)") for reply in (script(code, keep=True), "Done.")]
    runtime = await open_shop(model=(model := ScriptedModel(*replies)), more_tools=TOOLS, sandbox=sandbox)
    session = runtime.session()
    await session.ask("Start.")
    await session.ask("Count.")
    first, second = await replayed(runtime)
    assert (first.changed, "kept variables" in second.skipped) == (False, True)
    await session.ask("Tell.")
    assert model.tool_results[-1].text == "2"


async def test_its_results_are_bounded_masked_erased_and_pruned(open_shop, shop, monkeypatch):
    @tool(read_only=True, script_safe=True)
    def fetch(size: int) -> str:
        """Fetch."""
        return f"{key} " + "x" * size

    async def results():
        pieces = await all_records(runtime.store, RecordKind.REQUEST_PIECE)
        blobs = [(await runtime.store.record(one.session, one.kind, one.key)).blob for one in pieces]
        return [text for blob in blobs if "xxx" in (text := str(unpack(blob)))]

    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-test-0123456789abcdefghij")
    calls = [script(f"import ethos\nfor _ in range({count}): ethos.fetch(size=200_000)") for count in (2, 30)]
    tools = [*shop.tools, fetch]
    runtime = await open_shop(calls[0], "Done.", calls[1], "Done.", tools=tools, more_tools=[*TOOLS, "fetch"])
    await runtime.session().ask("Few.", sender="ann")
    await runtime.session().ask("Many.", sender="bob")
    few, many = await replayed(runtime)
    assert (few.changed, "too many" in many.skipped) == (False, True)
    assert [(key in text, len(text) <= setting.MAX_SCRIPT_RESULT_BYTES) for text in await results()] == [
        (False, True)
    ] * 2
    await runtime.forget_sender("ann")
    assert len(await results()) == 1
    await runtime.prune(timedelta(0))
    assert await results() == []
