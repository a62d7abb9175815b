"""Whichever tool touches a file, the guards see it as a read_file, a write_file or a remove."""

import sys

import pytest

from ethos_runtime import Approval, Personality, Verdict, create_agent_tools, defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.workspaces import lay_out

FILE_TOOLS = (
    "read_file read_files read_image diff grep outline check_syntax send_file file_stat list_dir glob write_file "
    "edit_file multi_edit apply_patch replace copy move remove mkdir run_code"
)
SECRET = "tiger-4711"


def changes_of(path):
    return [
        ("write_file", {"path": path, "content": "new\n"}),
        ("write_file", {"path": f"d/../{path}", "content": "new\n"}),
        ("edit_file", {"path": path, "old_string": "old", "new_string": "new"}),
        ("multi_edit", {"path": path, "edits": [{"old_string": "old", "new_string": "new"}]}),
        ("apply_patch", {"patch": f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n"}),
        ("apply_patch", {"patch": f"*** Begin Patch\n*** Delete File: {path}\n*** End Patch\n"}),
        ("replace", {"pattern": "old", "replacement": "new", "path": ".", "dry_run": False}),
        ("copy", {"source": "other.txt", "destination": path, "overwrite": True}),
        ("move", {"source": "other.txt", "destination": path, "overwrite": True}),
        ("move", {"source": path, "destination": "elsewhere.txt"}),
        ("remove", {"path": path}),
        ("run_code", {"code": f"open({path!r}, 'w').write('new')"}),
        (
            "run_code",
            {"code": f"import ethos\nethos.call('edit_file', path={path!r}, old_string='old', new_string='new')"},
        ),
    ]


def reads_of(path):
    return [
        ("read_file", {"path": path}),
        ("read_file", {"path": "link.txt"}),
        ("read_files", {"paths": ["other.txt", path]}),
        ("diff", {"from": "other.txt", "to": path}),
        ("grep", {"pattern": "tiger", "path": path, "output_mode": "content"}),
        ("edit_file", {"path": path, "old_string": "tiger-471", "new_string": "x"}),
        ("copy", {"source": path, "destination": "copy.txt"}),
        ("move", {"source": path, "destination": "copy.txt"}),
        ("send_file", {"path": path}),
        ("run_code", {"code": f"print(open({path!r}).read())"}),
    ]


class Rule:
    def __init__(self, tools, name, verdict=Verdict.deny):
        self.tools, self.path, self.verdict, self.seen = tools, name, verdict, []

    def before_call(self, call):
        if call.tool not in self.tools or call.args["path"] != self.path:
            return None
        self.seen.append(call)
        return self.verdict("Not that one.")


class Person:
    def __init__(self, answer=True):
        self.answer, self.reasons = answer, []

    def __call__(self, call, reason):
        self.reasons.append(reason)
        return self.answer


@pytest.fixture
def open_project(open_runtime, workspace):
    async def open_project(files, **arguments):
        lay_out(workspace, {"other.txt": "other\n", "d/keep.txt": "", **files})
        (workspace / "link.txt").symlink_to(next(iter(files)))
        return await open_runtime(toolset=FILE_TOOLS.split(), **arguments)

    return open_project


@pytest.mark.parametrize("guard", ["watcher", "deny rule", "runs later"])
async def test_no_tool_changes_a_guarded_file(open_project, workspace, guard):
    path = ".husky/pre-commit" if guard == "runs later" else "uv.lock"
    settings = {
        "watcher": {"watchers": [Rule(("write_file", "remove"), path)]},
        "deny rule": {"config": {"safety": {"deny_rules": ['write_file {"path":"uv.lock', 'remove {"path":"uv.lock']}}},
    }
    runtime = await open_project({path: "old\n"}, **settings.get(guard, {}))
    for name, args in changes_of(path):
        result = await runtime.call_tool(name, args)
        assert (workspace / path).read_text() == "old\n", (name, args)
        assert "tool_blocked" in result.text, (name, result.text)
    assert (workspace / "other.txt").exists()


@pytest.mark.parametrize("guard", ["watcher", "credentials"])
async def test_no_tool_reads_a_guarded_file(open_project, workspace, guard):
    path = ".env" if guard == "credentials" else "pay.csv"
    runtime = await open_project({path: SECRET}, watchers=[Rule(("read_file",), "pay.csv")])
    for name, args in reads_of(path):
        result = await runtime.call_tool(name, args)
        assert result.is_error, (name, result.text)
        assert SECRET not in result.text
    assert not (workspace / "copy.txt").exists()
    assert not (await runtime.call_tool("file_stat", {"path": path})).is_error


@pytest.mark.parametrize("count", [0, 50], ids=["few files", "enough for ripgrep"])
@pytest.mark.parametrize("path", [".env", "pay.csv"])
async def test_a_search_skips_a_guarded_file_and_names_it_whether_or_not_it_matches(open_project, path, count):
    files = {path: SECRET, **{f"d/{number}.txt": "tiger-lily" for number in range(count)}}
    runtime = await open_project(files, watchers=[Rule(("read_file",), "pay.csv", Verdict.ask)])
    for name, args in [
        ("grep", {"pattern": "tiger", "output_mode": "content"}),
        ("grep", {"pattern": "tiger-4"}),
        ("grep", {"pattern": "zebra", "multiline": True}),
        ("replace", {"pattern": "tiger", "replacement": "cat", "path": "."}),
    ]:
        result = await runtime.call_tool(name, args, approve=(person := Person()))
        assert "4711" not in result.text
        assert path not in result.data.get("paths", [])
        assert path in [one["path"] for one in result.data["skipped_paths"]]
        assert person.reasons == []


async def test_a_sweeping_script_passes_credentials_by_and_one_that_names_them_asks(open_project, every_sandbox):
    runtime = await open_project({".env": SECRET, "d/id_rsa": SECRET, ".env.example": "A="}, sandbox=every_sandbox)
    sweep = "from pathlib import Path\nfor top in '.', 'd':\n    for path in Path(top).iterdir():\n"
    sweep += "        print(path.is_file() and path.read_text())"
    result = await runtime.run_script(sweep, approve=(person := Person()))
    assert SECRET not in result.text
    assert "A=" in result.value
    assert "may hold credentials: .env, d/id_rsa, link.txt" in result.text
    assert person.reasons == []
    named = await runtime.run_script("import os\nos.listdir('.')\nprint(open('.env').read())", approve=person)
    assert (named.value.strip(), person.reasons) == (SECRET, [".env may hold credentials"])


@pytest.mark.parametrize("code", ["[os.remove(f'd/{name}') for name in names], os.rmdir('d')", "os.rename('d', 'e')"])
async def test_a_script_never_destroys_a_file_that_it_was_not_shown(open_project, workspace, sandbox, code):
    runtime = await open_project({"d/id_rsa": SECRET}, sandbox=sandbox)
    result = await runtime.run_script(f"import os\nnames = os.listdir('d')\n{code}")
    assert [path.read_text() for path in workspace.glob("[de]/id_rsa")] == [SECRET]
    assert "id_rsa" in result.text


async def test_a_watcher_sees_the_new_content_and_the_real_paths(open_project, workspace):
    class Paths:
        def before_call(self, call):
            named.append(call.paths)

    named, rule = [], Rule(("write_file",), "a.txt", lambda _: None)
    runtime = await open_project({"a.txt": "one old two\n"}, watchers=[rule, Paths()])
    await runtime.call_tool("edit_file", {"path": "./a.txt", "old_string": "old", "new_string": "new"})
    assert [(one.args["content"], one.part_of) for one in rule.seen] == [("one new two\n", "edit_file")]
    await runtime.call_tool("file_stat", {"path": "link.txt"})
    assert named == [[str(workspace.resolve() / "a.txt")]] * 4


async def test_one_watcher_asks_once_about_a_call_and_its_files(open_project):
    class AsksAboutChanges:
        def before_call(self, call):
            return None if call.read_only else Verdict.ask("It changes something.")

    runtime = await open_project({"a.txt": "old", "b.txt": "old"}, watchers=[AsksAboutChanges()])
    args = {"pattern": "old", "replacement": "new", "path": ".", "dry_run": False}
    assert (await runtime.call_tool("replace", args, approve=(person := Person()))).data["replacements"] == 2
    assert person.reasons == ["It changes something."]


async def test_a_held_call_that_meets_something_new_is_asked_about_again(open_project, workspace):
    model = ScriptedModel(call("replace", pattern="old", replacement="new", path=".", dry_run=False), "Done.")
    runtime = await open_project(
        {"uv.lock": "old"}, model=model, watchers=[Rule(("write_file",), "uv.lock", Verdict.ask)]
    )
    session = runtime.session()
    first = await session.ask("Go.", approve=defer)
    (workspace / "AGENTS.md").write_text("old")
    second = await session.resume(True, turn=first.turn)
    assert "AGENTS.md gives instructions" in second.pending[0].reason
    assert (await session.resume(True, turn=first.turn)).cause == "no_pause"
    assert (workspace / "uv.lock").read_text() == "old"
    assert (await session.resume(True, turn=second.turn)).text == "Done."
    assert [(workspace / name).read_text() for name in ("uv.lock", "AGENTS.md")] == ["new", "new"]


async def test_an_authors_tool_is_guarded_by_the_paths_that_it_declares(open_runtime, workspace):
    @tool(paths={"table": "read", "report": "write"})
    def summarize(table: str, report: str) -> str:
        """Sum a table up."""
        return "Done."

    lay_out(workspace, {".env": SECRET})
    runtime = await open_runtime(tools=[summarize], watchers=[Rule(("write_file",), "uv.lock")])
    for table, report, code in [(".env", "a", "tool_blocked"), ("a", "uv.lock", "tool_blocked"), ("a", "b", None)]:
        assert (await runtime.call_tool("summarize", {"table": table, "report": report})).code == code


@pytest.mark.parametrize(
    ("path", "asks"),
    [
        *((path, True) for path in (".git/hooks/x", ".envrc", "a/.VSCode/tasks.json", ".mcp.json", "x/AGENTS.md")),
        *((path, True) for path in ("env/bin/activate", "env/lib/a.pth", ".claude/skills/a/SKILL.md", "hooks/push")),
        *((path, True) for path in (".github/workflows/ci.yml", "node_modules/a/index.js", "rules.md", ".zshrc")),
        *((path, False) for path in ("src/app.py", "app.py", "Makefile", ".gitignore", ".env", "docs/agents.txt")),
    ],
)
async def test_which_new_files_need_approval(open_project, workspace, path, asks):
    runtime = await open_project({"env/pyvenv.cfg": "", ".git/config": "[core]\n\thooksPath = hooks\n"})
    (workspace / "CLAUDE.md").symlink_to("rules.md")
    await runtime.call_tool("write_file", {"path": path, "content": ""}, approve=(person := Person(False)))
    assert len(person.reasons) == asks
    assert (workspace / path).exists() is not asks


@pytest.mark.parametrize(
    ("place", "path", "asks"),
    [
        *(("first", path, True) for path in ("regex.py", "brotli/__init__.py", "json/x.py", "shop/a.py", "tasks.py")),
        ("first", "backports/zstd.py", True),
        *(("first", path, False) for path in ("src/app.py", "tests/test_a.py", "notes.md", "my-script.py")),
        *(("last", path, False) for path in ("shop/a.py", "tasks.py")),
        ("last", "brotlicffi.py", True),
    ],
)
async def test_a_module_that_the_host_could_import_needs_approval(
    open_project, workspace, monkeypatch, place, path, asks
):
    runtime = await open_project({"shop/__init__.py": "", "tasks.py": ""})
    others = [entry for entry in sys.path if not entry.endswith("tests")]
    monkeypatch.setattr(sys, "path", [str(workspace), *others] if place == "first" else [*others, str(workspace)])
    monkeypatch.delitem(sys.modules, "tests")
    await runtime.call_tool("write_file", {"path": path, "content": ""}, approve=(person := Person(False)))
    assert len(person.reasons) == asks


async def test_the_operator_can_add_credential_files_and_except_others(open_project):
    settings = {"plugins": {"watchers": {"credential_files": ["vault/*", "!public.pem"]}}}
    runtime = await open_project({"vault/a": "a", "public.pem": "b", "x.pem": "c"}, config=settings)
    results = [await runtime.call_tool("read_file", {"path": path}) for path in ("vault/a", "public.pem", "x.pem")]
    assert [result.is_error for result in results] == [True, False, True]


async def test_an_approval_for_the_session_covers_one_file_with_credentials(open_project):
    runtime, person = await open_project({".env": "a", "id_rsa": "b"}), Person(Approval(True, scope="session"))
    for path in (".env", ".env", "id_rsa"):
        await runtime.call_tool("read_file", {"path": path}, session="s", approve=person)
    assert person.reasons == [".env may hold credentials", "id_rsa may hold credentials"]


async def test_rules_and_skills_meet_the_watchers(open_runtime, workspace):
    skill = f"---\nname: pay\ndescription: {SECRET}\n---\nBody"
    lay_out(workspace, {"AGENTS.md": SECRET, ".agents/skills/pay/SKILL.md": skill})
    closed = [Rule(("read_file",), path) for path in ("AGENTS.md", ".agents/skills/pay/SKILL.md")]
    for watchers, times in (([], 2), (closed, 0)):
        model, who = ScriptedModel("Hi."), Personality(id="p", toolset=["read_file", "skill_view"])
        await (await open_runtime(model=model, personality=who, watchers=watchers)).session().ask("Hello.")
        assert model.requests[0].instructions.count(SECRET) == times


async def test_tools_that_work_alone_take_no_file_for_sensitive(workspace):
    lay_out(workspace, {".env": SECRET})
    tools = create_agent_tools(workspace)
    assert SECRET in (await tools.call_tool("grep", {"pattern": "tiger", "output_mode": "content"})).text
    assert not (await tools.call_tool("write_file", {"path": "AGENTS.md", "content": ""})).is_error
