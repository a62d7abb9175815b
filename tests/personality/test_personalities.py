import shlex
import sys

import pytest

from ethos_runtime import ConfigError, Personality, Runtime
from ethos_runtime.config import install_command
from ethos_runtime.testing import ScriptedModel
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
        ("fs_reach.writes: out", "Write fs_reach.write"),
        ("fsReach:\n  read: in", "Write fs_reach.read"),
        ("fs_reach: out", "use one of"),
        ("write_roots: [out]", "Write fs_reach.write"),
        ("saftey:\n  denyRules: [rm]", "Write safety.denyRules"),
        ("denyRules: [rm]", "Write safety.denyRules"),
        ("safety.network_deny: a.example", "Write safety.network.deny"),
        ("safety.blocklist: rm", "use one of"),
        ("limits:\n  max_cost_usd: 1", "Write budgetCapUsd"),
        ("budgetCapUSD: 1", "Write budgetCapUsd"),
        ("max_tool_calls_per_turn: 1", "Write maxToolCallsPerTurn"),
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


async def test_a_personality_may_be_given_its_notes_as_a_list(open_runtime):
    runtime = await open_runtime(personality=Personality(id="p", not_in_effect=["colour: unknown"]))
    assert (await runtime.policy()).not_in_effect == ("colour: unknown",)


async def test_reach_into_the_home_is_listed_as_not_in_effect(open_runtime):
    runtime = await open_runtime(personality=Personality(id="p", read_roots=["${ETHOS_HOME}/x"]))
    assert "in the home folder" in (await runtime.policy()).not_in_effect[0]


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("config.yaml", "safety.denyRules: [“rm -rf”]", "deny rule '“rm -rf”': it has a curly quote"),
        ("config.yaml", "safety.denyRules: rm\xa0-rf", "deny rule 'rm\\xa0-rf': it has a no-break space"),
    ],
)
async def test_a_rule_that_only_looks_right_is_listed_as_not_in_effect(open_runtime, folder, name, text, note):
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


@pytest.mark.parametrize("name", ["config.yml", "Config.yaml.txt", "confg.yaml", "config.toml", "settings.yaml"])
async def test_a_config_under_another_name_stops_the_next_turn(open_runtime, folder, name):
    runtime = await open_runtime(personality="archivist", sandbox="embedded")
    (folder / name).write_text("fs_reach.write: out")
    assert f"{name} is not read" in (await runtime.call_tool("write_file", {"path": "a", "content": ""})).text


def test_settings_under_another_name_stop_the_start(home):
    home.mkdir(exist_ok=True)
    (home / "ethos.toml.txt").write_text('[safety]\ndeny_rules = ["rm"]')
    with pytest.raises(ConfigError, match="is not read"):
        Runtime()


async def test_the_typescript_ethoss_keys_and_tools_still_load(open_runtime, folder):
    keys = (
        "safety.network.allow_private_urls safety.injectionDefense.postReadDowngrade.turns safety.piiRedaction.enabled"
    )
    keys += " streamingTimeoutMs capabilities skill_evolution.enabled context_engine memory.provider voice.tts_provider"
    tools = ["web_crawl", "team_memory_read", "process_start", "browse_url", "execute_code"]
    (folder / "config.yaml").write_text("".join(f"{key}: 1\n" for key in keys.split()))
    (folder / "config.yaml.bak").write_text("")
    (folder / "toolset.yaml").write_text(str(tools))
    policy = await (await open_runtime(personality="archivist")).policy()
    assert len(policy.not_in_effect) == len(keys.split()) + len(tools)


@pytest.mark.parametrize("name", ["raed_file", "Read_File", "read-file", "run_cod", "termnal", "skill_veiw"])
async def test_a_slip_in_a_tools_name_is_an_error(open_runtime, folder, name):
    (folder / "toolset.yaml").write_text(f"- {name}")
    with pytest.raises(ConfigError, match=f"{name}'. Did you mean"):
        await (await open_runtime(personality="archivist")).policy()


async def test_a_personality_made_in_code_is_never_short_of_a_tool_in_silence(open_runtime, caplog):
    runtime = await open_runtime(toolset=["telepathy"], model=(model := ScriptedModel()))
    assert "'telepathy'" in (await runtime.session().ask("Hello")).reason
    assert model.requests == []
    for _ in range(2):
        await runtime.policy(Personality(id="p", mcp_servers=["shop"]))
    assert caplog.text.count("shop: not configured") == 1


async def test_a_policy_follows_its_workspace_when_a_link_is_moved(open_runtime, tmp_path, home):
    ordinary, closed, link = tmp_path / "ordinary", home / "inside", tmp_path / "link"
    for folder in (ordinary, closed):
        folder.mkdir(parents=True)
        (folder / "note.txt").write_text(folder.name)
    link.symlink_to(ordinary)
    runtime = await open_runtime(personality=Personality(id="p", toolset=["read_file"], workdir=str(link)))
    assert (await runtime.call_tool("read_file", {"path": "note.txt"})).value == "ordinary"
    link.unlink()
    link.symlink_to(closed)
    assert (await runtime.call_tool("read_file", {"path": "note.txt"})).is_error
    assert "it is in the home folder" in (await runtime.policy()).not_in_effect[0]
