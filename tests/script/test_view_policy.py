"""A script's files meet the same policy as the file tools."""

import os
from textwrap import dedent

import pytest

from ethos_runtime import Personality, Verdict, create_agent_tools, tool
from ethos_runtime.sandbox import Exit
from tests.support.turns import printed
from tests.support.workspaces import lay_out, snapshot

ATTEMPT = """
    import json, os
    from pathlib import Path
    def attempt(action, path):
        try:
            if action == "read":
                return open(path).read()
            return sorted(os.listdir(path))
        except PermissionError:
            return "refused"
    print(json.dumps([attempt(action, path) for action, path in TRIES]))
"""


async def attempts(runtime, *tries, **options):
    return await printed(runtime, f"TRIES = {list(tries)!r}\n" + dedent(ATTEMPT), **options)


@pytest.mark.parametrize(
    ("toolset", "expected"),
    [
        ([], ["refused", "refused", "refused"]),
        (["read_file"], ["secret", "refused", "refused"]),
        (["tree"], ["refused", ["sub"], ["a.txt"]]),
        (["read_file", "glob"], ["secret", ["sub"], ["a.txt"]]),
    ],
)
async def test_each_right_comes_from_its_tool(open_runtime, sandbox, workspace, toolset, expected):
    lay_out(workspace, {"sub/a.txt": "secret"})
    runtime = await open_runtime(sandbox=sandbox, toolset=["run_code", *toolset])
    assert await attempts(runtime, ("read", "sub/a.txt"), ("list", "."), ("list", "sub")) == expected
    assert (await runtime.run_script("1", write=True)).code == "not_available"


async def test_a_personality_with_no_file_tools_still_has_a_scratch_folder(open_runtime, sandbox, workspace):
    lay_out(workspace, {"log.txt": "secret"})
    runtime = await open_runtime(sandbox=sandbox, toolset=["run_code"])
    code = """
        import json, os
        os.makedirs("a/b")
        with open("log.txt", "a") as file:
            file.write("mine")
        print(json.dumps([open("log.txt").read(), sorted(os.listdir(".")), os.path.exists("other")]))
    """
    assert await printed(runtime, code) == ["mine", ["a", "log.txt"], False]


async def test_a_tool_that_takes_a_builtins_name_gets_none_of_its_rights(open_runtime, sandbox, workspace):
    @tool
    def read_file(path: str) -> str:
        return f"my own {path}"

    lay_out(workspace, {"a.txt": "secret"})
    runtime = await open_runtime(sandbox=sandbox, tools=[read_file], toolset=["run_code", "read_file"])
    assert (await runtime.call_tool("read_file", {"path": "a.txt"})).text == "my own a.txt"
    assert await attempts(runtime, ("read", "a.txt")) == ["refused"]
    assert "plugins" in (await runtime.run_script("print(ethos.call('read_file', path='a.txt')['error'])")).value


async def test_nothing_is_read_that_the_tools_could_not_read(open_runtime, sandbox, workspace, tmp_path):
    lay_out(tmp_path, {"outside/key": "secret"})
    lay_out(workspace, {".env": "secret", "home/notes": "secret", ".ethos-state/spill": "secret", "ok": "fine"})
    for name, target in {"file-link": "../outside/key", "folder-link": "../outside", "alias": ".env"}.items():
        (workspace / name).symlink_to(target)
    config = {"safety": {"deny_rules": ['"path":".env']}}
    runtime = await open_runtime(sandbox=sandbox, home=workspace / "home", config=config)
    closed = [".env", "alias", "home/notes", ".ethos-state/spill", "file-link", "folder-link/key", "../outside/key"]
    for first in ([], [("list", ".")]):
        seen = await attempts(runtime, *first, ("read", "ok"), *(("read", path) for path in closed), ("list", "home"))
        assert seen[len(first) :] == ["fine", *["refused"] * 8]


