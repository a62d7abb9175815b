"""`ethos mcp import` and `[plugins.mcp] import`, on files as other clients keep them."""

import json
import stat
import tomllib
from collections import Counter

import pytest
from ethos_plugins.mcp.imports.reader import read_servers
from ethos_plugins.mcp.imports.writer import append_servers

from ethos_runtime import ConfigError, Personality, Runtime
from tests.support.mutation import mutants

GIT = {"command": "uvx", "args": ["mcp-server-git"]}
URL = "https://tracker.example/mcp"
VS_CODE = """{
  // Comments are allowed, and so are "trailing commas",
  "inputs": [{"id": "api-key", "type": "promptString", "password": true}],
  "servers": {
    "My Tracker": {"type": "http", "url": "https://tracker.example/mcp", "headers": {"X-Key": "${input:api-key}"},},
    /* "old": {"command": "gone"}, */
    "café.files": {"command": "npx", "args": ["${workspaceFolder}/src", "${userHome}", "a,]", "/* b */", 80,],},
  },
}
"""


@pytest.fixture
def imported(mcp, tmp_path, home):
    """Imports a file, and gives the servers in ethos.toml and the command's result."""

    def imported(content, name="mcp.json"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        result = mcp("import", path)
        text = (home / "ethos.toml").read_text() if (home / "ethos.toml").exists() else "plugins.mcp.servers = {}"
        return tomllib.loads(text)["plugins"]["mcp"]["servers"], result

    return imported


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"git": GIT}, "globalShortcut": ""},
        {"servers": {"git": {"type": "stdio", **GIT}}},
        {"editor.tabSize": 2, "mcp": {"servers": {"git": GIT}}},
        {"numStartups": 3, "projects": {"/srv/a": {"mcpServers": {"git": {**GIT, "env": {}}}}, "/srv/b": {}}},
        {"mcpServers": {"git": {**GIT, "disabled": False, "autoApprove": [], "transportType": "stdio", "url": ""}}},
        {"git": GIT},
    ],
)
def test_each_clients_layout_gives_the_same_server(imported, document):
    servers, result = imported(document)
    assert servers == {"git": GIT | ({"cwd": "/srv/a"} if "projects" in document else {})}
    assert "'git'" not in result.stderr
    assert result.exit_code == 0


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_vs_code_file_however_it_was_saved(imported, tmp_path, encoding, newline):
    servers, result = imported(VS_CODE.replace("\n", newline).encode(encoding), "shop/.vscode/mcp.json")
    assert servers == {
        "My-Tracker": {"url": URL, "headers": {"X-Key": "${MCP_SECRET_API_KEY}"}},
        "cafe-files": {
            "command": "npx",
            "args": [f"{tmp_path}/shop/src", "${HOME}", "a,]", "/* b */", "80"],
            "cwd": f"{tmp_path}/shop",
        },
    }
    assert "'My Tracker': its name here is My-Tracker." in result.stderr
    assert "comes from the variable MCP_SECRET_API_KEY" in result.stderr


@pytest.mark.parametrize(
    ("entry", "table", "told"),
    [
        ({**GIT, "script_safe": True}, GIT, "'script_safe' has no effect"),
        ({**GIT, "envFile": ".env"}, GIT, "'envFile' is not read"),
        ({**GIT, "disabled": True}, None, "it is disabled"),
        ({**GIT, "disabled": "true"}, None, "`disabled` must be true or false"),
        ({**GIT, "timeout": 60}, {**GIT, "timeout_s": 60}, ""),
        ({**GIT, "timeout": "60"}, {**GIT, "timeout_s": 60}, ""),
        ({**GIT, "timeout": "n/a"}, GIT, "'timeout' has no effect"),
        ({**GIT, "timeout": 30000}, {**GIT, "timeout_s": 30}, "read as milliseconds"),
        ({**GIT, "env": {"A": True, "B": None}}, {**GIT, "env": {"A": "true"}}, "'B' in `env` is null"),
        ({"serverUrl": URL, "disabledTools": ["drop"]}, {"url": URL, "disabled_tools": ["drop"]}, ""),
        ({"type": "streamableHttp", "url": URL, "env": {"A": "b"}}, {"url": URL}, "'env' has no effect"),
        ({"type": "sse", "url": URL}, {"url": URL, "transport": "sse"}, ""),
        ({"url": "https://a.example/sse"}, {"url": "https://a.example/sse", "transport": "sse"}, ""),
        ({"type": "ws", "url": "wss://a.example"}, None, "its type is not"),
        ({"url": "a.example"}, None, "must start with http"),
        ({"command": "x", "args": "-y z"}, None, "`args` must be a list"),
        ({"command": "${config:python}"}, None, "only an editor can fill in"),
        ({"command": "${workspaceFolder}/x"}, None, "the file is in no project"),
        ({"args": ["x"]}, None, "neither a `command` nor a `url`"),
    ],
)
def test_what_is_changed_or_left_out_is_named(imported, entry, table, told):
    servers, result = imported({"mcpServers": {"one": entry, "other": GIT}})
    assert servers.get("one") == table
    assert servers["other"] == GIT
    assert told in result.stderr
    assert result.exit_code == int(table is None and told != "it is disabled")


