import shutil

import pytest

from ethos_runtime import ToolContext, Usage, tool
from ethos_runtime.providers import ProviderError, ThinkingChunk
from ethos_runtime.testing import ScriptedModel, call
from tests.support.machine import require

MARKUP = '</pre></div><img src="x" onerror="document.title=1"><script>document.title=1</script>\x1b[2J\u2028é'
SCRIPT = f"""# {MARKUP.replace(chr(0x2028), "")}
texts = [ethos.call("read_file", {{"path": f"{{n}}.txt"}}) for n in range(11)]
open("0.txt").close()
print(sum(text["ok"] for text in texts))"""


@pytest.fixture
def markup():
    """Text that would do harm if a page or a terminal took it for anything but text."""
    return MARKUP


@pytest.fixture
def record(open_runtime, workspace):
    """Runs a turn that has every type of event, closes its runtime, and gives the live events."""

    async def record(session="shop", **arguments):
        for number in range(10):
            (workspace / f"{number}.txt").write_text(MARKUP.ljust(1000, "x"))

        @tool(needs_approval=True)
        async def report(ctx: ToolContext) -> str:
            """Send a report."""
            ctx.attach(b"1,2", "text/csv", MARKUP)
            await runtime.session(ctx.session).steer("Be brief", sender="ada")
            return "sent"

        usage = Usage(input_tokens=1000, output_tokens=50, cache_read_tokens=200, cost_usd=0.01)
        model = ScriptedModel(
            ProviderError("server", 0),
            [ThinkingChunk("Hm"), "Counting.", call("run_code", runtime="python", code=SCRIPT), usage],
            [call("clarify", question="Send it?", options=["Yes", "No"]), usage],
            [call("report"), usage],
            [f"**Ten** files. ![x](http://127.0.0.1:9/x) [x](javascript:document.title=1)\n\n{MARKUP}", usage],
        )
        toolset = ["run_code", "read_file", "clarify", "report"]
        runtime = await open_runtime(model=model, toolset=toolset, tools=[report], sandbox="embedded", **arguments)
        answers = {"approve": lambda *_: True, "clarify": lambda *_: "Yes"}
        async with runtime.session(session).turn(MARKUP, sender=MARKUP, steerable_by="anyone", **answers) as turn:
            events = [event async for event in turn]
        assert turn.result.status == "completed", turn.result.reason
        await runtime.aclose()
        return events

    return record


@pytest.fixture
async def tab():
    from playwright.async_api import async_playwright

    require(None if (chromium := shutil.which("chromium")) else "chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        yield await browser.new_page()
        await browser.close()
