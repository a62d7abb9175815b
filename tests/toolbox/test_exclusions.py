from ethos_runtime import tool
from ethos_runtime.testing import ScriptedModel
from tests.support.turns import printed

TERMINAL = "credential-bearing terminal/debug"
CALLS = {
    "run_tests": ("code", {}),
    "lint": ("code", {}),
    "run_code": ("code", {"runtime": "python", "code": "print(1)"}),
    "delegate_task": ("delegation", {"task": "Help"}),
    "dispatch_team": ("delegation", {"tasks": [{"task": "Help"}]}),
    "clarify": ("clarify", {"question": "Well?"}),
    "bash": (TERMINAL, {"command": "touch bash"}),
    "get_session_events": (TERMINAL, {}),
    "stranger": ("plugins", {}),
}


async def test_each_excluded_tool_is_refused_in_a_script_and_works_directly(open_runtime, workspace, sandbox):
    model, questions = ScriptedModel("Helped.", "Helped."), []
    runtime = await open_runtime(
        tools=[tool(name="stranger")(lambda: (workspace / "stranger").touch())],
        toolset=list(CALLS),
        model=model,
        sandbox=sandbox,
        config={"plugins": {"code": {"test_command": "touch tested", "lint_command": "touch linted"}}},
    )
    user = {"approve": lambda *_: True, "clarify": lambda question, _: questions.append(question) or "Yes."}

    def effects():
        return sorted(path.name for path in workspace.glob("[a-z]*")), len(model.requests), questions

    code = f"import ethos, json\nprint(json.dumps([ethos.call(name, row[1]) for name, row in {CALLS}.items()]))"
    for reply, (category, _) in zip(await printed(runtime, code, **user), CALLS.values(), strict=True):
        assert reply["code"] == "not_available"
        assert f"not script-callable (excluded category: {category})" in reply["error"]
    assert effects() == ([], 0, [])

    for name, (_, args) in CALLS.items():
        assert (await runtime.call_tool(name, args, **user)).error is None
    assert effects() == (["bash", "linted", "stranger", "tested"], 2, ["Well?"])


def test_the_sheet_of_a_five_tool_personality_counts_four_for_scripts(ethos, home):
    listed = "".join(f"- {name}\n" for name in ("read_file", "write_file", "web_search", "memory_read", "run_code"))
    (home / "personalities/five").mkdir(parents=True)
    (home / "personalities/five/toolset.yaml").write_text(listed)
    assert (
        f"## Toolset\n5 tools:\n{listed}- Script-callable (run_code): 4 of 5 tools "
        f"(excluded: code, delegation, MCP, plugins, clarify, {TERMINAL})\n"
    ) in ethos("personality", "show", "five").stdout
