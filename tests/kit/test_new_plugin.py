"""`ethos plugin new` and `ethos plugin list`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ethos_runtime import ConfigError
from ethos_runtime.cli.plugin import command
from ethos_runtime.config import install_command
from tests.support.manual import PATH, blocks, follow, save_programs
from tests.support.plugins import install_plugin

SCRIPT = "result = ethos.call('tickets_greet', {'name': 'Ada'})\nprint(result.get('value') or result['error'])"


def test_the_guide_goes_from_the_template_to_a_tested_plugin(ethos, workspace, tmp_path):
    folder, site = workspace / "tickets", tmp_path / "site"
    # Loading this environment's other pytest plugins would take longer than the tests.
    only_asyncio = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p asyncio"}
    env = only_asyncio | {"PYTHONPATH": str(site), "PATH": PATH, "ETHOS_SANDBOX": "embedded"}
    # The printed install would change the environment that runs these tests.
    install = (
        f"pip() {{ hatchling build -t wheel >/dev/null && python -m zipfile -e dist/*.whl {site} "
        f"&& rm -r {site}/ethos_tickets && ln -s $PWD/src/ethos_tickets {site}; }}\n"
    )
    template, *own_plugin = blocks("plugin", "console")
    follow([template], cwd=workspace, env=os.environ | env, first=install)
    listing = ethos("plugin", "list", env=env).stdout
    assert "tickets (ethos-tickets 0.1.0)\n  tools: tickets_greet\n  watchers: BlockedNames\n" in listing
    refused = ethos("script", "-", "-p", folder / "personality", input=SCRIPT, env=env).stdout
    assert "excluded category: plugins" in refused
    assert blocks("plugin", "toml")[0] in (folder / "pyproject.toml").read_text()

    save_programs("plugin", folder)
    follow(own_plugin, cwd=folder, env=os.environ | env)


def test_a_new_plugin_and_its_tests_pass_strict_mypy(quick_ethos, workspace):
    assert quick_ethos("plugin", "new", "greeter").returncode == 0
    # From the project's folder, so that it has the project's strict settings and the cache of `make lint`.
    mypy = [sys.executable, "-m", "mypy", "--strict", workspace / "greeter/src", workspace / "greeter/tests"]
    done = subprocess.run(mypy, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "no issues found in 2 source files" in done.stdout, done.stdout


def test_a_dash_in_a_plugins_name_becomes_an_underscore_in_python(quick_ethos, workspace):
    assert quick_ethos("plugin", "new", "my-shop").returncode == 0
    assert 'my-shop = "ethos_my_shop:Plugin"' in (workspace / "my-shop/pyproject.toml").read_text()
    assert "def my_shop_greet(" in (workspace / "my-shop/src/ethos_my_shop/__init__.py").read_text()


@pytest.mark.parametrize("name", ["../up", "Caps", "9lives", "a" * 41, "ethos-", "mcp", "ethos-runtime", "taken"])
def test_a_name_that_cannot_work_writes_nothing(workspace, monkeypatch, name):
    monkeypatch.chdir(workspace)
    (workspace / "taken").mkdir()
    result = CliRunner().invoke(command, ["new", name])
    assert result.exit_code == 2 or isinstance(result.exception, ConfigError)
    assert [path.name for path in workspace.parent.rglob("*")] == ["work", "taken"]


@pytest.fixture
def install_shaky(tmp_path, monkeypatch):
    def install(source):
        install_plugin(tmp_path / "site", "shaky", f"from ethos_runtime import hookimpl, tool\n{source}")
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield install
    sys.modules.pop("shaky", None)


def test_the_list_says_why_a_plugin_failed_even_if_the_default_personality_needs_it(install_shaky, home):
    install_shaky("import missing_library")
    (engineer := home / "personalities/engineer").mkdir(parents=True)
    (engineer / "config.yaml").write_text("plugins: shaky")
    done = CliRunner().invoke(command, ["list", "--json"])
    rows = {row["name"]: row for row in json.loads(done.stdout)}
    assert done.exit_code == 0
    assert rows["shaky"]["error"] == "ModuleNotFoundError: No module named 'missing_library'"
    assert "read_file" in rows["workspace"]["adds"]["tools"]
    assert rows["mcp"]["adds"] == {"commands": ["mcp"]}


@pytest.mark.parametrize(
    ("source", "config", "listed", "error"),
    [
        ("@hookimpl\ndef ethos_tool(): ...", "", "failed: there is no hook called ethos_tool", "'shaky' cannot be"),
        ("@hookimpl\ndef ethos_tools(): return [tool(name='grep')(lambda: 1)]", "", "tools: grep", "both shaky and"),
        ("import missing_library", "[plugins.shaky]", "failed: ModuleNotFoundError", "'shaky' cannot be"),
        ("", "[plugins.shakey]", "adds nothing", "no such plugin"),
    ],
)
def test_the_list_is_printed_before_an_error_that_stops_every_start(install_shaky, home, source, config, listed, error):
    install_shaky(source)
    home.mkdir()
    (home / "ethos.toml").write_text(config)
    done = CliRunner().invoke(command, ["list"])
    assert f"shaky (shaky 1)\n  {listed}" in done.stdout
    assert "workspace (bundled)" in done.stdout
    assert isinstance(done.exception, ConfigError)
    assert error in str(done.exception)


def test_the_scripted_model_needs_no_pytest_and_a_suite_says_how_to_get_it():
    code = (
        "import sys; sys.modules['pytest'] = None\n"
        "from ethos_runtime.testing import ScriptedModel; print('fine')\n"
        "from ethos_runtime.testing import SandboxContract"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "fine\n"
    assert "pip install 'ethos-runtime[testing]'" in done.stderr


@pytest.mark.parametrize(
    ("folder_of_pip", "has_pip", "command"),
    [
        ("env", True, "pip install 'ethos-runtime[mcp]'"),
        ("other", True, "{python} -m pip install 'ethos-runtime[mcp]'"),
        ("other", False, "uv pip install 'ethos-runtime[mcp]' --python {python}"),
    ],
)
def test_the_advice_for_an_extra_installs_into_the_python_that_runs(
    tmp_path, monkeypatch, folder_of_pip, has_pip, command
):
    (tmp_path / folder_of_pip).mkdir()
    (tmp_path / folder_of_pip / "pip").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / folder_of_pip))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/python"))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: has_pip)
    assert install_command("mcp") == command.format(python=sys.executable)
