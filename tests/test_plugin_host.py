import asyncio
import sys
from contextlib import asynccontextmanager

import attrs
import pytest

from ethos_runtime import ConfigError, Personality, Runtime, Secret, hookimpl, tool
from ethos_runtime.testing import ScriptedModel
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


async def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, ethos_runtime.cli; sys.exit(bool({'aiohttp', 'attrs', 'asyncio'} & set(sys.modules)))"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", code)).wait() == 0
