import asyncio
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from ethos_runtime import ConfigError, Personality, Runtime, Secret, hookimpl, tool
from ethos_runtime.testing import ScriptedModel
from ethos_runtime.tools import LazyTools
from tests.support.plugins import install_plugin


@attrs.frozen
class JiraSettings:
    token: Secret
    project: str = "OPS"


class Jira:
    name = "jira"

    def __init__(self):
        self.life, self.events = [], []

    @hookimpl
    def ethos_tools(self, settings: JiraSettings):
        return [tool(name="whoami")(lambda: f"{settings.project} {settings.token.reveal()}")]

    @hookimpl
    @asynccontextmanager
    async def ethos_lifespan(self):
        self.life.append("open")
        yield
        self.life.append("closed")

    @hookimpl
    def ethos_sinks(self):
        return [self]

    @hookimpl
    def ethos_context(self):
        return [self]

    async def write(self, events):
        self.events += events

    async def context(self, ctx):
        return f"Talking to {ctx.sender}."


async def test_a_plugin_gets_its_settings_and_its_secret_is_kept(open_runtime, monkeypatch):
    monkeypatch.setenv("JIRA_TOKEN", "jira-token-0123456789")
    plugin, model = Jira(), ScriptedModel("hello")
    runtime = await open_runtime(
        plugins=[plugin],
        model=model,
        config={"plugins": {"jira": {"token": {"env": "JIRA_TOKEN"}}}},
        personality=Personality(id="p", plugins=["jira"], toolset=["bash"], approval_mode="off"),
    )
    assert (await runtime.call_tool("whoami")).text == "OPS [masked]"
    assert (await runtime.call_tool("bash", {"command": "echo -n ${#JIRA_TOKEN}"})).data["stdout"].endswith("0")
    await runtime.session().ask("hi", sender="ada")
    stored = await runtime.store.events()
    await runtime.aclose()
    assert "Talking to ada." in model.requests[0].context
    assert plugin.life == ["open", "closed"]
    assert plugin.events == stored


class Misspelled:
    @hookimpl
    def ethos_watcher(self): ...


class Async:
    @hookimpl
    async def ethos_tools(self): ...


class Undecorated:
    def ethos_watchers(self): ...


class Clash:
    @hookimpl
    def ethos_tools(self):
        return [tool(name="glob")(lambda: "")]


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Misspelled, "'Misspelled'.*Did you mean 'ethos_watchers'"),
        (Async, "'Async'.*ethos_tools is async"),
        (Undecorated, "lacks the @hookimpl"),
        (Clash, "'glob' comes from both workspace and Clash"),
        (Jira, "'plugins.jira.token' is required"),
    ],
)
def test_a_faulty_plugin_is_an_error_that_names_it(plugin, message):
    with pytest.raises(ConfigError, match=message):
        Runtime(plugins=[plugin])


def test_a_plugin_that_fails_on_import_is_skipped_unless_it_is_named(ethos, tmp_path, workspace):
    env = install_plugin(tmp_path / "site", "shaky", "print('hello'); raise RuntimeError('no licence')")
    env["ETHOS_SANDBOX"] = "embedded"
    done = ethos("tools", "call", "glob", '{"pattern": "*"}', env=env)
    assert done.returncode == 0
    assert "'shaky': RuntimeError: no licence" in done.stderr
    assert done.stdout == "(no matches)\n"
    (workspace / "config.yaml").write_text("plugins: shaky")
    assert ethos("tools", "list", "-p", ".", env=env).returncode == 2


@dataclass
class Login:
    token: Secret


@dataclass(frozen=True, slots=True)
class ShopSettings:
    limit: int = 5
    logins: list[Login] = field(default_factory=list)


class ShopTable(TypedDict, total=False):
    limit: int
    logins: list[Login]


def shop(annotation, got):
    def ethos_tools(self, settings):
        got.append(settings)
        return [tool(name="token")(lambda: "shop-token-0123456789")]

    ethos_tools.__annotations__ = {"settings": annotation}
    return type("shop", (), {"ethos_tools": hookimpl(ethos_tools)})


@pytest.mark.parametrize("cls", [ShopSettings, ShopTable])
async def test_settings_of_other_kinds_of_class_are_built_checked_and_masked(open_runtime, cls):
    got, table = [], {"logins": [{"token": "shop-token-0123456789"}]}
    runtime = await open_runtime(plugins=[shop(cls, got)], config={"plugins": {"shop": table}}, toolset=["token"])
    Runtime(plugins=[shop(cls, got)])
    assert got == [cls(logins=[Login(Secret(value="shop-token-0123456789"))]), cls()]
    assert (await runtime.call_tool("token")).text == "[masked]"
    for table, message in [({"limt": 1}, "Did you mean 'limit'"), ({"limit": "2"}, "shop.limit: must be a whole")]:
        with pytest.raises(ConfigError, match=message):
            Runtime(plugins=[shop(cls, got)], config={"plugins": {"shop": table}})


@pytest.mark.parametrize("annotation", [pydantic.BaseModel, msgspec.Struct, ShopSettings | None, "Unknown"])
def test_settings_that_cannot_be_built_are_never_given_as_a_dict(annotation):
    with pytest.raises(ConfigError, match="Annotate it with a module-level dataclass"):
        Runtime(plugins=[shop(annotation, [])])


@pytest.mark.parametrize("annotation", [dict, dict[str, Any], Any])
def test_settings_may_be_asked_for_as_they_were_written(annotation):
    Runtime(plugins=[shop(annotation, got := [])], config={"plugins": {"shop": {"a": 1}}})
    assert got == [{"a": 1}]


