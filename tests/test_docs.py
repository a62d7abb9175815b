"""The README's program runs, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

from ethos_runtime.testing import ScriptedModel, call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def first_program(page):
    return re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1]


async def test_the_readmes_program_answers_through_a_script(capsys):
    code = "print([n for n in range(1, 41) if ethos.call('stock', {'sku': f'A-{n}'})['data']])"
    exec(first_program(ROOT / "README.md"), program := {})
    await program["main"](ScriptedModel(call("run_code", code=code), lambda request: request.messages[-1].text))
    assert capsys.readouterr().out == "[7]\n"


async def test_the_example_scripts_run(open_runtime, workspace):
    (workspace / "a.md").write_text("TODO, TODO")
    runtime = await open_runtime(sandbox="embedded")
    assert (await runtime.run_script(first_program(ROOT / "docs/run-code.md"))).text == "2 things to do"
    example = (ROOT / "docs/examples/largest_modules.py").read_text()
    result = await runtime.run_script(example, session=runtime.session(workspace=ROOT))
    assert len(re.findall(r"\d+ lines  ethos_runtime/", result.text)) == 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
