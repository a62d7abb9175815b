"""What is said of MCP servers that nothing uses."""

import json

from click.testing import CliRunner

from ethos_runtime import Personality
from ethos_runtime.cli import ethos
from ethos_runtime.testing import ScriptedModel


def test_a_server_that_is_in_no_personality_is_named(home):
    (personality := home / "personalities/ops").mkdir(parents=True)
    (personality / "toolset.yaml").write_text("[mcp__by-tool__list]")
    (personality / "config.yaml").write_text("mcp_servers: whole")
    tables = [f"[plugins.mcp.servers.{name}]\ncommand = 'true'" for name in ("whole", "by-tool", "unused")]
    (home / "ethos.toml").write_text("\n".join(tables))
    findings = json.loads(CliRunner().invoke(ethos, ["doctor", "--json", "--sandbox", "embedded"]).stdout)
    [message] = [one["message"] for one in findings if one["check"] == "mcp"]
    assert message.startswith("The server unused is in no personality.")


async def test_a_session_is_told_once_of_a_server_that_is_in_no_personality(open_runtime, home):
    (personality := home / "personalities/ops").mkdir(parents=True)
    (personality / "config.yaml").write_text("mcp_servers: elsewhere")
    servers = {name: {"command": "true"} for name in ("elsewhere", "in-code", "unused")}
    runtime = await open_runtime(
        model=ScriptedModel(*"ab"), toolset=[], config={"plugins": {"mcp": {"servers": servers}}}
    )
    session = runtime.session(personality=Personality(id="p", mcp_servers=["in-code"]))
    for _ in range(2):
        await session.ask("Hello.")
    (notice,) = [event async for event in runtime.events(types=["notice"]) if "No personality" in event.message]
    assert "`mcp_servers: unused`" in notice.message
    assert notice.audience == "dashboard"
