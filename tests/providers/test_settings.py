"""Names, keys, addresses, proxies and per-model settings."""

import asyncio
import os
import re
import subprocess

import pytest

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.providers import HttpClient, ProviderError
from tests.support.manual import PAGES, PATH, blocks

KEY = "a-key-for-tests"


@pytest.fixture
def unsent(monkeypatch):
    """The requests that would have gone to a public service."""
    requests = []

    async def events(self, url, body, headers, **_):
        requests.append((url, headers, body))
        raise ProviderError("bad_request")
        yield

    monkeypatch.setattr(HttpClient, "events", events)
    return requests


@pytest.mark.parametrize(
    ("variable", "model", "url", "caching"),
    [
        ("ANTHROPIC_API_KEY", None, "https://api.anthropic.com/v1/messages", b"cache_control"),
        ("OPENAI_API_KEY", None, "https://api.openai.com/v1/responses", b"prompt_cache_key"),
        ("OPENAI_API_KEY", "openai-chat:gpt-5", "https://api.openai.com/v1/chat/completions", b"prompt_cache_key"),
        ("GEMINI_API_KEY", None, "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", b""),
        ("OPENROUTER_API_KEY", None, "https://openrouter.ai/api/v1/chat/completions", b"cache_control"),
    ],
)
async def test_a_key_picks_its_service_and_a_default_model(
    open_runtime, monkeypatch, unsent, variable, model, url, caching
):
    monkeypatch.setenv(variable, KEY)
    runtime = await open_runtime(model=model, tools=[], store="memory")
    await runtime.session("telegram:42").ask("go")
    ((address, headers, body),) = unsent
    assert address == url
    assert KEY in str(headers)
    assert caching in body
    assert b"telegram" not in body

    monkeypatch.delenv(variable)
    keyless = await open_runtime(model=runtime.model(), tools=[], store="memory")
    assert (await keyless.session().ask("go")).detail == f"There is no API key. Set {variable}."
    assert len(unsent) == 1


@pytest.mark.parametrize(
    ("host", "base"),
    [("", "localhost:11434"), ("box", "box:11434"), (":80", "localhost:80"), ("http://box:1/", "box:1")],
)
async def test_ollama_is_found_by_its_own_variable_and_gets_no_key(open_runtime, monkeypatch, unsent, host, base):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await (await open_runtime(model="ollama:qwen3:8b", tools=[], store="memory")).session().ask("go")
    ((url, headers, body),) = unsent
    assert url == f"http://{base}/v1/chat/completions"
    assert headers == {}
    assert b'"qwen3:8b"' in body


@pytest.mark.parametrize(
    ("provider", "api"),
    [("openai", "openai-chat"), *((name, name) for name in ("openai-chat", "openai-responses", "anthropic"))],
)
async def test_a_base_url_in_the_environment_needs_no_key(serve, open_runtime, monkeypatch, provider, api):
    server = await serve(api, "Hello")
    monkeypatch.setenv("ANTHROPIC_BASE_URL" if api == "anthropic" else "OPENAI_BASE_URL", server.endpoint["base_url"])
    runtime = await open_runtime(model=f"{provider}:m", tools=[], store="memory")
    assert (await runtime.session().ask("go")).text == "Hello"


async def test_the_manuals_opening_commands_work(serve, workspace):
    server = await serve("anthropic", "Nothing yet.")
    environment = os.environ | {"PATH": PATH, "ETHOS_SANDBOX": "embedded", "ANTHROPIC_BASE_URL": server.origin}
    command = ["bash", "-ec", blocks("models", "sh")[0].replace("=...", f"={KEY}")]
    shell = await asyncio.to_thread(
        subprocess.run, command, cwd=workspace, env=environment, input="", capture_output=True, text=True
    )
    assert shell.stdout == "Nothing yet.\n", shell.stderr
    assert server.headers[0]["x-api-key"] == KEY
    assert server.requests[0]["model"] == "claude-sonnet-4-6"


