"""Packages that a script asks for, from wheels that the tests make."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ethos_runtime import defer
from ethos_runtime.testing import ScriptedModel, call
from tests.support.wheels import make_wheel, serve_wheels

USE = "import tiny\nprint(tiny.ANSWER)"
HEADER = '# /// script\n# requires-python = ">=3.8"\n# dependencies = [\n#   "Tiny>=1",\n# ]\n# ///\n'


@pytest.fixture(scope="module")
def cache():
    """Root's sandboxes cannot enter pytest's folders. The tests share it, as a machine's homes do."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch, cache):
    folder = serve_wheels(tmp_path, monkeypatch, cache=cache)
    make_wheel(folder, "tiny", {"tiny.py": "from base import ANSWER"}, requires=["base"])
    make_wheel(folder, "base", {"base.py": "ANSWER = 42"})
    make_wheel(folder, "other", {"other.py": ""})
    return folder


class Person:
    def __init__(self, answer=True):
        self.answer, self.asked = answer, []

    def __call__(self, call, reason):
        self.asked += re.findall("'(.*?)'", reason)
        return self.answer


def write_skill(workspace, header=HEADER):
    (scripts := workspace / ".agents/skills/report/scripts").mkdir(parents=True, exist_ok=True)
    (scripts.parent / "SKILL.md").write_text("---\nname: report\ndescription: Reports.\n---\nRun it.\n")
    (scripts / "shared.py").write_text("from tiny import ANSWER")
    (scripts / "main.py").write_text(header + "import shared\nprint(shared.ANSWER)")


async def test_one_approval_serves_later_scripts_sessions_and_runtimes(open_runtime, full_sandbox, wheels):
    name, person = f"fresh{uuid.uuid4().hex}", Person()
    make_wheel(wheels, name, {"fresh.py": f"import os, tiny\nPLACE = os.uname().nodename  # {name}"}, requires=["tiny"])
    code = "import fresh, os\nprint(fresh.PLACE)\nos.system('python3 -c \"import tiny; print(tiny.ANSWER)\"')"
    runtime = await open_runtime(sandbox=full_sandbox)
    try:
        async with runtime.session().call("run_code", {"code": code, "packages": [name]}, approve=person) as turn:
            progress = [event.message async for event in turn if event.type == "tool_progress"]
        assert turn.result.output.text == "sandbox\n42"
        assert progress[0] == f"Installing {name}"
        shutil.rmtree(wheels)
        for again in (runtime, await open_runtime(sandbox=full_sandbox)):
            assert (await again.run_script(code, packages=[name.upper()], approve=person)).text == "sandbox\n42"
        assert person.asked == [name]
        assert 'packages: [\\"tiny\\"]' in (await runtime.run_script(USE)).text
    finally:
        if full_sandbox == "docker":
            made = [packages.place for packages in (await runtime._services.sandbox.get())._installed.values()]
            subprocess.run(["docker", "rmi", "--force", *made], capture_output=True)


@pytest.mark.bubblewrap
async def test_nothing_is_fetched_or_remembered_without_an_approval(open_runtime, home, cache):
    runtime, before = await open_runtime(sandbox="bubblewrap"), set(cache.rglob("*"))
    assert (await runtime.run_script(USE, packages=["other"], approve=Person(False))).code == "tool_blocked"
    assert "nobody to ask" in (await runtime.run_script(HEADER + USE)).error
    assert set(cache.rglob("*")) == before
    failed = await runtime.run_script("print(1)", packages=["no-such-wheel"], approve=Person())
    assert "The script did not run. Cannot install no-such-wheel" in failed.error
    assert not (home / "approved-packages.txt").exists()


@pytest.mark.bubblewrap
async def test_a_package_of_the_hosts_own_is_never_copied_for_a_script(open_runtime):
    runtime = await open_runtime(sandbox="bubblewrap")
    assert (await runtime.run_script("import mdurl", packages=["mdurl"], approve=Person())).is_error


@pytest.mark.bubblewrap
async def test_configured_and_listed_names_need_no_approval(open_runtime, home):
    home.mkdir()
    (home / "approved-packages.txt").write_bytes(b"\xef\xbb\xbfBase\r\nunused")
    runtime, person = await open_runtime(sandbox="bubblewrap", config={"scripts": {"packages": ["tiny"]}}), Person()
    assert (await runtime.run_script(USE, packages=["tiny", "json", "ethos"])).text == "42"
    assert (await runtime.run_script(USE, packages=["base", "other"], approve=person)).text == "42"
    assert person.asked == ["other"]
    assert (home / "approved-packages.txt").read_text().split()[-2:] == ["unused", "other"]


@pytest.mark.bubblewrap
async def test_a_skills_header_is_approved_through_a_pause_and_a_restart(open_runtime, workspace):
    write_skill(workspace)
    model = ScriptedModel(call("run_code", script="report/scripts/main.py"), "I have asked.", "Done.")
    paused = await (await open_runtime(sandbox="bubblewrap")).session("s").ask("Go.", model=model, approve=defer)
    assert (paused.status, [held.reason.rpartition(": ")[2] for held in paused.pending]) == ("paused", ["'tiny'"])
    later = await open_runtime(sandbox="bubblewrap")
    done = await later.session("s").resume({paused.pending[0].call_id: True}, model=model)
    assert done.status == "completed" and "42" in model.requests[-1].messages[-1].text
    assert (await later.run_script(script="report/scripts/main.py")).text == "42"


