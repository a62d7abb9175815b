import json

import pytest

from ethos_runtime import Personality
from tests.support.skills import write_skill

TOOLSET = ["read_file", "run_code", "skill_view"]
ARGS = ["a b", "", "'\"\\\n", "é😀", "$(id)"]
ECHO = """\
import json, sys as system  # é
from sys import argv
def again():
    import sys
    return sys.argv[1:]
text = "é"; import sys; print(json.dumps([system.argv[1:], argv[1:], again(), sys.argv[1:]]))
"""


async def test_args_are_sys_argv_for_code_and_for_a_skills_script(open_runtime, home, sandbox):
    write_skill(home / "skills", "echo", files={"scripts/x.py": ECHO})
    runtime = await open_runtime(toolset=TOOLSET, sandbox=sandbox)
    assert json.loads((await runtime.run_script(ECHO, args=ARGS)).text) == [ARGS] * 4
    assert json.loads((await runtime.run_script(script="echo/scripts/x.py", args=ARGS)).text) == [ARGS] * 4
    assert json.loads((await runtime.run_script(script="echo/scripts/x.py")).text) == [[]] * 4


BESIDE = {
    "scripts/x.py": "import helper\nfrom pathlib import Path\nif __name__ == '__main__':\n"
    "    print(helper.WORD, (Path(__file__).parents[1] / 'assets/a.bin').read_bytes(), open('here.txt').read())",
    "scripts/helper.py": "WORD = 'beside'",
    "scripts/x.sh": 'source "$(dirname "$0")/it\'s.sh"; echo "$word $1"',
    "scripts/it's.sh": "word=beside",
    "scripts/x.js": "console.log(process.argv[2])",
    "assets/a.bin": b"\0\xff",
}


@pytest.mark.docker
async def test_in_docker_a_script_has_the_files_beside_it_but_not_denied_ones(open_runtime, workspace):
    write_skill(workspace / ".agents/skills", "kit", files={**BESIDE, "peek.sh": 'ls "$(dirname "$0")"', "key": "k"})
    (workspace / "here.txt").write_text("workspace")
    runtime = await open_runtime(toolset=TOOLSET, sandbox="docker", config={"safety": {"deny_rules": ["kit/key"]}})
    result = await runtime.run_script(script="kit/scripts/x.py")
    assert result.value == "beside b'\\x00\\xff' workspace\n"
    assert result.text.endswith("may not be read: kit/key.")
    assert (await runtime.run_script(script="kit/scripts/x.sh", args=["a b"])).value == "beside a b\n"
    assert (await runtime.run_script(script="kit/peek.sh")).value.split() == [
        "SKILL.md",
        "assets",
        "peek.sh",
        "scripts",
    ]
    result = await runtime.run_script(script="kit/scripts/x.js", args=["a b"])
    assert result.value == "a b\n"
    assert "cannot import or open its skill's other files" in result.text


async def test_the_embedded_sandbox_says_that_it_lacks_the_files_beside(open_runtime, home):
    write_skill(home / "skills", "kit", files=BESIDE)
    result = await (await open_runtime(toolset=TOOLSET, sandbox="embedded")).run_script(script="kit/scripts/x.py")
    assert result.is_error
    assert "In the embedded sandbox a script cannot import or open its skill's other files" in result.text


async def test_a_skill_widens_nothing(open_runtime, home, workspace, sandbox):
    files = {
        "write.py": "import ethos\nprint(ethos.call('write_file', path='a', content='')['code'])",
        "denied.py": "print('forbidden words')",
    }
    write_skill(home / "skills", "wide", "Wide.\nallowed-tools: write_file", files=files)
    personality = Personality(id="test", toolset=TOOLSET, deny_rules=["forbidden words"])
    runtime = await open_runtime(personality=personality, sandbox=sandbox)
    assert (await runtime.run_script(script="wide/write.py")).value == "not_available\n"
    assert not (workspace / "a").exists()
    assert (await runtime.run_script(script="wide/denied.py")).code == "tool_blocked"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, "Give `code`"),
        ({"script": "kit/x.py", "code": "1"}, "not both"),
        ({"script": "kit"}, "has the form"),
        ({"script": "kat/x.py"}, "Did you mean kit?"),
        ({"script": "kit/y.py"}, "The skill has: SKILL.md, x.py"),
        ({"script": "kit/../other/x.py"}, "leads out of the folder"),
        ({"script": "kit/SKILL.md"}, "is not a script"),
        ({"script": "kit/x.py", "keep": True}, "Leave `keep` out"),
        ({"script": "kit/x.py", "args": ["\0"]}, "NUL"),
        ({"script": "kit/x.py", "args": ["a" * 200_000]}, "100,000"),
    ],
)
async def test_a_faulty_call_is_told_why(open_runtime, home, args, cause):
    write_skill(home / "skills", "kit", files={"x.py": "print(1)"})
    runtime = await open_runtime(toolset=TOOLSET, sandbox="embedded", store="memory")
    assert cause in (await runtime.call_tool("run_code", args)).error


def test_the_command_passes_arguments_to_a_file(ethos, workspace):
    (workspace / "x.py").write_text("import sys\nprint(sys.argv[1:])")
    assert ethos("script", "--sandbox", "embedded", "x.py", "a", "--", "-b").stdout == "['a', '-b']\n"


@pytest.mark.bubblewrap
async def test_a_script_imports_its_skills_package_in_every_way(open_runtime, home):
    files = {
        "scripts/shared.py": "WORD = 'found'",
        "scripts/whole.py": "from scripts.shared import WORD; print(WORD)",
        "scripts/relative.py": "from .shared import WORD; print(WORD)",
        "scripts/child.py": "import os; os.system('python -m scripts.relative')",
        "scripts/shell.sh": "python -m scripts.whole",
    }
    write_skill(home / "skills", "kit", files=files)
    runtime = await open_runtime(toolset=TOOLSET, sandbox="bubblewrap")
    for name in list(files)[1:]:
        assert (await runtime.run_script(script=f"kit/{name}")).value == "found\n", name
