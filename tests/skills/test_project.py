import os
import re
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from ethos_runtime import Personality
from tests.support.skills import notices, request_of
from tests.support.workspaces import lay_out


@pytest.mark.parametrize("personality", ["engineer", "reviewer", "researcher", "analyst"])
async def test_a_bundled_personality_gets_the_folder_the_file_and_the_date(open_runtime, workspace, personality):
    (workspace / "AGENTS.md").write_text("Test with `make check`.")
    (workspace / "CLAUDE.md").write_text("The other file.")
    session = (await open_runtime(personality=personality, sandbox="embedded")).session()
    before = date.today().isoformat()
    first, second = await request_of(session), await request_of(session)
    assert f"working folder is {workspace}" in first.instructions
    assert "Test with `make check`." in first.instructions
    assert "The other file." not in first.instructions
    assert before in first.context or date.today().isoformat() in first.context
    assert before not in first.instructions
    assert second.instructions == first.instructions


async def test_the_assistant_learns_the_date_and_nothing_of_the_host(open_runtime, workspace):
    (workspace / "AGENTS.md").write_text("Private.")
    request = await request_of((await open_runtime(personality="assistant", sandbox="embedded")).session())
    assert "Private." not in request.instructions
    assert str(workspace) not in request.instructions
    assert "Today is" in request.context


async def test_claude_md_stands_in_and_an_edit_shows_in_the_next_turn(open_runtime, workspace):
    (workspace / "CLAUDE.md").write_bytes("Naïve\r\nrules.".encode("utf-16"))
    (workspace / "AGENTS.md").write_text("\n")
    session = (await open_runtime(toolset=["read_file"])).session()
    request = await request_of(session)
    assert request.instructions.endswith("Naïve\nrules.")
    assert request.context == ""
    (workspace / "AGENTS.md").write_text("New rules.")
    assert (await request_of(session)).instructions.endswith("New rules.")


@pytest.mark.parametrize(
    "rights",
    [
        {"toolset": ["write_file"]},
        {"toolset": ["read_file"], "read_roots": ["docs"]},
        {"toolset": ["read_file"], "deny_rules": ["AGENTS.md"]},
        {"toolset": ["read_file"], "deny_rules": ['read_file {"path']},
        {"toolset": ["read_file"], "project_context": False},
    ],
)
async def test_the_file_is_withheld_from_one_who_may_not_read_it(open_runtime, workspace, rights):
    (workspace / "AGENTS.md").write_text("Private.")
    runtime = await open_runtime(personality=Personality(id="test", **rights))
    assert "Private." not in (await request_of(runtime.session())).instructions


@pytest.mark.parametrize("target", ["../outside.md", ".env"])
async def test_a_link_reaches_nothing_that_read_file_could_not(open_runtime, workspace, target):
    (workspace / target).write_text("Private.")
    (workspace / "AGENTS.md").symlink_to(target)
    runtime = await open_runtime(toolset=["read_file"], config={"safety": {"deny_rules": [".env"]}})
    assert "Private." not in (await request_of(runtime.session())).instructions
    assert "AGENTS.md was not given" in (await notices(runtime))[0]


async def test_a_long_file_is_cut_and_both_sides_are_told_once(open_runtime, workspace):
    (workspace / "AGENTS.md").write_text("é" * 3_000_000)
    runtime = await open_runtime(toolset=["read_file"])
    session = runtime.session()
    await request_of(session)
    instructions = (await request_of(session)).instructions
    assert instructions.count("é") == 16_384
    assert "[AGENTS.md is cut here" in instructions
    (notice,) = await notices(runtime)
    assert "only the first 32,768 bytes" in notice


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_bytes(b"a\0b")])
async def test_a_file_that_is_not_text_is_named(open_runtime, workspace, make):
    make(workspace / "AGENTS.md")
    runtime = await open_runtime(toolset=["read_file"])
    assert "could not be read" in (await request_of(runtime.session())).instructions
    assert len(await notices(runtime)) == 1


@pytest.mark.parametrize(
    ("config", "given", "noted"),
    [
        ("", True, False),
        ("context_layering.mode: off", False, False),
        ("context_layering:\n  mode: 'off'", False, False),
        ("context_layering.mode: static", True, False),
        ("context_layering.mode: progressive", True, True),
        ("context_layering.mode: [what]", True, True),
    ],
)
async def test_any_mode_that_loaded_before_still_loads(open_runtime, workspace, tmp_path, config, given, noted):
    (workspace / "AGENTS.md").write_text("Rules.")
    (folder := tmp_path / "mine").mkdir()
    (folder / "toolset.yaml").write_text("- read_file")
    (folder / "config.yaml").write_text(config)
    runtime = await open_runtime(personality=folder)
    assert ("Rules." in (await request_of(runtime.session())).instructions) is given
    assert ("context_layering.mode" in "".join((await runtime.policy()).not_in_effect)) is noted


