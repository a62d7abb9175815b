"""Streams that llama.cpp's server sent for SmolLM2-135M-Instruct, recorded by test_live.py."""

from pathlib import Path

from ethos_runtime import tool
from tests.support.model_server import Raw


async def test_a_real_servers_streams_make_a_whole_turn(api, serve, connect, ran):
    @tool
    async def stock(sku: str) -> str:
        ran.append(sku)
        return "41 units"

    streams = [(Path(__file__).parent / f"fixtures/{api}.{name}.sse").read_bytes() for name in ("call", "text")]
    result = await (await connect(await serve(api, *map(Raw, streams)), tools=[stock])).ask("go")
    assert ran == ["C-9"]
    assert result.status == "completed"
    assert result.text == "Hello, welcome to our chat."
    assert result.usage.input_tokens == 301 + 134
    assert result.usage.output_tokens == 32 + 8
    assert 0 < result.usage.cache_read_tokens < result.usage.input_tokens