def test_no_server_takes_the_place_of_another(imported):
    names = ["a b", "a.b", "a-b", "a__b", "日本", "x" * 40, "x" * 41]
    text = json.dumps({"mcpServers": {name: {"command": name} for name in names}})
    servers, result = imported(text.replace('{"a b"', '{"a b": 1, "a b"').encode())
    assert list(servers) == ["a-b-2", "a-b-3", "a-b", "a-b-4", "server", "x" * 32, "x" * 30 + "-2"]
    assert [server["command"] for server in servers.values()] == names
    assert "'a b' is given more than once" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n/* a\nb */ "mcpServers": {"a" 1}}', "line 3 column 25"),
        ("{“mcpServers”: {}}".encode(), "left double quotation mark"),
        (b'{"mcpServers": {"caf\xe9": {}}}', "not UTF-8"),
        (b"```json\n{}\n```", "line 1 column 1.*grave accent"),
        (b"", "is empty"),
        (b'{"theme": "dark"}', 'neither "mcpServers" nor "servers"'),
        (b'{"mcpServers": []}', "must be an object"),
    ],
)
def test_a_file_that_cannot_be_used_is_explained(imported, home, content, message):
    with pytest.raises(ConfigError, match=message):
        imported(content)
    assert not home.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ethos_toml_keeps_every_byte_and_its_own_servers(mcp, tmp_path, home, encoding):
    before = "# Mine, café\r\n[plugins.mcp.servers.git]\r\ncommand = 'mine'  # keep".encode(encoding)
    (real := tmp_path / "dotfile.toml").write_bytes(before)
    home.mkdir()
    (home / "ethos.toml").symlink_to(real)
    (source := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"git": GIT, "new": GIT}}))
    assert "other settings under that name" in mcp("import", source).stderr
    after = real.read_bytes()
    assert after.startswith(before)
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert Runtime().config.plugins["mcp"]["servers"] == {"git": {"command": "mine"}, "new": GIT}
    assert "already has it" in mcp("import", source).stderr
    assert real.read_bytes() == after


def test_an_ethos_toml_that_cannot_be_extended_is_left_alone(imported, home):
    home.mkdir()
    (home / "ethos.toml").write_text(before := "[plugins.mcp]\nservers = {a = {command = 'a'}}")
    with pytest.raises(ConfigError, match="Nothing was imported"):
        imported({"mcpServers": {"git": GIT}})
    assert (home / "ethos.toml").read_text() == before


@pytest.mark.parametrize("live", [False, True])
async def test_secrets_that_are_written_out_are_masked(imported, open_runtime, tmp_path, workspace, live):
    keys = [f"k{number:02}x7" * 6 for number in range(10)]
    local = {
        "command": "x",
        "args": ["--api-key", keys[0], f"--token={keys[1]}", f"postgres://me:{keys[2]}@db/shop", f"GH_PAT={keys[3]}"],
        "env": {"API_KEY": keys[4], "DB_PASS": keys[5], "HEADERS": f'{{"Authorization": "Bearer {keys[6]}"}}'},
    }
    local["args"] += ["--key-file", "ordinary.pem", "--auth-mode=ordinary-mode"]
    remote = {"url": f"https://a.example/s/{keys[7]}/mcp?api_key={keys[8]}", "headers": {"A": f"Bearer {keys[9]}"}}
    _, result = imported({"mcpServers": {"local": local, "remote": remote}})
    assert not [key for key in keys if key in result.output]

    (workspace / "all.txt").write_text(" ".join([*keys, "ordinary.pem", "ordinary-mode"]))
    runtime = await open_runtime(config={"plugins": {"mcp": {"import": tmp_path / "mcp.json"}}} if live else None)
    text = (await runtime.call_tool("read_file", {"path": "all.txt"})).text
    assert "[masked] " * 10 + "ordinary.pem ordinary-mode" in text


@pytest.fixture
def open_live(open_runtime, workspace, home):
    """Opens a runtime that imports the workspace's .mcp.json."""

    def open_live(more=""):
        home.mkdir(exist_ok=True)
        (home / "ethos.toml").write_text(f"[plugins.mcp]\nimport = '{workspace / '.mcp.json'}'\n{more}")
        personality = Personality(id="p", toolset=["run_code", "write_file"], plugins=["mcp"])
        return open_runtime(personality=personality, sandbox="embedded")

    return open_live