async def given(open_runtime, workspace, files, start=".", tenant=None, **arguments):
    """The RULE_ words that the model gets, in order, and the notices."""
    lay_out(workspace, files)
    arguments.setdefault("personality", Personality(id="p", toolset=["read_file"]))
    runtime = await open_runtime(workspace=workspace / start, **arguments)
    instructions = (await request_of(runtime.session(tenant=tenant))).instructions
    return re.findall(r"RULE_(\w+)", instructions), " ".join(await notices(runtime))


@pytest.mark.parametrize(
    "pointer",
    [
        "@docs/rules.md\n",
        "docs/rules.md",
        "# Agents\r\nSee [the rules](./docs/rules.md).",
        "Read `docs/rules.md` first.",
        "Words. " * 100 + "Follow @docs/rules.md.",
    ],
)
async def test_a_file_that_points_to_another_gives_that_one(open_runtime, workspace, pointer):
    files = {"AGENTS.md": pointer, "docs/rules.md": "RULE_a @more.md", "docs/more.md": "RULE_b @../AGENTS.md @rules.md"}
    assert await given(open_runtime, workspace, files) == (["a", "b"], "")


@pytest.mark.parametrize(
    "text",
    [
        "Words. " * 100 + "See a.md, ada@a.md, @ada and `@a.md`.\n```\n@a.md\n```",
        "Update a.md too.",
        "Never read a.md.",
    ],
)
async def test_a_mere_mention_imports_nothing(open_runtime, workspace, text):
    assert await given(open_runtime, workspace, {"AGENTS.md": text, "a.md": "RULE_a"}) == ([], "")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (".env", "not a document"),
        ("link.md", "not a document"),
        ("denied.md", "deny rule"),
        ("../outside.md", "outside the workspace"),
        ("missing.md", "not a file"),
    ],
)
async def test_an_import_that_is_not_given_is_named(open_runtime, workspace, target, cause):
    (workspace / "link.md").symlink_to(".env")
    files = dict.fromkeys([".env", "denied.md", "../outside.md"], "RULE_private") | {"AGENTS.md": f"@{target}"}
    rules, told = await given(open_runtime, workspace, files, config={"safety": {"deny_rules": ["denied"]}})
    assert rules == []
    assert cause in told


async def test_imports_share_the_limit_and_are_bounded_in_number(open_runtime, workspace):
    files = {f"{n}.md": f"RULE_{n} @{n + 1}.md" for n in range(60)} | {"AGENTS.md": "@0.md"}
    rules, told = await given(open_runtime, workspace, files, config={"plugins": {"project": {"max_bytes": 29}}})
    assert rules == ["0", "1"]
    assert "first 0 bytes of 2.md" in told
    assert "only the first 50 of the files" in told


REPOSITORY = {
    "../AGENTS.md": "RULE_beyond",
    ".git": "gitdir: elsewhere",
    "AGENTS.md": "RULE_root @docs/style.md",
    "docs/style.md": "RULE_style",
    "docs/private.md": "RULE_private",
    "apps/CLAUDE.md": "RULE_apps",
    "apps/shop/AGENTS.md": "RULE_shop @../../docs/private.md",
}


async def test_a_start_in_a_subfolder_gives_the_rules_from_the_repositorys_root_down(open_runtime, workspace):
    rules, told = await given(open_runtime, workspace, REPOSITORY, "apps/shop")
    assert rules == ["root", "style", "apps", "shop"]
    assert "private.md was not given" in told, "what a model could have written leads nowhere new"


@pytest.mark.parametrize(
    "case",
    [
        {"tenant": "acme"},
        {"personality": Personality(id="p", toolset=["read_file"], read_roots=["."])},
        {"files": {name: text for name, text in REPOSITORY.items() if name != ".git"}},
    ],
)
async def test_rules_above_that_are_not_given_are_named(open_runtime, workspace, case):
    rules, told = await given(open_runtime, workspace, **{"files": REPOSITORY, "start": "apps/shop", **case})
    assert rules == ["shop"]
    assert "apps/CLAUDE.md was not given" in told


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
async def test_the_date_is_that_of_the_zone_in_the_settings(open_runtime, zone):
    def today():
        return f"Today is {datetime.now(ZoneInfo(zone)):%A, %Y-%m-%d (%Z)}."

    runtime = await open_runtime(personality="assistant", config={"schedules": {"timezone": zone}})
    before, context = today(), (await request_of(runtime.session())).context
    assert before in context or today() in context