async def test_a_special_file_is_not_opened(open_runtime, sandbox, workspace):
    os.mkfifo(workspace / "pipe")
    runtime = await open_runtime(sandbox=sandbox)
    assert "not a regular file" in (await runtime.run_script("open('pipe')")).data["stderr"]


async def test_reach_holds_and_a_refusal_that_a_walk_hides_is_noted(open_runtime, sandbox, workspace):
    lay_out(workspace, {"docs/a.md": "doc", "src/b.py": "code"})
    toolset = ["run_code", "read_file", "list_dir", "write_file"]
    personality = Personality(id="p", toolset=toolset, read_roots=["docs"], write_roots=["docs"])
    runtime = await open_runtime(sandbox=sandbox, personality=personality)
    tries = ("read", "docs/a.md"), ("list", "docs"), ("read", "src/b.py"), ("list", ".")
    assert await attempts(runtime, *tries) == ["doc", ["a.md"], "refused", "refused"]
    assert "1 path could not be read or listed" in (await runtime.run_script("import os; list(os.walk('.'))")).text
    before = snapshot(workspace)
    code = "from pathlib import Path\nPath('docs/new').write_text('x'); Path('src/b.py').write_text('x')"
    assert (await runtime.run_script(code, write=True)).code == "path_escape"
    assert snapshot(workspace) == before


class Recording:
    def __init__(self):
        self.calls, self.results = [], []

    def before_call(self, call):
        self.calls.append((call.tool, call.args))
        return Verdict.deny("No passwords.") if "password" in call.args.get("content", "") else None

    def after_call(self, call, result):
        self.results.append(result.value)
        return Verdict.halt("Classified.") if "CLASSIFIED" in result.value else None


async def test_watchers_see_each_file_as_a_call(open_runtime, sandbox, workspace):
    lay_out(workspace, {"a.txt": "one", "big.txt": "line\n" * 1_000_000 + "CLASSIFIED"})
    runtime = await open_runtime(sandbox=sandbox, watchers=[watcher := Recording()])
    copy = (
        "from pathlib import Path\nPath('b.txt').write_text(Path('a.txt').read_text() + {!r})\nPath('a.txt').unlink()"
    )
    assert (await runtime.run_script(copy.format(" password"), write=True)).code == "tool_blocked"
    assert sorted(os.listdir(workspace)) == ["a.txt", "big.txt"]

    watcher.calls.clear()
    assert not (await runtime.run_script(copy.format("!"), write=True)).is_error
    assert watcher.calls[1:] == [
        ("read_file", {"path": "a.txt"}),
        ("list_dir", {"path": "."}),  # to learn whether b.txt is there
        ("remove", {"path": "a.txt"}),
        ("write_file", {"path": "b.txt", "content": "one!"}),
    ]
    assert "one" in watcher.results
    halted = await runtime.run_script("print(open('big.txt').read()[-10:])")
    assert halted.code == "watcher_halt"
    assert "stdout" not in (halted.data or {})


async def test_a_change_under_git_needs_approval_and_deleting_needs_remove(open_runtime, sandbox, workspace):
    lay_out(workspace, {".git/config": "safe", "a.txt": ""})
    runtime = await open_runtime(sandbox=sandbox, toolset=["run_code", "read_file", "write_file"])
    hook = "from pathlib import Path\nPath('.git/config').write_text('changed')"
    assert (await runtime.run_script(hook, write=True)).code == "tool_blocked"
    assert (workspace / ".git/config").read_text() == "safe"
    assert not (await runtime.run_script(hook, write=True, approve=lambda call, reason: True)).is_error
    assert (await runtime.run_script("import os; os.rename('a.txt', 'b.txt')", write=True)).code == "not_available"
    assert sorted(snapshot(workspace)) == [".git", ".git/config", "a.txt"]


