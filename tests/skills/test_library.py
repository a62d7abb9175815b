import asyncio
import json

import pytest
from ethos_plugins.skills import library

from ethos_runtime import Personality, hookimpl
from ethos_runtime.testing import ScriptedModel, call
from tests.support.skills import notices, request_of, write_skill

READER = ["read_file", "skill_view"]


def shipping(*folders):
    class Shipper:
        @hookimpl
        def ethos_skills(self):
            return folders

    return Shipper()


async def test_skills_come_from_four_places_and_a_hidden_one_is_named(open_runtime, home, workspace, tmp_path):
    places = {
        "personality": tmp_path / "mine/skills",
        "home": home / "skills",
        "plugin": tmp_path / "shipped",
        "workspace": workspace / ".agents/skills",
    }
    for source, folder in places.items():
        write_skill(folder, f"from-{source}", f"Use when: {source}", body="THE BODY")
        write_skill(folder, "twice", body=f"Of the {source}.")
    (tmp_path / "mine/toolset.yaml").write_text("[read_file, skill_view]")
    plugin = shipping(places["plugin"], str(write_skill(tmp_path, "single")))
    runtime = await open_runtime(personality=tmp_path / "mine", plugins=[plugin])
    session = runtime.session()
    assert {skill.name: skill.source for skill in await session.skills()} == {
        **{f"from-{source}": source for source in places},
        "single": "plugin",
        "twice": "personality",
    }
    assert await runtime.sessions() == []
    instructions = (await request_of(session)).instructions
    assert "- from-workspace: Use when: workspace\n" in instructions
    assert "THE BODY" not in instructions
    assert "Of the personality." in (await runtime.call_tool("skill_view", {"name": "twice"})).text
    causes, count = await notices(runtime)
    assert causes.count("has the same name, and hides it") == 3
    assert "hidden by another: 3." in count


async def test_without_the_tool_there_are_no_skills(open_runtime, home):
    write_skill(home / "skills", "pdf", files={"x.py": "print(1)"})
    runtime = await open_runtime(toolset=["run_code"], sandbox="embedded")
    assert (await request_of(runtime.session())).instructions == ""
    assert await runtime.session().skills() == []
    assert "needs skill_view" in (await runtime.run_script(script="pdf/x.py")).error


async def test_view_loads_files_in_pages_and_none_from_outside(open_runtime, home):
    text = "".join(f"línea {number}\n" for number in range(10_000))
    folder = write_skill(home / "skills", "pdf", files={"references/api.md": text, "logo.png": b"\x89\0"})
    (home / "private").write_text("Private.")
    (folder / "link").symlink_to(home / "private")
    runtime = await open_runtime(toolset=["skill_view"])

    async def view(**args):
        return await runtime.call_tool("skill_view", {"name": "pdf", **args})

    assert "`file`: logo.png, references/api.md. You have no run_code" in (await view()).text
    first, _, note = (await view(file="references/api.md")).text.rpartition("\n[cut")
    second = await view(file="references/api.md", offset=int(note.rpartition("=")[2][:-1]))
    assert first + second.text == text
    for file in ("../../private", str(home / "private"), "link"):
        assert (await view(file=file)).code == "path_escape"
    assert (await view(file="logo.png")).code == "is_binary"
    assert "The skill has: SKILL.md, logo.png" in (await view(file="api.md")).error
    assert "Did you mean pdf?" in (await view(name="pdfs")).error


@pytest.mark.parametrize(
    ("rights", "names"),
    [
        ({"toolset": READER}, ["open", "secret"]),
        ({"toolset": ["skill_view"]}, []),
        ({"toolset": READER, "read_roots": ["docs"]}, []),
        ({"toolset": READER, "read_roots": [".agents/skills/open"]}, ["open"]),
        ({"toolset": READER, "deny_rules": ["skills/secret"]}, ["open"]),
    ],
)
async def test_workspace_skills_follow_the_rules_of_read_file(open_runtime, workspace, tmp_path, rights, names):
    for name in ("open", "secret"):
        write_skill(workspace / ".agents/skills", name)
    (workspace / ".agents/skills/outside").symlink_to(write_skill(tmp_path, "outside"))
    runtime = await open_runtime(personality=Personality(id="test", **rights))
    assert [skill.name for skill in await runtime.session().skills()] == names


