"""Nothing that a script was refused, or got only part of, goes unsaid."""

import sys
from pathlib import Path

import pytest

from ethos_runtime import tool
from ethos_runtime.sandbox.embedded.sandbox import MODULES
from ethos_runtime.testing import ScriptedModel, call
from tests.support.analysis import analysis_config
from tests.support.turns import printed
from tests.support.workspaces import lay_out

COUNT = "print(len([n for n in range(120) if ethos.call('echo', n=n)['ok']]))"


@tool(script_safe=True, read_only=True)
async def echo(n: int = -1, name: str = "", args: list[str] | None = None) -> list[object]:
    return [n, name, args]


@pytest.fixture
def open_echo(open_runtime, sandbox):
    return lambda **options: open_runtime(sandbox=sandbox, tools=[echo], toolset=["echo", "run_code"], **options)


async def test_calls_refused_by_the_cap_are_noted_and_max_calls_lifts_it(open_echo):
    runtime = await open_echo()
    result = await runtime.run_script(COUNT)
    assert result.value == "50\n"
    assert result.text.startswith("50\n[note] 70 of 120 tool calls were refused by the cap of 50. Pass a higher max")
    assert (await runtime.run_script(COUNT, max_calls=120)).text == "120"
    assert "70 of 120" in (await runtime.run_script(COUNT + "\n1 / 0")).data["notes"]


@pytest.mark.parametrize(
    ("limits", "made", "note"),
    [
        ({"max_calls_per_script": 100}, 100, "operator's ceiling"),
        ({"max_tool_calls_per_turn": 81}, 80, "40 tool calls were refused by the turn's budget"),
    ],
)
async def test_max_calls_stops_at_the_ceiling_and_the_budget(open_echo, limits, made, note):
    result = await (await open_echo(config={"limits": limits})).run_script(COUNT, max_calls=10**9)
    assert result.value == f"{made}\n"
    assert note in result.text


async def test_the_note_survives_output_that_is_cut(open_echo):
    result = await (await open_echo()).run_script(COUNT + "\nprint('x' * 50_000)")
    assert len(result.text) <= 10_000
    assert result.text.endswith("Pass a higher max_calls to run_code. The turn's budget has 379 of its 500 calls left.")


async def test_a_model_is_told_how_many_calls_failed(open_echo):
    code = "ethos.call('nope'); ethos.call('echo', n='a'); ethos.call('echo', n='b'); print('done')"
    runtime = await open_echo(model=(model := ScriptedModel(call("run_code", code=code), "Done.")))
    await runtime.session().ask("Go")
    told = "3 of the script's tool calls failed: 2 invalid_input, 1 not_available."
    assert model.tool_results[0].text == f"done\n[note] {told}"
    assert [event.notes async for event in runtime.events(types=["tool_end"], audience="user")] == [[told]]
    assert (await runtime.run_script(code)).text == f"done\n[note] {told}"


async def test_keywords_are_a_calls_arguments(open_echo):
    runtime = await open_echo()
    code = """
        import json
        results = [
            ethos.call("echo", n=1, name="a"), ethos.call("echo", {"n": 2}, name="b"), ethos.call("echo", args=["c"]),
            ethos.call(name="echo", args={"n": 3}), ethos.call("echo", {}, {}),
        ]
        print(json.dumps([result.get("data") or result["code"] for result in results]))
    """
    expected = [[1, "a", None], [2, "b", None], [-1, "", ["c"]], [3, "", None], "invalid_input"]
    assert await printed(runtime, code) == expected
    assert "'colour'" in (await runtime.run_script("ethos.call('echo', colour=1)")).text.replace('"', "'")


@pytest.mark.parametrize("content", [b"line\n" * 79_000, "Zoë;10".encode("cp1252")], ids=["cut", "lossy"])
async def test_a_cut_or_lossy_read_cannot_be_written_back(open_runtime, sandbox, workspace, content):
    lay_out(workspace, {"a.txt": content})
    runtime = await open_runtime(sandbox=sandbox)
    read = "text = ethos.call('read_file', path='a.txt')['value']\n"
    result = await runtime.run_script(read + "print(ethos.call('write_file', path='./a.txt', content=text)['error'])")
    assert "open()" in result.value
    assert ("Results were truncated" in result.text) == (len(content) > 262_144)
    through_view = await runtime.run_script(read + "import pathlib; pathlib.Path('a.txt').write_text(text)", write=True)
    assert "cut or lossy" in through_view.error
    assert (workspace / "a.txt").read_bytes() == content


