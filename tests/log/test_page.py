import json
import re

from ethos_runtime import Personality
from ethos_runtime.cli.log import page_file
from ethos_runtime.events import event_to_dict
from ethos_runtime.providers import ProviderError
from ethos_runtime.testing import ScriptedModel, call


async def test_the_page_works_in_a_browser_and_text_stays_text(record, quick_ethos, workspace, tab, markup):
    await record(session="<i>shop</i>")
    assert quick_ethos("log", "--html", "log.html").returncode == 0
    fetched = []
    tab.on("request", lambda request: fetched.append(request.url))
    await tab.goto(address := (workspace / "log.html").as_uri())

    assert await tab.locator(".figure .value").all_inner_texts() == ["1", "14", "4,000", "200", "$0.0400"]
    kept = await tab.inner_text(".kept strong")
    assert await tab.inner_text(".said .answer strong") == "Ten"
    assert 'ethos.call("read_file"' in await tab.inner_text(".script > .inside > .source")
    inner = tab.locator(".inner > .call")
    assert await inner.count() == 11
    assert not await inner.first.is_visible()
    await tab.get_by_text("11 inner calls").click()
    await inner.last.locator("summary").click()
    error = await inner.last.locator(".caption").inner_text()
    returned = 10_000 + int(error.split()[2])
    result = "10\n[note] 1 of the script's tool calls failed: 1 not_found."
    assert kept == f"{returned - len(result):,} of {returned:,} characters"

    assert await tab.text_content(".said .prompt") == markup.replace("\x1b", "\\x1b")
    assert await tab.locator("script, img, i, a[href^=javascript]").count() == 0
    assert await tab.title() == "ethos log: <i>shop</i>"
    assert fetched == [address]

    await tab.evaluate("document.querySelectorAll('details').forEach((fold) => fold.open = true)")
    await tab.set_viewport_size({"width": 340, "height": 600})
    assert await tab.evaluate("document.documentElement.scrollWidth") <= 340
    light = await tab.evaluate(background := "getComputedStyle(document.body).backgroundColor")
    await tab.emulate_media(color_scheme="dark")
    assert await tab.evaluate(background) != light


async def test_a_page_can_be_made_from_json_lines(record, quick_ethos):
    lines = "".join(json.dumps(event_to_dict(event)) + "\n" for event in await record())
    assert "11 inner calls" in quick_ethos("log", "--from", "-", "--html", "-", input=lines).stdout


async def test_any_stretch_of_the_log_makes_a_page(record, quick_ethos):
    def page_of(lines):
        return quick_ethos("log", "--from", "-", "--html", "-", input="".join(lines)).stdout

    lines = [json.dumps(event_to_dict(event)) + "\n" for event in await record() if event.seq]
    for cut in range(0, len(lines), 3):
        assert ">unfinished<" in page_of(lines[: cut + 1]) or cut + 1 == len(lines)
        assert ">completed<" in page_of(lines[cut:])
    assert "No events match" in page_of([])


async def test_a_full_page_keeps_the_latest_events_and_says_so(open_runtime, quick_ethos, monkeypatch):
    model = ScriptedModel(call("delegate_task", task="Look"), "Early find", "Early answer", "Late answer")
    runtime = await open_runtime(model=model, toolset=["delegate_task"])
    await runtime.session("a").ask("Early question")
    last = await runtime.session("a").ask("Late question")
    turns = [event.turn async for event in runtime.events()]
    monkeypatch.setattr(page_file, "_MAX_PAGE_EVENTS", kept := turns.count(last.turn))
    html = quick_ethos("log", "-s", "a", "--html", "-").stdout
    assert f"{len(turns) - kept} earlier events did not fit" in html
    outside_requests = re.sub(r"<details.*</details>", "", html, flags=re.DOTALL)
    assert "Late question" in outside_requests
    assert "Late answer" in outside_requests
    assert "Early" not in outside_requests


async def test_a_delegated_turn_goes_under_its_call_and_counts_in_the_totals(open_runtime, quick_ethos):
    model = ScriptedModel(call("delegate_task", task="Look"), "Found it", "Done", "Elsewhere")
    runtime = await open_runtime(model=model, toolset=["delegate_task"])
    await runtime.session("a").ask("Go")
    await runtime.session("b").ask("Go")
    html = quick_ethos("log", "-s", "a", "--html", "-").stdout
    assert '<dd class="value">1</dd><dd>3 model requests, 1 delegated turn</dd>' in html
    assert html.index("delegate_task") < html.index("<p>Found it</p>") < html.index("<p>Done</p>")
    assert "Elsewhere" not in html


async def test_a_request_opens_from_its_row_and_what_repeats_is_shown_once(
    open_runtime, quick_ethos, workspace, tab, markup
):
    model = ScriptedModel(*["Yes."] * 20, ProviderError("bad_request"))
    runtime = await open_runtime(
        model=model, personality=Personality(id="p", instructions=f"Rule 7: {markup}", toolset=[])
    )
    for number in range(21):
        await runtime.session("a").ask(f"Question {number}.")
    html = quick_ethos("log", "--html", "-").stdout
    assert html.count("Rule 7") == 1
    assert html.count("Question 3.") == 2  # in its turn, and in the first request that held it
    assert "Rule 7" not in quick_ethos("log", "--html", "-", "--audience", "dashboard").stdout

    (path := workspace / "log.html").write_text(html)
    await tab.goto(path.as_uri())
    await (row := tab.locator("details.model").nth(3)).locator("summary").click()
    assert await row.locator(".sent pre").all_inner_texts() == ["Yes.", "Question 3."]
    await row.get_by_text("as in another step").click()
    assert await tab.locator(".texts pre").is_visible()
    assert await tab.locator(".texts pre").text_content() == f"Rule 7: {markup}".replace("\x1b", "\\x1b")
    assert "Question 20." in await tab.locator("details.remark").text_content()
    assert await tab.locator("script, img").count() == 0