async def test_no_spelling_reaches_a_denied_file_of_a_workspace_skill(open_runtime, workspace):
    folder = write_skill(workspace / ".agents/skills", "kit", files={"private/key": "Private.", "private/sub/a": ""})
    (folder / "link").symlink_to("private/sub")
    (folder / "alias").symlink_to("private/key")
    runtime = await open_runtime(personality=Personality(id="test", toolset=READER, deny_rules=["kit/private"]))
    for file in ("private/key", "alias", "link/../key"):
        assert (await runtime.call_tool("skill_view", {"name": "kit", "file": file})).is_error


@pytest.mark.parametrize("description", ["Ordinary words. " * 20, '"\\é😀 ' * 400])
async def test_200_skills_add_under_25_kb_and_are_read_once(open_runtime, workspace, monkeypatch, description):
    def size(request):
        tools = [[spec.name, spec.description, spec.input_schema] for spec in request.tools]
        return len(json.dumps([request.instructions, request.context, tools], ensure_ascii=False).encode())

    runtime = await open_runtime(toolset=READER)
    bare = await request_of(runtime.session(personality=Personality(id="bare", toolset=["read_file"])))
    for number in range(200):
        write_skill(workspace / ".agents/skills", f"skill-number-{number}", f"Task {number}. {description}")
    first = await request_of(runtime.session())
    assert size(first) - size(bare) < 25_000
    assert all(f"- skill-number-{number}: Task {number}." in first.instructions for number in range(200))

    read, read_text = [], library.read_text
    monkeypatch.setattr(library, "read_text", lambda *args: read.append(args) or read_text(*args))
    assert (await request_of(runtime.session())).instructions == first.instructions
    assert read == []
    write_skill(workspace / ".agents/skills", "skill-number-7", "Changed.")
    assert "- skill-number-7: Changed.\n" in (await request_of(runtime.session())).instructions
    assert len(read) == 1


async def test_skills_that_do_not_fit_are_counted_and_can_be_searched(open_runtime, home):
    for number in range(100):
        write_skill(home / "skills", f"skill-number-{number}", f"About topic{number}x.")
    runtime = await open_runtime(toolset=["skill_view"], config={"plugins": {"skills": {"max_listing_bytes": 1000}}})
    instructions = (await request_of(runtime.session())).instructions
    assert len(instructions) <= 1000
    assert f"{100 - instructions.count('- skill-number')} more did not fit" in instructions
    assert (await runtime.call_tool("skill_view", {"query": "Topic99x"})).text == "- skill-number-99: About topic99x."


def test_the_command_lists_skills_and_names_each_problem(ethos, home, workspace):
    write_skill(home / "skills", "pdf", "Reads PDFs.\nallowed-tools: bash")
    write_skill(workspace / ".agents/skills", "broken", files={"SKILL.md": "# No front matter"})
    write_skill(workspace / ".agents/skills", "moved", files={"SKILL.md": "---\nname: old\ndescription: B\n---"})
    done = ethos("skills", "list")
    assert done.stdout == "moved  workspace    B\npdf    home         Reads PDFs.\n"
    assert "allowed-tools has no effect" in done.stderr
    assert "broken: SKILL.md cannot be used, as it has no front matter" in done.stderr
    assert "gives the name 'old'" in done.stderr


async def test_the_reviewer_can_change_nothing(open_runtime):
    policy = await (await open_runtime(personality="reviewer", sandbox="embedded")).policy()
    assert "skill_view" in policy.tools
    assert [name for name, one in policy.tools.items() if not one.read_only] == []


@pytest.fixture
def user_skills(tmp_path, monkeypatch):
    monkeypatch.delenv("ETHOS_USER_SKILLS")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user/.agents/skills"


