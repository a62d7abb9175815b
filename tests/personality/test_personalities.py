import shlex
import sys

import pytest

from ethos_runtime import ConfigError, Personality, Runtime
from ethos_runtime.config import install_command
from tests.support.manual import blocks

FLAT = """name: Archivist
description: Keeps records: old ones, mostly
provider: openai
model.default: llama3:8b
fs_reach.read: ${CWD}/papers, ${ETHOS_HOME}/../shelf/${self}
fs_reach.write: ${CWD}/papers
plugins: absent
maxToolCallsPerTurn: 900
skin: sepia
safety:
  approvalMode: off
  denyRules:
    - rm -rf
"""
NESTED = """name: Archivist
description: "Keeps records: old ones, mostly"
provider: openai
model:
  default: llama3:8b  # a comment
fs_reach:
  read: ["${CWD}/papers", "${ETHOS_HOME}/../shelf/${self}"]
  write:
  - ${CWD}/papers
plugins: [absent]
maxToolCallsPerTurn: 900
skin: sepia
safety: {approvalMode: off, denyRules: [rm -rf]}
"""


@pytest.fixture
def folder(home):
    (folder := home / "personalities/archivist").mkdir(parents=True)
    (folder / "SOUL.md").write_text("Keep everything.")
    (folder / "toolset.yaml").write_text(
        "tools:\n  - read_file\n  - write_file\n  - terminal\n  - telepathy\n  - run_code"
    )
    return folder


@pytest.mark.parametrize("text", [FLAT, NESTED, "\ufeff" + FLAT.replace("\n", "\r\n")])
async def test_both_dialects_give_the_same_policy_and_sheet(open_runtime, folder, workspace, text):
    (folder / "config.yaml").write_bytes(text.encode())
    runtime = await open_runtime(personality="archivist", sandbox="embedded")
    policy, sheet = await runtime.policy(), await runtime.character_sheet()
    assert policy.rules.max_tool_calls == 900
    assert not policy.rules.approvals
    assert policy.rules.deny_rules == ("rm -rf",)
    assert policy.files.read_roots == (f"{workspace}/papers", f"{workspace.parent}/shelf/archivist")
    assert runtime.model() == "openai:llama3:8b"
    assert sheet.startswith("# Archivist (archivist)\nKeeps records: old ones, mostly\n")
    assert (
        "## Toolset\n4 tools:\n- read_file\n- write_file\n- bash\n- run_code\n"
        "- Script-callable (run_code): 2 of 4 tools "
        "(excluded: code, delegation, MCP, plugins, clarify, credential-bearing terminal/debug)\n"
    ) in sheet
    assert all(word in sheet.partition("## Not in effect")[2] for word in ("skin", "absent", "telepathy"))
    assert (await runtime.call_tool("write_file", {"path": "a", "content": ""})).code == "path_escape"
    assert not (await runtime.call_tool("write_file", {"path": "papers/a", "content": ""})).is_error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("maxToolCallsPerTurn: many", "whole number"),
        ("safety:\n  approvalMode: never", "manual or off"),
        ("name: a\nsafety.denyRules: [rm", "line 3"),
        ("name: a\nname: b", "line 2: name is set twice"),
        ('fs_reach.read: "a\\0"', "NUL"),
        ("name:\xa0a", "no-break space"),
        ("safety:\n\tapprovalMode: off", "line 2: .*Indent with spaces"),
        ("safety.denyRules: " + "[" * 60, "nested too deeply"),
        ("just words", "line 1"),
    ],
)
def test_a_broken_config_names_the_file_and_the_fault(folder, text, message):
    (folder / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"config.yaml: .*{message}"):
        Runtime(personality="archivist")


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("model: claude-sonnet-4-6", "model", "anthropic:claude-sonnet-4-6"),
        ("description: Fixes bug #12 in C# code # a comment", "description", "Fixes bug #12 in C# code"),
        ('tagline: "Ship" it\nfoo.bar: [a] b\ndescription: [draft]', "description", "[draft]"),
        ("safety:\n  network:\n    allow:\n      - *.a.example", "network_allow", ("*.a.example",)),
        ("safety.network.deny: [*.a.example, *.b.example]", "network_deny", ("*.a.example", "*.b.example")),
        ("safety.network.deny: a.example\xa0b.example", "network_deny", ("a.example", "b.example")),
        ("safety.denyRules: rm -rf, sudo", "deny_rules", ("rm -rf", "sudo")),
    ],
)
def test_what_people_write_by_hand_means_what_they_meant(folder, text, field, value):
    (folder / "config.yaml").write_text(text)
    assert getattr(Runtime(personality="archivist").personality(), field) == value


