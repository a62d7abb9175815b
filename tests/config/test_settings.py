import pytest

from ethos_runtime import ConfigError, Runtime
from tests.support.manual import blocks


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"modle": "x"}, "Unknown setting 'modle'. Did you mean 'model'"),
        ({"limits": {"max_step": 3}}, "'limits.max_step'. Did you mean 'max_steps'"),
        ({"limits": {"max_steps": "3"}}, "limits.max_steps: must be a whole number"),
        ({"limits": {"max_steps": True}}, "must be a whole number"),
        ({"limits": {"max_steps": 0}}, "'max_steps' must be >= 1"),
        ({"limits": 5}, "limits: must be a table"),
        ({"workspace": {"confine_to_workspace": "false"}}, "must be true or false"),
        ({"safety": {"deny_rules": "rm"}}, "safety.deny_rules: must be a list"),
        ({"safety": {"network_allow": "a.example"}}, "must be a list"),
        ({"safety": {"approval_mode": "never"}}, "must be one of 'manual', 'off'"),
        ({"providers": {"x": {}}}, "'providers.x.base_url' is required"),
        ({"plugins": {"opnai": {}}}, "Did you mean 'openai'"),
        ({"models": {"opnai:x": {}}}, "Did you mean 'openai'"),
        ({"sandbox": "dokcer"}, "Did you mean 'docker'"),
    ],
)
def test_a_bad_setting_is_named_and_never_coerced(config, message):
    with pytest.raises(ConfigError, match=message):
        Runtime(config=config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_home_file_is_read_and_the_workspace_is_not(home, workspace, encoding):
    home.mkdir()
    (home / "ethos.toml").write_bytes('model = "openai:café"\r\n'.encode(encoding))
    (workspace / "ethos.toml").write_text('model = "openai:planted"')
    assert Runtime(workspace=workspace).model() == "openai:café"


def test_the_model_comes_from_argument_then_environment_then_personality_then_file(workspace, monkeypatch):
    (workspace / "config.yaml").write_text("provider: openai\nmodel: personality")
    config = {"model": "openai:file"}
    assert Runtime(config=config).model() == "openai:file"
    assert Runtime(config=config, personality=workspace).model() == "openai:personality"
    monkeypatch.setenv("ETHOS_MODEL", "openai:environment")
    assert Runtime(config=config, personality=workspace).model() == "openai:environment"
    assert Runtime(config=config, personality=workspace, model="openai:argument").model() == "openai:argument"


def test_the_manuals_first_file_passes_the_doctor(quick_ethos, home):
    home.mkdir()
    (home / "ethos.toml").write_text(blocks("configuration", "toml")[0])
    done = quick_ethos("doctor", "--sandbox", "embedded")
    assert done.returncode == 0, done.stdout
    assert "✓ model: openai:gpt-6.1-sol\n✓ personality: analyst" in done.stdout


def test_lists_and_tables_arrive_as_their_declared_types():
    config = {
        "safety": {"deny_rules": ["a"], "network_allow": []},
        "providers": {"x": {"base_url": "u", "api_key": "k"}},
    }
    loaded = Runtime(config=config).config
    assert loaded.safety.deny_rules == ("a",)
    assert loaded.safety.network_allow == ()
    assert loaded.providers["x"].api_key.reveal() == "k"


async def test_a_store_inside_the_workspace_is_closed_to_file_tools(open_runtime, workspace):
    runtime = await open_runtime(store=f"sqlite:{workspace / 'bot.db'}", sandbox="embedded")
    for path in ("bot.db", "bot.db-wal"):
        assert (await runtime.call_tool("copy", {"source": path, "destination": "x"})).code == "path_escape"