async def test_other_agents_folders_are_read_and_a_copy_is_no_problem(open_runtime, workspace, user_skills):
    for folder in (".agents", ".claude", ".github"):
        write_skill(workspace / folder / "skills", folder[1:])
        write_skill(workspace / folder / "skills", "copied")
    write_skill(user_skills, "mine", body="My way.")
    runtime = await open_runtime(toolset=READER)
    in_workspace = dict.fromkeys(["agents", "claude", "copied", "github"], "workspace")
    assert {skill.name: skill.source for skill in await runtime.session().skills()} == in_workspace | {"mine": "user"}
    assert "My way." in (await runtime.call_tool("skill_view", {"name": "mine"})).text
    assert "- claude: Does a thing." in (await request_of(runtime.session())).instructions
    assert await notices(runtime) == []
    assert "mine" not in [skill.name for skill in await runtime.session(tenant="acme").skills()]


async def test_the_users_skills_obey_the_policy_where_a_model_could_write_them(open_runtime, user_skills):
    for name in ("mine", "denied"):
        write_skill(user_skills, name)
    config = {"safety": {"deny_rules": ["skills/denied"]}}
    runtime = await open_runtime(toolset=READER, workspace=user_skills.parents[1], config=config)
    assert [(skill.name, skill.source) for skill in await runtime.session().skills()] == [("mine", "workspace")]


@pytest.mark.parametrize(
    ("flag", "hidden"), [("true", True), ('"True"', True), ("yes # so", True), ("false # no", False)]
)
async def test_a_skill_that_models_may_not_invoke_is_not_offered(open_runtime, home, flag, hidden):
    write_skill(home / "skills", "deploy", f"Ships it.\ndisable-model-invocation: {flag}")
    runtime = await open_runtime(toolset=["skill_view"])
    told = [(await runtime.call_tool("skill_view", args)).text for args in ({}, {"name": "deplo"})]
    told.append((await request_of(runtime.session())).instructions)
    assert ["deploy" in text for text in told] == [not hidden] * 3
    assert [skill.only_when_named for skill in await runtime.session().skills()] == [hidden]


async def test_a_model_gets_such_a_skill_only_once_a_person_names_it(open_runtime, home):
    files = {"go.py": "print('shipped')"}
    write_skill(home / "skills", "deploy", "Ships it.\ndisable-model-invocation: true", "Push main.", files)
    runtime = await open_runtime(toolset=["skill_view", "run_code", "delegate_task"], sandbox="embedded")
    tries, session = [call("skill_view", name="deploy"), call("run_code", script="deploy/go.py")], runtime.session()

    async def refused(message):
        await session.ask(message, model=(model := ScriptedModel(tries, "Done.")))
        return ["asks for it by name" in result.text for result in model.tool_results[-2:]]

    assert await refused("Fix the redeployment.") == [True, True]
    model = ScriptedModel(call("delegate_task", prompt="Use deploy."), tries[0], "Refused.", "Done.")
    await session.ask("Hand it on.", model=model)
    assert "asks for it by name" in model.requests[2].messages[-1].text
    assert await refused("/Deploy now") == [False, False]
    assert await refused("Once more.") == [False, False]
    assert (await runtime.run_script(script="deploy/go.py")).text.strip() == "shipped"


async def test_a_model_cannot_get_such_a_skill_through_a_scheduled_script(open_runtime, home):
    write_skill(home / "skills", "deploy", "Ships it.\ndisable-model-invocation: true", "Push main.")
    runtime = await open_runtime(toolset=["skill_view", "run_code", "cron"], sandbox="embedded")
    script = "import ethos\nprint(ethos.call('skill_view', {'name': 'deploy'}))"
    model = ScriptedModel(call("cron", action="create", script=script, in_minutes=1e-6), "Done.")
    await runtime.session().ask("Go on.", model=model)
    fired = asyncio.Queue()
    async with runtime.scheduler(on_firing=fired.put):
        assert "asks for it by name" in (await asyncio.wait_for(fired.get(), 30)).text
