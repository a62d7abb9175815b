import asyncio
import json
import re
import stat
from collections import Counter
from datetime import UTC, datetime, timedelta

from ethos_runtime import Personality, Usage, defer, tool
from ethos_runtime.cli.log import page_file
from ethos_runtime.events import event_to_dict
from ethos_runtime.providers import ProviderError
from ethos_runtime.testing import ScriptedModel, call
from tests.support.traffic import fill


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Pay back."""
    return "Paid."


@tool
async def track() -> str:
    """Find a parcel."""
    await asyncio.sleep(0.05)
    return "On its way."


def figures(html):
    return dict(re.findall(r'<dt>(.*?)</dt><dd class="value">(?:<span[^>]*>)?(.*?)<', html))


async def test_the_overview_says_what_happened_and_text_stays_text(open_runtime, quick_ethos, workspace, tab, markup):
    priced = Usage(input_tokens=100, output_tokens=10, cost_usd=0.25)
    model = ScriptedModel(
        [call("track"), call("made_up"), priced],
        ["It is on its way.", priced],
        ProviderError("auth"),
        [call("refund", order=markup), priced],
    )
    runtime = await open_runtime(model=model, tools=[refund, track])
    odd = '"><img src=x></select></script>'
    personality = Personality(id="billing", toolset=["refund"])
    await runtime.session("parcel", tenant="acme").ask("Where is it?", metadata={odd: markup})
    await runtime.session(odd, tenant=markup).ask(markup, sender=markup)
    await runtime.session("money", personality=personality).ask("Refund it.", approve=defer)
    assert quick_ethos("log", "--html", "log.html").returncode == 0
    path = workspace / "log.html"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    fetched, problems = [], []
    tab.on("request", lambda request: fetched.append(request.url))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error))
    await tab.goto(path.as_uri())

    assert await tab.locator(".figure .value").all_inner_texts() == ["3", "1", "3", "300", "30", "$0.7500"]
    assert (await tab.locator(".costs svg title").last.text_content()).endswith(": $0.7500")
    assert (await tab.locator(".turns svg title").last.text_content()).endswith(": 3 turns, 1 failed or halted")
    assert (await tab.inner_text(".cause summary")).split() == ["provider", "failed", "1"]
    assert await tab.locator(".tools td:first-child").all_inner_texts() == ["track"]
    assert "</pre></div><img" in await tab.inner_text(".approvals li")

    async def listed():
        return await tab.locator(".session:visible h3").all_inner_texts()

    assert await listed() == ["money", odd, "parcel"]
    await tab.fill("input", "WAY track")
    assert (await listed(), await tab.inner_text("[role=status]")) == (["parcel"], "1 of 3 sessions")
    await tab.fill("input", "")
    for facet, index, session in [("tenant", 1, odd), ("personality", 1, "money"), ("cause", 2, odd)]:
        await tab.select_option(f"select[name={facet}]", index=index)
        assert await listed() == [session]
        await tab.select_option(f"select[name={facet}]", index=0)
    await tab.select_option("select[name=status]", "failed")
    await tab.click(".approvals a")
    assert await tab.locator(":target .prompt").inner_text() == "Refund it."
    assert await tab.locator(":target").is_visible()

    assert (await tab.locator("script").count(), await tab.locator("img").count()) == (1, 0)
    assert (await tab.title(), fetched, problems) == ("ethos log: overview", [path.as_uri()], [])
    await tab.evaluate(
        "document.querySelectorAll('details').forEach((fold) => { fold.open = true; fold.hidden = false })"
    )
    await tab.set_viewport_size({"width": 340, "height": 600})
    assert await tab.evaluate("document.documentElement.scrollWidth") <= 340


async def test_a_long_index_grows_on_request(open_runtime, quick_ethos, workspace, tab):
    await fill((await open_runtime()).store, 240)
    quick_ethos("log", "--html", "log.html")
    await tab.goto((workspace / "log.html").as_uri())
    assert await tab.locator(".session:visible").count() == 50
    await tab.get_by_text("Show more").click()
    assert await tab.locator(".session:visible").count() == 60
    assert not await tab.get_by_text("Show more").is_visible()


async def test_the_overview_covers_the_turns_that_do_not_fit_on_the_page(open_runtime, quick_ethos, monkeypatch):
    runtime = await open_runtime()
    await fill(runtime.store, 400, days=400)
    monkeypatch.setattr(page_file, "_MAX_PAGE_EVENTS", 10)
    since = datetime.now(UTC) - timedelta(days=200)
    for flags, filters in [
        ([], {}),
        (["--tenant", "globex"], {"tenant": "globex"}),
        (["-p", "billing", "--status", "failed"], {"personality": "billing", "status": "failed"}),
        (["--since", since.isoformat()], {"since": since}),
    ]:
        turns = [turn async for turn in runtime.turns(**filters)]
        html = quick_ethos("log", "--html", "-", *flags).stdout
        shown = figures(html)
        assert shown["Turns"] == str(len(turns))
        assert shown["Failed turns"] == str(sum(turn.status == "failed" for turn in turns))
        causes = re.findall(r'class="name">(\w+)</span><span class="meta">.*?class="number">(\d+)<', html)
        assert {cause: int(count) for cause, count in causes} == Counter(turn.cause for turn in turns if turn.cause)
        assert f"{len(turns) * 7 - 10:,} earlier events did not fit" in html
        assert all(f'id="at-{turn}"' in html for turn in re.findall(r'href="#at-(\w+)"', html))
    whole = quick_ethos("log", "--html", "-").stdout
    assert figures(whole)["Cost"] == f"${(await runtime.usage()).cost_usd:.2f}"
    assert (whole.count('class="slot"'), whole.count("The last 120 days")) == (240, 2)


async def test_one_sessions_page_counts_its_failed_turns_and_has_no_script(open_runtime, quick_ethos):
    runtime = await open_runtime(model=ScriptedModel("Hi", ProviderError("auth")), tools=[])
    for _ in range(2):
        await runtime.session("s").ask("Go")
    html = quick_ethos("log", "--html", "-").stdout
    assert (figures(html)["Turns"], figures(html)["Failed turns"]) == ("2", "1")
    assert "<script" not in html


async def test_annotations_and_other_upkeep_are_not_counted_as_turns(open_runtime, quick_ethos):
    runtime = await open_runtime(model=ScriptedModel("Hi", "Hi", "Hi"), tools=[])
    await runtime.session("other").ask("Go")
    first, second = [await (session := runtime.session("s")).ask("Go") for _ in range(2)]
    await session.annotate(first.turn, {"rating": "poor"})
    await session.rewind(second.turn)
    await session.take_over(by="ann")
    await session.hand_back()
    await session.add("Thanks.")
    await session.add("You are welcome.", role="assistant")
    async with session.call("missing", {}) as turn:
        await turn.wait()
    html = quick_ethos("log", "--html", "-").stdout
    assert figures(html)["Turns"] == "6"
    assert re.findall(r'of-turns">(\d+)<', html) == ["5", "1"]
    assert all(text in html for text in ("and 4 for upkeep", ": 6 turns", "poor"))


async def test_a_file_gives_an_overview_that_claims_nothing_about_approvals(open_runtime, quick_ethos):
    runtime = await open_runtime()
    await fill(runtime.store, 8)
    for audience in ("internal", "user"):
        lines = [json.dumps(event_to_dict(event)) + "\n" async for event in runtime.events(audience=audience)]
        html = quick_ethos("log", "--from", "-", "--html", "-", input="".join(lines)).stdout
        assert figures(html)["Turns"] == "8"
        assert "A file cannot say which are open now" in html