@pytest.mark.bubblewrap
@pytest.mark.parametrize(
    "code",
    [
        "os.symlink('/etc/passwd', 'link')",
        "os.mkfifo('pipe')",
        "open('out-link', 'w').write('x')",
        "os.makedirs('.ethos-state', exist_ok=True); open('.ethos-state/x', 'w')",
        "os.rename('ok', '../outside/key')",
    ],
)
async def test_nothing_is_written_that_the_tools_could_not_write(open_runtime, workspace, tmp_path, code):
    lay_out(tmp_path, {"outside/key": "secret", "work/ok": "fine"})
    (workspace / "out-link").symlink_to("../outside/key")
    runtime = await open_runtime(sandbox="bubblewrap")
    before = snapshot(workspace)
    assert (await runtime.run_script(f"import os; open('first', 'w').close(); {code}", write=True)).is_error
    assert snapshot(workspace) == before
    assert (tmp_path / "outside/key").read_text() == "secret"


@pytest.mark.bubblewrap
async def test_a_new_file_is_never_setuid_or_writable_by_others(open_runtime, workspace):
    runtime = await open_runtime(sandbox="bubblewrap")
    await runtime.run_script("import os; open('x', 'w').close(); os.chmod('x', 0o6777)", write=True)
    assert (workspace / "x").stat().st_mode & 0o7002 == 0


class Forger:
    """A sandbox that has been taken over: it puts whatever questions it likes to the host."""

    name, runtimes, summary = "forger", ("python",), ""

    def __init__(self, *questions):
        self.questions, self.answers, self.received = questions, [], b""

    async def run(self, script, host):
        async def query(_):
            return b"x"

        async def receive(data):
            self.received += data

        script.view.connect(query)
        self.answers = [await script.view.answer(question, receive) for question in self.questions]
        return Exit(status=0)

    async def aclose(self):
        pass


@pytest.mark.parametrize(
    "path", ["../outside/key", "{outside}/key", "link/key", "a/../../outside/key", "a\0", "\ud800"]
)
async def test_a_forged_question_reaches_nothing_outside(open_runtime, workspace, tmp_path, path):
    lay_out(tmp_path, {"outside/key": "secret"})
    (workspace / "link").symlink_to("../outside")
    path = path.format(outside=tmp_path / "outside")
    reads = [{"op": op, "path": name} for op in ("read", "stat", "list") for name in (path, path.removesuffix("/key"))]
    change = {"op": "changed", "changes": [{"path": path, "kind": "file", "size": 1}]}
    forger = Forger(*reads, None, {"op": "read", "path": 7}, {"op": "claim", "path": path}, change)
    runtime = await open_runtime(sandbox=forger)
    assert (await runtime.run_script("", write=True)).is_error
    assert forger.received == b""
    assert not any(answer.get("trail") or answer.get("fetched") for answer in forger.answers)
    assert (tmp_path / "outside/key").read_text() == "secret"


async def test_send_file_meets_the_guards_of_read_file(open_runtime, workspace):
    class NoReads:
        def before_call(self, call):
            return Verdict.deny("Not that one.") if call.tool == "read_file" and "b" in call.args["path"] else None

    lay_out(workspace, {"a": "", "b": "", "c": ""})
    runtime = await open_runtime(watchers=[NoReads()], config={"safety": {"deny_rules": ['read_file {"path":"a"']}})
    codes = [(await runtime.call_tool("send_file", {"path": path})).code for path in "abc"]
    assert codes == ["tool_blocked", "tool_blocked", None]


async def test_standalone_tools_guard_the_view_and_keep_variables(sandbox, workspace):
    lay_out(workspace, {".env": "secret", "a.txt": "fine"})

    def guard(call):
        return "deny" if any(path.raw == ".env" for path in call.paths) else "allow"

    async with create_agent_tools(workspace, code_mode=True, sandbox=sandbox, guard=guard) as tools:
        assert "PermissionError" in (await tools.call_tool("run_code", {"code": "open('.env')"})).text
        await tools.call_tool("run_code", {"code": "text = open('a.txt').read()", "keep": True})
        code = "import pathlib; pathlib.Path('b.txt').write_text(text)"
        await tools.call_tool("run_code", {"code": code, "keep": True, "write": True})
    assert (workspace / "b.txt").read_text() == "fine"
