import io
import json
import re
from pathlib import Path

import attrs
import jsonschema_rs
import pytest

from ethos_runtime import EthosError, Personality, defer, tool
from ethos_runtime.events import UnknownEvent, event_schema, event_to_dict, read_jsonl
from ethos_runtime.events.codec import EVENT_TYPES
from ethos_runtime.testing import ScriptedModel, call

END = {"v": 1, "type": "turn_end", "session": "s", "turn": "t", "time": "2026-01-02T03:04:05Z", "audience": "user"}
END |= {"status": "completed", "text": "", "reason": None}
DOCS = Path(__file__).parents[2] / "docs"


def records(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


async def test_another_process_reads_filters_and_resumes_with_no_model_or_sandbox(record, ethos):
    live = [event for event in await record() if event.seq]
    await record("other")
    done = ethos("log", "--json", "-s", "shop", env={"ETHOS_MODEL": "gone:x", "DOCKER_HOST": "unix:///nonexistent"})
    stored = list(read_jsonl(io.StringIO(done.stdout)))
    assert [attrs.evolve(event, cursor=None) for event in stored] == live

    rest = records(ethos("log", "--json", "--after", stored[-3].cursor, "--audience", "user", "-t", "message,tool_end"))
    assert [(one["session"], one.get("tool")) for one in rest] == [
        ("shop", None),
        *(("other", tool) for tool in (None, "run_code", "clarify", "report", None)),
    ]


async def test_the_readable_form_is_one_safe_line_per_event(record, quick_ethos):
    live = [event for event in await record() if event.seq]
    lines = quick_ethos("log").stdout.splitlines()
    assert [line.split()[4] for line in lines] == [event.type for event in live]
    assert "\x1b" not in "".join(lines)
    assert any(re.search(r"#11 ✗ read_file .* not_found: ", line) for line in lines)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["-t", "tool_ends"], "Did you mean 'tool_end'?"),
        (["-t", "text_delta"], "not stored"),
        (["--after", "soon"], "not a cursor"),
    ],
)
def test_a_bad_filter_is_a_usage_error(quick_ethos, arguments, hint):
    done = quick_ethos("log", *arguments)
    assert done.returncode == 2
    assert hint in done.stderr


async def test_the_schema_fits_a_real_stream_of_every_type(record, quick_ethos, open_runtime):
    validator = jsonschema_rs.validator_for(json.loads(quick_ethos("log", "--schema").stdout), validate_formats=True)
    live = await record()

    @tool(needs_approval=True)
    def refund() -> None:
        """Pay back."""

    model = ScriptedModel(call("refund"), call("handoff", to="assistant"), "Done.")
    clerk = Personality(id="clerk", toolset=["refund"], handoffs=["assistant"])
    runtime = await open_runtime(model=model, personality=clerk, tools=[refund])
    await runtime.session("paused").ask("Pay.", approve=defer)
    resumed = await runtime.session("paused").resume(True)
    await runtime.session("paused").annotate(resumed.turn, {"rating": "up"})
    await runtime.session("paused").take_over(by="mo")
    await runtime.session("paused").hand_back()
    later = runtime.events(types=["pending", "pending_end", "annotation", "handoff", "take_over", "hand_back"])
    live += [attrs.evolve(event, cursor=None) async for event in later]
    assert {event.type for event in live} == set(EVENT_TYPES)
    for event in live:
        validator.validate(written := event_to_dict(event))
        for name in written.keys() - {"seq"}:
            may_lack = attrs.fields_dict(type(event))[name].metadata.get("added_later", False)
            assert validator.is_valid({key: value for key, value in written.items() if key != name}) == may_lack
            assert not validator.is_valid(written | {name: [1]})


def test_the_schema_fits_the_events_that_the_release_stored():
    lines = (Path(__file__).parents[1] / "fixtures/export-format-1.jsonl").read_text().splitlines()
    events = [record["event"] for record in map(json.loads, lines) if "event" in record]
    assert "usage" in {event["type"] for event in events}
    for event in events:
        jsonschema_rs.validate(event_schema(), event)


def test_the_schema_and_the_reader_both_go_on_past_unknown_types_and_fields():
    lines = [END | {"type": "applause", "claps": 3}, END | {"mood": "fine"}]
    assert all(jsonschema_rs.is_valid(event_schema(), line) for line in lines)
    unknown, known = read_jsonl(io.StringIO("\r\n\n".join(map(json.dumps, lines))))
    assert isinstance(unknown, UnknownEvent)
    assert unknown.fields["claps"] == 3
    assert known.status == "completed"


def test_a_last_line_that_is_still_being_written_is_left_out_wherever_it_was_cut():
    line = json.dumps(END | {"text": "{é}"}, ensure_ascii=False).encode()
    for cut in range(len(line)):
        assert len(list(read_jsonl(io.BytesIO(line + b"\n" + line[:cut])))) == 1


@pytest.mark.parametrize(
    "line",
    ["nonsense", "[]", {"text": 5}, *({"time": t} for t in ("then", "2026-01-02T03:04:05", "0001-01-01T00:00:00Z"))],
)
def test_a_line_that_is_no_event_is_named(tmp_path, line):
    (path := tmp_path / "log").write_text(f"{json.dumps(END)}\n{line if type(line) is str else json.dumps(END | line)}")
    with pytest.raises(EthosError, match=r"Line 2 of .*log is not an event"):
        list(read_jsonl(path))


def test_the_guide_lists_every_field_of_every_type():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)$", (DOCS / "reference/events.md").read_text(), re.MULTILINE))
    for name, cls in EVENT_TYPES.items():
        for field in attrs.fields_dict(cls):
            assert field in rows or f"`{field}`" in rows[name], f"{name}.{field}"
