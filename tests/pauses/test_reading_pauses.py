"""The command line, the log's page and traces show a held call as held, and not as a failure."""

import pytest
from ethos_plugins.otel.spans import Tracker

from ethos_runtime import defer
from ethos_runtime.cli.progress import Progress
from ethos_runtime.testing import call


@pytest.fixture
async def log(open_shop):
    script = call("run_code", code="import ethos\nfor order in (1, 2): ethos.call('refund', order=order)")
    runtime, _ = await open_shop(script, "Refunded.")
    await runtime.session("s").ask("go", approve=defer)
    await runtime.session("s").resume(True, sender="boss")
    return [event async for event in runtime.events()]


async def test_the_log_and_its_page(log, quick_ethos):
    lines = quick_ethos("log", "--audience", "internal").stdout
    assert "paused: Waiting for an answer to 2 held calls (2 refund)." in lines
    assert lines.count("refund: ran (boss)") == 2
    assert "✗" not in lines
    page = quick_ethos("log", "--html", "-").stdout
    assert f"resumes {log[0].turn}" in page
    assert "2 inner calls" in page
    assert 'class="call failed"' not in page


async def test_progress_names_each_held_call(log):
    progress = Progress(verbose=True)
    shown = "\n".join(filter(None, map(progress.line, log)))
    assert shown.count("refund needs approval") == 2
    assert "✗" not in shown


async def test_each_span_has_its_parent_in_its_own_trace_and_none_is_an_error(log):
    _, spans = Tracker(content=True).after(log)
    known = {(span.trace, span.id) for span in spans}
    assert len(known) == len(spans)
    assert all((span.trace, span.parent) in known for span in spans if span.parent)
    assert not any(span.error for span in spans)
    assert [span.name for span in spans].count("execute_tool refund") == 4