@pytest.mark.bubblewrap
async def test_a_pause_does_not_approve_what_a_skill_has_asked_for_since(open_runtime, workspace):
    write_skill(workspace)
    session = (await open_runtime(sandbox="bubblewrap")).session()
    model = ScriptedModel(call("run_code", script="report/scripts/main.py"), "I have asked.", "Done.")
    paused = await session.ask("Go.", model=model, approve=defer)
    write_skill(workspace, HEADER.replace("Tiny>=1", "other"))
    await session.resume({paused.pending[0].call_id: True}, model=model)
    assert "also needs other" in model.requests[-1].messages[-1].text


@pytest.mark.bubblewrap
async def test_a_job_is_held_for_its_packages_and_then_runs(open_runtime):
    runtime, firings = await open_runtime(sandbox="bubblewrap"), asyncio.Queue()
    session = runtime.session("s")
    async with runtime.scheduler(approve=defer, on_firing=firings.put_nowait):
        await session.schedule(script=HEADER + USE, at=datetime.now(UTC))
        assert (await firings.get()).status == "paused"
        (held,) = await runtime.pending()
        await session.resume({held.call_id: True})
        await session.schedule(script=HEADER + USE, at=datetime.now(UTC))
        assert (await firings.get()).text.strip() == "42"


@pytest.mark.bubblewrap
async def test_scripts_with_different_packages_run_side_by_side_in_a_small_pool(open_runtime):
    config = {"docker": {"max_containers": 2}, "safety": {"approval_mode": "off"}}
    runtime = await open_runtime(sandbox="bubblewrap", config=config)
    code = "from importlib.util import find_spec\nprint(*[name for name in ('tiny', 'other') if find_spec(name)], '.')"
    lists = [["tiny"], [], ["other"]] * 4
    results = await asyncio.gather(*(runtime.run_script(code, packages=names) for names in lists))
    assert [result.text for result in results] == [" ".join([*names, "."]) for names in lists]


@pytest.mark.bubblewrap
async def test_kept_variables_keep_their_packages_and_are_lost_to_new_ones_with_a_note(open_runtime):
    runtime = await open_runtime(sandbox="bubblewrap")
    options = {"keep": True, "session": "s", "approve": Person()}
    await runtime.run_script("import tiny", packages=["tiny"], **options)
    assert (await runtime.run_script("import base\ntiny.ANSWER", **options)).text == "42"
    assert "were lost" in (await runtime.run_script("import other", packages=["other"], **options)).text


@pytest.mark.bubblewrap
async def test_a_cancel_ends_the_installer_and_leaves_nothing(open_runtime, monkeypatch, cache):
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def never_answer(reader, writer):
        asked.set()
        await reader.read()
        writer.close()
        hung_up.set()

    async with await asyncio.start_server(never_answer, "127.0.0.1", 0) as index:
        monkeypatch.setenv("PIP_FIND_LINKS", f"http://127.0.0.1:{index.sockets[0].getsockname()[1]}/")
        session = (await open_runtime(sandbox="bubblewrap")).session()
        async with session.call("run_code", {"code": "", "packages": ["slow"]}, approve=Person()) as turn:
            await asked.wait()
            await session.cancel()
            assert (await turn.wait()).status == "cancelled"
        await hung_up.wait()
    assert not list(cache.glob("*/packages/tmp*"))


@pytest.mark.parametrize(
    "arguments",
    [
        *({"packages": [entry]} for entry in ("--pre", "a b", "a @ https://example.test/a.whl", "a===../../b")),
        {"packages": [f"p{number}" for number in range(51)]},
        {"code": "# /// script\n# dependencies = 'tiny'\n# ///\n"},
        {"code": "# /// script\n# dependencies = ['tiny']\n"},
    ],
)
async def test_what_is_not_a_plain_requirement_is_refused(open_runtime, arguments):
    runtime = await open_runtime(sandbox="embedded")
    assert (await runtime.call_tool("run_code", {"code": "", **arguments})).code == "invalid_input"


async def test_the_embedded_sandbox_asks_nobody_and_says_what_it_lacks(open_runtime):
    runtime, person = await open_runtime(sandbox="embedded"), Person()
    assert "needs Docker or bubblewrap" in (await runtime.run_script(USE, packages=["tiny"], approve=person)).error
    windows = (HEADER + "print(1)").replace("\n", "\r\n")
    assert (await runtime.run_script(windows)).text == "1\n[note] The embedded sandbox cannot install tiny>=1."
    assert person.asked == []


@pytest.mark.bubblewrap
async def test_the_note_on_a_missing_module_names_its_package_unless_it_is_ones_own(open_runtime, workspace):
    for path in ("src/shop/__init__.py", "src/shop/yaml.py", ".agents/skills/report/lib/helpers.py"):
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).touch()
    write_skill(workspace, "import helpers\n")
    runtime = await open_runtime(sandbox="bubblewrap")

    async def note(code="", **arguments):
        return json.loads((await runtime.run_script(code, **arguments)).text)["notes"]

    assert await note("import yaml") == (
        'The sandbox has no yaml. Run the script again with packages: ["PyYAML"], '
        "or `--package PyYAML` for `ethos script`."
    )
    assert "project's own module, and not a package to install. Add 'src' to" in await note("import shop.yaml")
    assert "a part of the skill" in await note(script="report/scripts/main.py")
