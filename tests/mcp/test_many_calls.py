"""A script that calls a server, built with the official SDK, more often than the default cap allows."""

import sys

import pytest

SERVER = """
from mcp.server import MCPServer

server = MCPServer("commits")

@server.tool(annotations={"readOnlyHint": True})
def show(number: int) -> dict[str, int]:
    return {"lines": number}

server.run()
"""
SCRIPT = """
import ethos
results = [ethos.call("mcp__commits__show", {"number": number}) for number in range(120)]
print(sum(result["data"]["lines"] for result in results if result["ok"]))
"""


@pytest.mark.docker
async def test_120_calls_run_with_max_calls_and_70_are_refused_without(open_with):
    commits = {"command": sys.executable, "args": ["-c", SERVER], "script_safe": True, "trusted": True}
    runtime = await open_with(sandbox=None, commits=commits)
    assert (await runtime.run_script(SCRIPT, max_calls=120)).text == str(sum(range(120)))

    capped = await runtime.run_script(SCRIPT)
    assert capped.value == f"{sum(range(50))}\n"
    assert "70 of 120 tool calls were refused" in capped.text
    assert "max_calls" in capped.text
