"""The examples that open the manual's pages run, its links lead somewhere, and it has every public name."""

import asyncio
import importlib
import json
import os
import re
import runpy
import subprocess
from importlib import import_module

import pytest

from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.manual import PAGES, PATH, ROOT, blocks
from tests.test_public_api import PUBLIC

PUBLIC_NAMES = {name: " ".join(importlib.import_module(name).__all__) for name in PUBLIC}
NAMES_PAGE = dict(re.findall(r"^## `(\S+)`\n(.*?)(?=^## |\Z)", PAGES["api"].read_text(), re.DOTALL | re.MULTILINE))


async def test_the_readmes_script_does_its_job_and_another_process_undoes_it(
    open_runtime, workspace, every_sandbox, ethos
):
    (workspace / "invoices").mkdir()
    for number in range(400):
        invoice = {"customer": f"c{number % 4}", "total": 10, "paid": number % 2 == 0}
        (workspace / f"invoices/{number}.json").write_text(json.dumps(invoice))
    runtime = await open_runtime(sandbox=every_sandbox)
    result = await runtime.run_script(blocks("README")[0], session="s")
    assert result.value.strip() == "2 customers owe $2,000. The list is in owed.json."
    assert json.loads((workspace / "owed.json").read_text()) == {"c1": 1000, "c3": 1000}
    assert "created  owed.json" in ethos("sessions", "diff", "s").stdout
    assert ethos("sessions", "undo", "s").stdout.startswith("Undid the changes to 1 path: owed.json.")
    assert os.listdir(workspace) == ["invoices"]


async def test_the_readmes_program_answers_through_a_script(capsys):
    code = "print([n for n in range(1, 41) if ethos.call('stock', {'sku': f'A-{n}'})['data']])"
    exec(blocks("README")[1], program := {})
    await program["main"](ScriptedModel(call("run_code", code=code), lambda request: request.messages[-1].text))
    assert capsys.readouterr().out == "[7]\n"
    await program["main"]()
    assert capsys.readouterr().out.startswith("No model is configured. Set ANTHROPIC_API_KEY")


async def test_the_example_script_runs(open_runtime):
    runtime = await open_runtime(sandbox="embedded")
    example = (ROOT / "docs/examples/largest_modules.py").read_text()
    result = await runtime.run_script(example, session=runtime.session(workspace=ROOT))
    assert len(re.findall(r"\d+ lines  ethos_runtime/", result.text)) == 5


OPENING_PROGRAMS = {
    "own-loop": "False plan.txt",
    "plugin-backends": "HELLO",
    "sessions": "Booked for one o'clock.",
}


@pytest.mark.parametrize("page", OPENING_PROGRAMS)
def test_a_pages_opening_program_runs_alone(page, tmp_path, workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("ETHOS_SANDBOX", "embedded")
    (workspace / "plan.txt").write_text("TODO")
    (tmp_path / "example.py").write_text(blocks(page)[0])
    runpy.run_path(tmp_path / "example.py", run_name="__main__")
    assert OPENING_PROGRAMS[page] in capsys.readouterr().out


OPENING_COMMANDS = {
    "terminal": "How to cut a release.",
    "workspace-tools": "plan.txt:1",
}


@pytest.mark.parametrize("page", OPENING_COMMANDS)
def test_a_pages_opening_commands_run_alone(page, workspace):
    environment = os.environ | {"PATH": PATH, "ETHOS_SANDBOX": "embedded"}
    script = blocks(page, "sh")[0]
    shell = subprocess.run(["bash", "-ec", script], cwd=workspace, env=environment, capture_output=True, text=True)
    assert shell.returncode == 0, shell.stderr
    assert OPENING_COMMANDS[page] in shell.stdout


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_each_public_name_is_described_under_its_module(module):
    described = re.findall(r"`(\w+)[`(]", NAMES_PAGE[module])
    assert [name for name in PUBLIC_NAMES[module].split() if name not in described] == []


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_each_name_that_is_described_can_be_imported(module):
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^- (.*?): ", NAMES_PAGE[module], re.MULTILINE)))
    assert listed
    assert [name for name in listed if not hasattr(import_module(module), name)] == []


def test_the_readme_links_to_every_page():
    readme = PAGES["README"].read_text()
    assert [name for name, path in PAGES.items() if f"({path.relative_to(ROOT)})" not in readme] == ["README"]


@pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


async def test_the_terminal_guides_commands_work_without_a_chat(workspace):
    (workspace / "README.md").write_text("Teh end.\n")
    fix = calls_reply(("edit_file", {"path": "README.md", "old_string": "Teh", "new_string": "The"}))
    script = "git() { echo '+a new line'; }\n" + blocks("terminal", "sh")[1]
    async with ChatServer(text_reply("Looks fine."), fix, text_reply("Fixed.")) as server:
        how = {"cwd": workspace, "env": os.environ | server.env | {"PATH": PATH, "ETHOS_SANDBOX": "embedded"}}
        shell = await asyncio.to_thread(subprocess.check_output, ["bash", "-ec", script], input="", text=True, **how)
    assert "+a new line" in server.requests[0]["messages"][-1]["content"]
    assert shell.startswith("Looks fine.\nFixed.\n1 path: 1 changed")
    assert "+The end." in shell