async def test_reach_into_the_home_is_listed_as_not_in_effect(open_runtime):
    runtime = await open_runtime(personality=Personality(id="p", read_roots=["${ETHOS_HOME}/x"]))
    assert "in the home folder" in (await runtime.policy()).not_in_effect[0]


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("config.yml", "safety.denyRules: sudo", "config.yml: not read, because its name must be config.yaml"),
        ("Config.yaml.txt", "name: a", "Config.yaml.txt: not read, because its name must be config.yaml"),
        ("config.yaml", "safety.denyRules: [“rm -rf”]", "deny rule '“rm -rf”': it has a curly quote"),
        ("config.yaml", "safety.denyRules: rm\xa0-rf", "deny rule 'rm\\xa0-rf': it has a no-break space"),
    ],
)
async def test_a_file_or_a_rule_that_only_looks_right_is_listed_as_not_in_effect(
    open_runtime, folder, name, text, note
):
    (folder / name).write_text(text)
    runtime = await open_runtime(personality="archivist", sandbox="embedded")
    assert (await runtime.policy()).not_in_effect[0].startswith(note)


async def test_a_tool_whose_extra_is_missing_says_what_to_install(open_runtime, monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    runtime = await open_runtime(toolset=["outline"])
    [note] = (await runtime.policy()).not_in_effect
    assert note == f"tool outline: not registered. Run: {install_command('syntax')}"


async def test_a_missing_workdir_is_made_and_the_sheet_points_from_execute_code_to_run_code(open_runtime, workspace):
    (workspace / "toolset.yaml").write_text("- execute_code\n")
    (workspace / "config.yaml").write_text("fs_reach.workdir: desks/mine\n")
    runtime = await open_runtime(personality=workspace)
    assert "run_code. List it in place of execute_code" in await runtime.character_sheet()
    assert (workspace / "desks/mine").is_dir()


def test_the_manuals_commands_make_a_personality_that_takes_its_config(quick_ethos, home):
    def run(line):
        done = quick_ethos(*shlex.split(line, comments=True)[1:], env={"ETHOS_SANDBOX": "embedded"})
        assert done.returncode == 0, done.stderr
        return done.stdout

    listing, new, show = blocks("personalities", "sh")[0].splitlines()
    assert "reviewer " in run(listing)
    assert run(new) == f"{home}/personalities/clerk\n"
    (home / "personalities/clerk/config.yaml").write_text(blocks("personalities", "yaml")[0])
    assert "Answers stock questions: counts, prices, dates" in run(listing)
    sheet = run(show)
    assert "- Script-callable (run_code): " in sheet
    assert "rm -rf" in sheet
    assert "Not in effect" not in sheet


async def test_an_edit_applies_from_the_next_turn(open_runtime, folder):
    runtime = await open_runtime(personality="archivist", sandbox="embedded")
    assert (await runtime.call_tool("read_file", {"path": "a"})).code == "not_found"
    (folder / "toolset.yaml").unlink()
    assert (await runtime.call_tool("read_file", {"path": "a"})).code == "not_available"
    sheet = await runtime.character_sheet()
    assert "toolset.yaml: missing" in sheet
    assert "Script-callable" not in sheet


async def test_a_personality_can_only_tighten_the_operators_settings(open_runtime):
    config = {"limits": {"max_tool_calls_per_turn": 20}, "safety": {"approval_mode": "manual", "deny_rules": ["a"]}}
    runtime = await open_runtime(config=config, sandbox="embedded")
    loose = await runtime.policy(Personality(id="p", max_tool_calls_per_turn=99, approval_mode="off", deny_rules=["b"]))
    assert loose.rules.max_tool_calls == 20
    assert loose.rules.approvals
    assert loose.rules.deny_rules == ("a", "b")
    assert (await runtime.policy(Personality(id="p", max_tool_calls_per_turn=5))).rules.max_tool_calls == 5


async def test_the_bundled_personalities_are_whole_and_the_reviewer_only_reads(open_runtime):
    runtime = await open_runtime(sandbox="embedded")
    for name in ("analyst", "engineer", "researcher", "reviewer"):
        policy = await runtime.policy(name)
        assert "run_code" in policy.tools
        assert policy.not_in_effect == ()
    assert all(tool.read_only for tool in (await runtime.policy("reviewer")).tools.values())
