"""What `ethos doctor` says of MCP servers."""

import json

from click.testing import CliRunner

from ethos_runtime.cli import ethos


def test_a_server_that_is_in_no_personality_is_named(home):
    (personality := home / "personalities/ops").mkdir(parents=True)
    (personality / "toolset.yaml").write_text("[mcp__by-tool__list]")
    (personality / "config.yaml").write_text("mcp_servers: whole")
    tables = [f"[plugins.mcp.servers.{name}]\ncommand = 'true'" for name in ("whole", "by-tool", "unused")]
    (home / "ethos.toml").write_text("\n".join(tables))
    findings = json.loads(CliRunner().invoke(ethos, ["doctor", "--json", "--sandbox", "embedded"]).stdout)
    [message] = [one["message"] for one in findings if one["check"] == "mcp"]
    assert message.startswith("The server unused is in no personality.")