def test_a_hooks_other_annotations_may_name_what_only_type_checkers_import():
    deferred = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    names = {"ShopSettings": ShopSettings, "got": []}
    exec(f"{deferred}def hook(self, settings: ShopSettings, home: Folder) -> Tools: got.append(settings)", names)
    Runtime(plugins=[type("shop", (), {"ethos_tools": hookimpl(names["hook"])})])
    assert names["got"] == [ShopSettings()]


@pytest.fixture
def install_finder(tmp_path, monkeypatch):
    """Installs a plugin with one tool of the given name."""

    def install(name):
        source = f"import ethos_runtime as e\n@e.hookimpl\ndef ethos_tools(): return [e.tool(name={name!r})(lambda: 1)]"
        install_plugin(tmp_path / "site", "finder", source)
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield install
    sys.modules.pop("finder", None)


async def test_a_disabled_plugin_is_never_imported_and_keeps_its_table(open_runtime, install_finder, home, quick_ethos):
    install_finder("grep")
    home.mkdir()
    (home / "ethos.toml").write_text('disabled_plugins = ["finder", "mcp"]\n[plugins.finder]\ndepth = 2')
    runtime = await open_runtime(personality=Personality(id="p", plugins=["finder"], toolset=["grep"]))
    assert (await runtime.policy()).not_in_effect == ("plugin finder: disabled",)
    assert "finder (finder 1)\n  off, since" in (await asyncio.to_thread(quick_ethos, "plugin", "list")).stdout
    assert (await asyncio.to_thread(quick_ethos, "personality", "list")).returncode == 0
    assert "finder" not in sys.modules
    with pytest.raises(ConfigError, match=r"both finder and workspace.*disabled_plugins"):
        Runtime(config={})


@pytest.mark.parametrize(("name", "message"), [("mpc", "Did you mean 'mcp'"), ("watchers", "cannot be disabled")])
def test_a_name_that_disables_nothing_is_an_error(name, message):
    with pytest.raises(ConfigError, match=message):
        Runtime(config={"disabled_plugins": [name]})


async def test_an_installed_plugins_tool_gives_way_to_the_programs_own(open_runtime, install_finder):
    install_finder("find")
    runtime = await open_runtime(tools=[tool(name="find")(lambda: "mine")])
    assert (await runtime.call_tool("find")).text == "mine"


async def test_lazy_tools_are_made_once_and_only_for_a_personality_that_has_one(open_runtime):
    made = []

    def plugin(*names):
        def make():
            made.append(names)
            return [tool(name="stock")(lambda: "12")]

        return type("shop", (), {"ethos_tools": hookimpl(lambda self: LazyTools(names, make))})

    runtime = await open_runtime(plugins=[plugin("stock")], personality=Personality(id="p", toolset=["read_file"]))
    await runtime.policy()
    assert not made
    for personality in (Personality(id="p", toolset=["stock"]), Personality(id="q", plugins=["shop"])):
        assert (await runtime.policy(personality)).tools["stock"]() == "12"
    assert len(made) == 1
    with pytest.raises(ConfigError, match="'grep' comes from both workspace and shop"):
        Runtime(plugins=[plugin("grep")])
    with pytest.raises(ConfigError, match=r"names \['stocks'\], but makes \['stock'\]"):
        await (await open_runtime(plugins=[plugin("stocks")])).policy(Personality(id="q", plugins=["shop"]))


@pytest.mark.parametrize(("is_fixed", "times_asked"), [(False, 3), (True, 1)])
async def test_a_source_is_asked_in_each_turn_unless_its_tools_are_fixed(open_runtime, is_fixed, times_asked):
    asked = []

    class Shop:
        name, prefix = "shop", "stock"

        @hookimpl
        def ethos_tools(self):
            self.is_fixed = is_fixed
            return [self]

        async def tools(self):
            asked.append(True)
            return [tool(name="stock")(lambda: "12")]

    runtime = await open_runtime(plugins=[Shop()], personality=Personality(id="p", toolset=["stock"]))
    assert [(await runtime.call_tool("stock")).text for _ in range(3)] == ["12"] * 3
    assert len(asked) == times_asked


async def test_a_handoff_is_not_lent_to_another_personality_with_the_same_tools(open_runtime):
    desk, clerk = (
        Personality(id="desk", toolset=["grep"], handoffs=["clerk"]),
        Personality(id="clerk", toolset=["grep"]),
    )
    runtime = await open_runtime(personalities=[desk, clerk])
    assert [list((await runtime.policy(one)).tools) for one in (desk, clerk)] == [["grep", "handoff"], ["grep"]]


async def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, ethos_runtime.cli; sys.exit(bool({'aiohttp', 'attrs', 'asyncio'} & set(sys.modules)))"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", code)).wait() == 0


async def test_a_first_turn_loads_none_of_the_parts_that_it_does_not_use():
    code = """if True:
        import asyncio, sys
        from ethos_runtime import Runtime, tool
        from ethos_runtime.testing import ScriptedModel

        async def main():
            async with Runtime(model=ScriptedModel("Hi."), tools=[tool(name="stock")(lambda: "12")]) as runtime:
                print((await runtime.session().ask("Hello")).text, *sys.modules)

        asyncio.run(main())
    """
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=asyncio.subprocess.PIPE)
    answer, *loaded = (await process.communicate())[0].decode().split()
    parts = ("script.run_code", "session.jobs", "workspace.editing", "workspace.shell", "personality.folder")
    unused = {"docstring_parser", "ethos_plugins.mcp.imports", *(f"ethos_runtime.{part}" for part in parts)}
    assert all(map(find_spec, unused))
    assert (answer, unused.intersection(loaded)) == ("Hi.", set())