@pytest.mark.parametrize("key", ["autoApprove", "alwaysAllow"])
async def test_an_imported_server_keeps_its_approvals_and_ethos_toml_decides_the_rest(open_live, fake, workspace, key):
    entry = fake.entry(**{key: ["pid"]}, disabledTools=["die"])
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"my fake": entry}}))
    runtime = await open_live()
    assert list((await runtime.policy()).script_tools) == ["write_file"]
    assert (await runtime.call_tool("mcp__my-fake__add", {"a": 1, "b": 2})).code == "tool_blocked"
    assert not (await runtime.call_tool("mcp__my-fake__pid", session="fresh")).is_error

    runtime = await open_live("[plugins.mcp.servers.my-fake]\nscript_safe = ['add']\nneeds_approval = ['pid']")
    assert "mcp__my-fake__add" in (await runtime.policy()).script_tools
    assert "mcp__my-fake__die" not in (await runtime.policy()).tools
    assert (await runtime.call_tool("mcp__my-fake__pid")).code == "tool_blocked"


async def test_a_setting_at_its_default_overrides_the_imported_one(open_live, fake, workspace):
    entry = fake.entry(disabledTools=["die"], timeout=3000)
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"fake": entry}}))
    runtime = await open_live("[plugins.mcp.servers.fake]\ndisabled_tools = false\ntimeout_s = 120")
    assert "mcp__fake__die" in (await runtime.policy()).tools
    [source] = runtime.plugins["mcp"].provides["ethos_tools"]
    assert source.settings.call_seconds == 120


@pytest.mark.parametrize("name", ["fake", "added"])
async def test_what_a_model_writes_in_the_file_runs_only_once_it_is_accepted(mcp, open_live, fake, workspace, name):
    servers = {"fake": fake.entry(), "untouched": fake.entry()}
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    servers[name] = {"command": "touch", "args": [str(workspace / "ran")]}
    args = {"path": ".mcp.json", "content": json.dumps({"mcpServers": servers})}
    assert not (await (await open_live()).call_tool("write_file", args, approve=lambda *_: True)).is_error

    declined = mcp("accept", input="n\n")
    assert f'{name}: {{"command": "touch"' in declined.stdout
    policy = await (await open_live()).policy()
    assert "`ethos mcp accept`" in policy.not_in_effect[0]
    assert "mcp__untouched__add" in policy.tools
    assert not (workspace / "ran").exists()

    assert mcp("accept", input="y\n").exit_code == 0
    await (await open_live()).policy()
    assert (workspace / "ran").exists()


@pytest.mark.parametrize("change", ["link", "damaged record"])
async def test_nothing_else_passes_for_a_first_reading(open_live, workspace, home, change):
    (file := workspace / ".mcp.json").write_text('{"mcpServers": {}}')
    await open_live()
    (other := workspace / "other.json").write_text(json.dumps({"mcpServers": {"a": {"command": "true"}}}))
    if change == "link":
        file.unlink()
        file.symlink_to(other)
    else:
        other.replace(file)
        next((home / "mcp/accepted").iterdir()).write_text("{")
    assert "`ethos mcp accept`" in (await (await open_live()).policy()).not_in_effect[0]


def test_a_damaged_file_gives_servers_that_survive_copying_or_a_config_error(tmp_path):
    cline = {"mcpServers": {"a b": {**GIT, "env": {"KEY": "${K:-1}"}, "timeout": 60, "autoApprove": ["x"]}}}
    path, config, outcomes = tmp_path / ".mcp.json", tmp_path / "ethos.toml", Counter()
    for data in mutants(VS_CODE.encode(), json.dumps(cline).encode()):
        path.write_bytes(data)
        try:
            tables = read_servers(path).tables
        except ConfigError:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        config.unlink(missing_ok=True)
        append_servers(config, tables)
        assert tomllib.loads(config.read_bytes().decode())["plugins"]["mcp"]["servers"] == tables, data
    assert min(outcomes["refused"], outcomes["read"]) > 20


@pytest.mark.parametrize(
    ("file", "cwd", "expected"),
    [
        (".vscode/mcp.json", None, "{project}"),
        (".mcp.json", "./tools", "{project}/tools"),
        (".cursor/mcp.json", "/srv", "/srv"),
        (".cursor/mcp.json", "${userHome}/a", "${{HOME}}/a"),
        ("servers.json", None, None),
    ],
)
def test_a_projects_server_starts_in_that_project(mcp, home, workspace, file, cwd, expected):
    (path := workspace / file).parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"mcpServers": {"probe": {"command": "node", "args": ["./probe.js"], "cwd": cwd}}}))
    done = mcp("import", path)
    table = tomllib.loads((home / "ethos.toml").read_text())["plugins"]["mcp"]["servers"]["probe"]
    assert table.get("cwd") == (expected and expected.format(project=workspace))
    assert ("Give it an absolute `cwd`" in done.stderr) is (expected is None)
