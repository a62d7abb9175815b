import pytest

from tests.support.turns import printed


@pytest.fixture
async def runtime(open_runtime, workspace):
    for name, text in {"home/key": "x", "ethos.toml": "", "me/toolset.yaml": "[read_file, write_file, glob]"}.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
    return await open_runtime(home=workspace / "home", config=workspace / "ethos.toml", personality=workspace / "me")


async def test_the_home_and_the_config_cannot_be_read_or_listed(runtime):
    for path in ("home/key", "ethos.toml"):
        assert (await runtime.call_tool("read_file", {"path": path})).code == "path_escape"
    assert (await runtime.call_tool("glob", {"pattern": "**/*"})).text == "me/toolset.yaml"


@pytest.mark.parametrize("path", ["home/new", "ethos.toml", "me/toolset.yaml", ".ethos-state/x"])
async def test_the_runtimes_own_files_cannot_be_written(runtime, path):
    result = await runtime.call_tool("write_file", {"path": path, "content": "x"}, approve=lambda *_: True)
    assert result.code == "path_escape"


async def test_a_write_under_git_needs_approval_even_through_a_link(runtime, workspace):
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / "door").symlink_to(".git/hooks")
    for path in (".git/config", "door/pre-commit"):
        assert (await runtime.call_tool("write_file", {"path": path, "content": "x"})).code == "tool_blocked"


async def test_spilled_shell_output_is_closed_to_scripts(open_runtime, workspace):
    runtime = await open_runtime(sandbox="embedded")
    await runtime.call_tool("bash", {"command": "seq 20000"}, approve=lambda *_: True)
    [spill] = map(str, workspace.glob(".ethos-state/spill-*"))
    assert (await runtime.call_tool("read_file", {"path": spill, "offset": -1})).text == " 20000\t20000"
    code = f"import json; print(json.dumps(ethos.call('read_file', {{'path': {spill!r}}})['code']))"
    assert await printed(runtime, code) == "path_escape"