async def test_kept_text_of_many_lossy_reads_cannot_be_written_back(open_runtime, workspace):
    lay_out(workspace, {f"{number:03}": "Zoë".encode("cp1252") for number in range(120)})
    runtime = await open_runtime(sandbox="embedded")
    read = "files = [ethos.read_files([f'{n:03}' for n in range(at, at + 60)])['files'] for at in (0, 60)]"
    for code in (read, "pass"):
        assert not (await runtime.run_script(code, session="s", keep=True)).is_error
    result = await runtime.run_script("ethos.write_file('119', files[1][-1]['content'])", session="s", keep=True)
    assert (workspace / "119").read_bytes() == "Zoë".encode("cp1252") and "cut or lossy" in result.text


async def test_a_read_from_an_offset_is_known_to_stop_short_whatever_its_lines_hold(open_runtime, workspace):
    lay_out(workspace, {"report.txt": "page\fbreak\n" * 2_100})
    runtime = await open_runtime(sandbox="embedded")
    result = await runtime.run_script("print(ethos.call('read_file', path='report.txt', offset=2)['truncated'])")
    assert result.value == "True\n"


async def test_folders_that_are_there_already_do_not_count_as_made(open_runtime, workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.sandbox.embedded.files._MAX_MADE", 10)
    code = "from pathlib import Path\nfor _ in range(10):\n    Path('out/a').mkdir(parents=True, exist_ok=True)"
    result = await (await open_runtime(sandbox="embedded")).run_script(code)
    assert not result.is_error and (workspace / "out/a").is_dir()


async def test_read_files_keeps_the_files_that_fit(open_runtime, sandbox, workspace):
    lay_out(workspace, {"a": "a" * 400_000, "huge": "h" * 2_000_000, "b": "b"})
    code = """
        import json
        files = ethos.call("read_files", paths=["a", "huge", "b"])["data"]["files"]
        print(json.dumps([file.get("code") or len(file["content"]) for file in files]))
    """
    assert await printed(await open_runtime(sandbox=sandbox), code) == [400_000, "too_large", 1]


async def test_the_description_is_short_and_its_example_runs(open_runtime, sandbox, workspace):
    lay_out(workspace, {f"src/{number}.py": "\n" * number for number in range(60)})
    runtime = await open_runtime(sandbox=sandbox)
    description = (await runtime.policy()).tools["run_code"].description
    assert len(description.encode()) < 5_000
    example = description.partition("Example:\n")[2].partition("\n\n")[0]
    assert (await runtime.run_script(example)).text == "60 files; longest: src/59.py"


async def test_the_embedded_sandbox_lists_exactly_its_modules(open_runtime):
    runtime = await open_runtime(sandbox="embedded", toolset=["run_code"])
    # Only the newest hosts know of annotationlib, and it is no use to a script.
    names = sorted(name for name in sys.stdlib_module_names - {"annotationlib"} if not name.startswith("_"))
    found = [name for name in names if not (await runtime.run_script(f"import {name}")).is_error]
    assert found == MODULES.split(", ")


def test_the_command_puts_notes_on_stderr_and_takes_the_flags(ethos, workspace):
    code = "import pathlib\npathlib.Path('a.txt').write_text('x')\n"
    code += "print(len([n for n in range(60) if ethos.call('list_dir', path='d')['ok']]))"
    (workspace / "d").mkdir()
    plain = ethos("script", "--sandbox", "embedded", "--dry-run", "-", input=code)
    assert plain.stdout == "50\n"
    assert "10 of 60 tool calls were refused" in plain.stderr
    assert "It would have created 1 (a.txt)" in plain.stderr
    assert not (workspace / "a.txt").exists()
    assert ethos("script", "--sandbox", "embedded", "--max-calls", 60, "-", input=code).stdout == "60\n"
    assert (workspace / "a.txt").read_text() == "x"


@pytest.mark.docker
async def test_the_analyst_turns_a_csv_into_a_chart_and_reuses_its_table(open_runtime, workspace):
    lay_out(workspace, {"sales.csv": "date,region,amount\n2024-01-05,north,3\n2024-02-05,south,4\n"})
    runtime = await open_runtime(sandbox="docker", config=analysis_config(), personality="analyst")
    example = (Path(__file__).parents[2] / "docs/examples/csv_to_chart.py").read_text()
    async with runtime.session("s").call("run_code", {"code": example, "write": True, "keep": True}) as turn:
        result = await turn.wait()
    assert [file.data[:4] for file in result.attachments] == [b"\x89PNG"], result.output.text
    assert (await runtime.run_script("print(sales.amount.sum())", keep=True, session="s")).text == "7.0"
