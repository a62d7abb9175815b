"""The two hand-written loops, on the official SDKs, against a server on loopback."""

import asyncio
import runpy
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.workspaces import lay_out

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
SCRIPT = "print(sum(int(ethos.call('read_file', {'path': p})['value']) for p in ['a', 'b']))"


def openai_reply(messages):
    """First two calls, and then their results as the answer."""
    results = [message["content"] for message in messages if message["role"] == "tool"]
    calls = [("run_code", f'{{"code": "{SCRIPT}"}}'), ("read_file", '{"path": "../x"}')]
    tool_calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": args}} for name, args in calls
    ]
    message = {"content": " ".join(results)} if results else {"tool_calls": tool_calls}
    return {"choices": [{"index": 0, "message": {"role": "assistant", **message}}]}


def anthropic_reply(messages):
    if len(messages) > 1:
        results = messages[-1]["content"]
        assert [(one["tool_use_id"], one["is_error"]) for one in results] == [("run_code", False), ("read_file", True)]
        return {"content": [{"type": "text", "text": " ".join(one["content"][0]["text"] for one in results)}]}
    calls = [("run_code", {"code": SCRIPT}), ("read_file", {"path": "../x"})]
    return {"content": [{"type": "tool_use", "id": name, "name": name, "input": args} for name, args in calls]}


@pytest.mark.parametrize(("sdk", "reply"), [("openai", openai_reply), ("anthropic", anthropic_reply)])
async def test_the_example_feeds_back_the_results_of_the_models_calls(workspace, monkeypatch, capsys, sdk, reply):
    lay_out(workspace, {"a": "40", "b": "2"})
    offered = []

    async def answer(request):
        body = await request.json()
        offered[:] = [
            one["function"]["parameters"] if sdk == "openai" else one["input_schema"] for one in body["tools"]
        ]
        return web.json_response(reply(body["messages"]))

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv(f"{sdk.upper()}_BASE_URL", str(server.make_url("/")))
        monkeypatch.setenv(f"{sdk.upper()}_API_KEY", "loopback")
        monkeypatch.setenv("ETHOS_SANDBOX", "embedded")
        monkeypatch.setattr(sys, "argv", ["example", "Add the numbers."])
        monkeypatch.chdir(workspace)
        await asyncio.to_thread(runpy.run_path, EXAMPLES / f"own_loop_{sdk}.py", run_name="__main__")
    assert capsys.readouterr().out.startswith('42 {"error":"path_escape"')
    assert len(offered) == 12 and "code" in offered[-1]["properties"]
