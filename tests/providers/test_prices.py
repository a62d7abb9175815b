import json
import random
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version

import pytest

from ethos_runtime import Runtime
from ethos_runtime.providers import ModelSettings, Usage, prices
from ethos_runtime.providers.models import Model
from tests.support.model_server import Raw, Say, provider_of, sse
from tests.support.turns import events_of, of_type
from tests.support.wire_streams import chat_chunk

CACHED = Say("Hello", tokens=(1000, 50, 600, 300))


async def test_usage_counts_the_cache_and_is_priced_from_the_config(api, serve, connect):
    price = {"input": 2, "output": 10, "cache_read": 0.5}
    session = await connect(await serve(api, CACHED), settings={"price": price})
    (usage,) = of_type((await events_of(session.turn("go")))[0], "usage")
    counts = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    assert counts == CACHED.tokens
    assert usage.cost_usd == pytest.approx((400 * 2 + 600 * 0.5 + 50 * 10) / 1e6)


async def test_an_unknown_price_or_count_is_an_unknown_cost(api, serve, connect):
    server = await serve(api, CACHED, Say("Hello", tokens=(0, 0, 0, 0)))
    assert (await (await connect(server)).ask("go")).usage.cost_usd is None
    if api != "anthropic":  # whose stream always counts a first token
        session = await connect(server, settings={"price": {"input": 1, "output": 1}})
        assert (await session.ask("go")).usage.cost_usd is None


async def test_a_cost_that_the_service_reports_is_used_and_hidden_reasoning_is_counted(serve, connect):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 40, "cost": 0.25}
    server = await serve("openai-chat", Raw(sse([chat_chunk({"content": "Hi"}, "stop") | {"usage": usage}])))
    assert (await (await connect(server)).ask("go")).usage == Usage(input_tokens=10, output_tokens=30, cost_usd=0.25)


async def test_a_gateway_to_a_known_service_gets_the_listed_price(serve, open_runtime, monkeypatch):
    server = await serve("anthropic", CACHED)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
    runtime = await open_runtime(model="anthropic:claude-haiku-4-5", tools=[], store="memory")
    cost = (100 * 1 + 600 * 0.1 + 300 * 1.25 + 50 * 5) / 1e6
    assert (await runtime.session().ask("go")).usage.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize("service", ["ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER"])
def test_every_default_model_has_a_price_and_a_window(monkeypatch, service):
    monkeypatch.setenv(f"{service}_API_KEY", "a-key-for-tests")
    runtime = Runtime()
    name, _, model = runtime.model().partition(":")
    info = provider_of(runtime, name).info(model)
    assert name == service.lower()
    assert info.price.output > 0
    assert info.context_window > 100_000


def test_a_price_is_found_without_importing_the_library():
    code = (
        "import sys; from ethos_runtime.providers.prices import listed_info\n"
        "assert listed_info(('https://api.openai.com/v1',), 'gpt-5').price and 'genai_prices' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


SERVICES = {
    "https://api.anthropic.com": "anthropic",
    "https://api.openai.com/v1": "openai",
    "https://generativelanguage.googleapis.com/v1beta/openai": "google",
    "https://openrouter.ai/api/v1": "openrouter",
    "https://api.deepseek.com": "deepseek",
    "https://api.groq.com/openai/v1": "groq",
    "https://api.x.ai/v1": "x-ai",
    "https://mine.openai.azure.com/openai/v1": "openai",
}


def test_the_table_is_from_the_pinned_genai_prices():
    """After changing the pin, run: python -m ethos_runtime.providers.price_table"""
    assert json.loads(prices.TABLE.read_text().partition("\n")[0])["version"] == version("genai-prices")


@pytest.mark.parametrize("url", SERVICES)
def test_our_reading_of_the_data_agrees_with_the_librarys_own(url):
    import genai_prices
    from genai_prices.data import providers

    class Listed:
        def info(self, model):
            return prices._info((url,), model.lower(), int(when.timestamp() // 60))

    chance, compared = random.Random(4), 0
    names = [model.id for provider in providers if provider.id == SERVICES[url] for model in provider.models]
    for name in chance.sample(names, min(len(names), 20)):
        when = datetime(chance.choice([2025, 2026, 2027]), chance.randint(1, 12), 9, chance.randrange(24), tzinfo=UTC)
        sent = chance.choice([5000, 300_000])
        counts = {"input_tokens": sent, "output_tokens": 70, "cache_read_tokens": 900, "cache_write_tokens": 400}
        model = Model(provider=Listed(), name=name, settings=ModelSettings())
        try:
            theirs = genai_prices.calc_price(
                genai_prices.Usage(**counts), name, provider_api_url=url, genai_request_timestamp=when
            )
        except LookupError:
            assert model.info.price is None
            continue
        assert model.info.context_window == theirs.model.context_window
        assert (model.info.price is not None) == (
            None not in (theirs.model_price.input_mtok, theirs.model_price.output_mtok)
        )
        if model.info.price is not None:
            compared += 1
            assert model.priced(Usage(**counts)).cost_usd == pytest.approx(float(theirs.total_price)), name
    assert compared


def test_the_table_is_what_its_script_writes():
    from ethos_runtime.providers.price_table import table_text

    assert prices.TABLE.read_text().splitlines() == table_text().splitlines()
