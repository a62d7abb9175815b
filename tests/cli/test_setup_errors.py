"""Each setup problem gets one message with the next step. The fixtures fail on any traceback."""

import asyncio

import pytest

from tests.support.chat_server import ChatServer


def assert_one_message(done, status, *phrases):
    assert done.returncode == status, done.stderr
    assert done.stdout == "", done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert all(phrase in done.stderr for phrase in phrases), done.stderr


@pytest.mark.parametrize("exists", [False, True], ids=["no socket", "dead socket"])
def test_no_engine(quick_ethos, tmp_path, exists):
    if exists:
        (tmp_path / "s").touch()
    env = {"DOCKER_HOST": f"unix://{tmp_path}/s"}
    for command in (("script", "-", "--sandbox", "docker"), ("sandbox", "build"), ("sandbox", "status")):
        assert_one_message(quick_ethos(*command, env=env), 2, "No Docker engine answers", "Start Docker")
    fallback = quick_ethos("script", "-", input="print(1)", env=env)
    assert fallback.stdout == "1\n"
    assert fallback.stderr.count("Scripts run ") == 1
    assert "use --sandbox" not in fallback.stderr


@pytest.mark.docker
def test_no_image(quick_ethos, workspace):
    (workspace / "c.toml").write_text('[docker]\nimage = "absent:1"')
    assert_one_message(
        quick_ethos("script", "-", "--config", "c.toml", "--sandbox", "docker"), 2, "docker pull absent:1"
    )


def test_no_model_and_a_misspelled_provider(quick_ethos):
    assert_one_message(quick_ethos("run", "hi"), 2, "No model", "OPENAI_API_KEY", "--model")
    assert_one_message(quick_ethos("run", "hi", "-m", "opnai:x"), 2, "Did you mean 'openai'")
    assert_one_message(quick_ethos("run", "hi", "-m", "openai:x", "--sandbox", "embedded"), 1, "Set OPENAI_API_KEY")


async def test_a_wrong_key_fails_at_once_and_is_not_shown(ethos):
    async with ChatServer(401) as server:
        done = await asyncio.to_thread(ethos, "run", "hi", "--sandbox", "embedded", env=server.env)
    assert_one_message(done, 1, "401", "Bearer [masked]", "Set OPENAI_API_KEY")


def test_a_broken_config_or_personality(quick_ethos, workspace):
    (workspace / "c.toml").write_text("# “Mine”\nmodel = “openai:x”")
    assert_one_message(
        quick_ethos("script", "-", "--config", "c.toml"), 2, "c.toml is not valid TOML", "Line 2 has a curly"
    )
    assert_one_message(quick_ethos("script", "-", "-p", "enginer"), 2, "Did you mean 'engineer'")
    (workspace / "toolset.yaml").write_text("- a\n- [b")
    assert_one_message(quick_ethos("script", "-", "-p", "."), 2, "toolset.yaml: line 2")


def test_doctor_runs_a_script_and_names_what_is_missing(quick_ethos, workspace):
    done = quick_ethos("doctor", "--sandbox", "embedded")
    assert done.returncode == 0
    assert "✓ sandbox: ran a script in the embedded sandbox" in done.stdout
    assert "! model: No model" in done.stdout
    (workspace / "c.toml").write_text('store = "sqllite"')
    assert quick_ethos("doctor", "--config", "c.toml").returncode == 1