def test_the_manuals_settings_are_accepted(tmp_path):
    endpoint, clouds, model, fallbacks = blocks("models", "toml")
    (path := tmp_path / "ethos.toml").write_text(fallbacks + endpoint + clouds + model)
    assert Runtime(config=path, tools=[]).model() == "groq:openai/gpt-oss-120b"


def test_the_first_key_in_the_manuals_table_picks_its_default_model(monkeypatch):
    rows = re.findall(r"^\| `(\w+)` \| `(\w+_KEY)`.* `(\S+)` \|$", PAGES["models"].read_text(), re.MULTILINE)
    assert len(rows) == 4
    for provider, variable, model in reversed(rows):
        monkeypatch.setenv(variable, KEY)
        assert Runtime(tools=[]).model() == f"{provider}:{model}"


async def test_an_endpoint_gets_its_own_key_headers_and_query_and_no_other_key(api, serve, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-server")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-this-server")
    server = await serve(api, "Hello", "Hello")
    await (await connect(server)).ask("go")
    server.endpoint |= {"api_key": KEY, "headers": {"X-Team": "blue"}, "base_url": f"{server.origin}/v1/?version=2"}
    await (await connect(server)).ask("go")
    bare, keyed = server.headers
    assert "not-for-this-server" not in str(list(bare.values()))
    key = keyed["x-api-key"] if api == "anthropic" else keyed["Authorization"].removeprefix("Bearer ")
    assert key == KEY
    assert keyed["X-Team"] == "blue"
    assert server.urls[1].endswith("?version=2")


async def test_a_models_settings_are_sent_in_each_formats_words(api, serve, connect):
    server = await serve(api, "Hello")
    settings = {"max_output_tokens": 99, "temperature": 0, "reasoning": "high", "extra": {"top_p": 0.5}}
    await (await connect(server, settings=settings)).ask("go")
    expected = {
        "openai-chat": {"max_tokens": 99, "reasoning_effort": "high"},
        "openai-responses": {
            "max_output_tokens": 99,
            "reasoning": {"effort": "high", "summary": "auto"},
            "store": False,
        },
        "anthropic": {"max_tokens": 99, "output_config": {"effort": "high"}},
    }[api] | {"temperature": 0, "top_p": 0.5}
    assert {key: server.requests[0].get(key) for key in expected} == expected


async def test_a_thinking_budget_leaves_room_for_the_answer(serve, connect):
    server = await serve("anthropic", "Hello")
    assert (await (await connect(server, settings={"thinking_tokens": 50_000})).ask("go")).text == "Hello"
    assert server.requests[0]["thinking"] == {"type": "enabled", "budget_tokens": 50_000}


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (
            {"providers": {"x": {"base_url": "http://h", "api": "gemini"}}},
            r"providers.x.api: must be one of 'openai-chat'",
        ),
        ({"models": {"gpt-5": {}}}, r'Write it as \[models."provider:gpt-5"\]'),
        ({"models": {"openai:x": {"reasoning": "lots"}}}, "must be one of 'none'"),
        ({"models": {"openai:x": {"price": {"input": 1}}}}, "price.output' is required"),
        ({"models": {"openai:x": {"extra": {"stream": False}}}}, "extra cannot set 'stream'"),
    ],
)
def test_a_bad_table_is_named_at_the_start(config, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Runtime(config=config)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"base_url": "localhost:8000"}, "does not start with http"),
        ({"api_key": "two\nlines-of-key"}, "cannot be sent"),
    ],
)
async def test_an_unusable_address_or_key_is_explained(serve, connect, change, complaint):
    server = await serve("openai-chat")
    server.endpoint |= change
    assert complaint in (await (await connect(server)).ask("go")).detail
    assert server.requests == []


async def test_the_proxy_variables_are_honoured(api, serve, connect, monkeypatch):
    server, proxy = await serve(api, "direct"), await serve(api, "by proxy")
    monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", "//me:secret@"))
    assert (await (await connect(server)).ask("go")).text == "by proxy"
    assert proxy.urls[0].startswith(server.origin)
    assert "Proxy-Authorization" in proxy.headers[0]
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    assert (await (await connect(server)).ask("go")).text == "direct"
