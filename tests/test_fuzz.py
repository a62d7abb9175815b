"""Damaged input to each parser gives a result or that parser's own error, and never anything else."""

import ast
import re
import warnings
from collections import Counter
from zoneinfo import ZoneInfo

import pytest

from ethos_runtime import ConfigError, ToolError
from ethos_runtime.config import load_config
from ethos_runtime.personality.loader import Personalities
from ethos_runtime.providers.sse import SseParser
from ethos_runtime.sandbox import framing
from ethos_runtime.sandbox.embedded.refusals import Unsupported
from ethos_runtime.sandbox.embedded.rewriter import rewrite
from ethos_runtime.script.packages import _requested
from ethos_runtime.session.jobs import times
from tests.support.mutation import ROUNDS, mutants, pieces
from tests.support.skills import request_of
from tests.support.workspaces import lay_out


def test_frames_read_the_same_whole_or_in_pieces():
    def read(chunks):
        reader = framing.FrameReader()
        try:
            return [frame for chunk in chunks for frame in reader.feed(chunk)]
        except framing.FrameError:
            return "refused"

    sample = b"".join(framing.encode(kind, kind * 7, b"payload" * kind) for kind in range(1, 10))
    for number, data in enumerate(mutants(sample)):
        assert read([data]) == read(pieces(data, number)), data


def test_server_sent_events_read_the_same_whole_or_in_pieces():
    def read(chunks):
        parser = SseParser()
        return [event for chunk in chunks for event in parser.feed(chunk)]

    sample = b'\xef\xbb\xbfdata: {"a": 1}\n\n: ping\r\n\r\nevent: x\rdata: one\rdata: two\r\rdata: [DONE]\n\n'
    for number, data in enumerate(mutants(sample)):
        assert read([data]) == read(pieces(data, number)), data


CONFIG_YAML = b"""name: A: b
provider: openai
model.default: m
fs_reach.read: ${CWD}/a, ~/b
fs_reach:
  write: [a, "b"]
  workdir: .
plugins: a b
budgetCapUsd: 1.5
maxToolCallsPerTurn: 9
safety:
  approvalMode: off
  denyRules:
    - rm -rf
  network: {allow: [a.example], deny: b.example}
"""


@pytest.mark.parametrize(
    ("name", "sample"), [("config.yaml", CONFIG_YAML), ("toolset.yaml", b'tools:\n  - read_file\n  - "glob"  # a\n')]
)
async def test_a_damaged_personality_gives_a_sheet_or_a_config_error(open_runtime, tmp_path, name, sample):
    runtime, outcomes = await open_runtime(sandbox="embedded"), Counter()
    (tmp_path / "toolset.yaml").write_text("[]")
    for data in mutants(sample):
        (tmp_path / name).write_bytes(data)
        try:
            await runtime.character_sheet(Personalities(tmp_path).get(tmp_path))
            outcomes["loaded"] += 1
        except ConfigError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"loaded", "refused"}


def test_a_damaged_config_loads_or_gives_a_config_error(tmp_path):
    sample = b'model = "a:b"\n[limits]\nmax_steps = 5\nmax_cost_usd = 1.5\n[safety]\ndeny_rules = ["a"]\n'
    sample += b'[providers.x]\nbase_url = "http://a"\napi_key = {env = "K"}\n'
    outcomes = Counter()
    for data in mutants(sample):
        (tmp_path / "c.toml").write_bytes(data)
        try:
            load_config(tmp_path / "c.toml", tmp_path)
            outcomes["loaded"] += 1
        except ConfigError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"loaded", "refused"}


def test_a_damaged_header_or_requirement_gives_names_on_the_index_or_a_tool_error():
    requirement = b"Pandas[excel] >=2.1,!=2.2.* ; python_version > '3.8' and (os_name == 'posix')"
    header = b'# /// script\n# requires-python = ">=3.11"\n# dependencies = [\n#   "rich",\n#   "%s",\n# ]\n# ///\n'
    cases = [((), data.decode(errors="replace")) for data in mutants(header % requirement)]
    cases += [([data.decode(errors="replace")], "") for data in mutants(requirement, b"rich==13")]
    cases += [(["rich; os_name == '\\ud800'"], ""), (["rich_"], "")]
    outcomes = Counter()
    for argument, code in cases:
        try:
            found = _requested(argument, code)
        except ToolError:
            outcomes["refused"] += 1
        else:
            outcomes["loaded"] += 1
            assert all(re.fullmatch(r"[a-z0-9][^/@\n]*", one) for one in found), found
            assert _requested(found, "") == found
    assert outcomes.keys() == {"loaded", "refused"}


SCRIPTS = (
    b"import re as r, sys\nfrom ethos import call\nprint(sum(n for n in range(3) if (m := n)), *sys.argv, r.I)",
    b"class A:\n __n = 1\n def __exit__(s, *a):\n  return s.__n\n def f(s, p):\n  return f'{p:>3}', s.f == p",
    b"from pathlib import Path\ntry:\n x = min((Path(a) / b for a in c for b in a), key=len)\nexcept E as e:\n raise",
    b"def f(a):\n global g\n a.seek(0), a.extend(g := (b for b in a)), a.read_text(encoding=ethos.code)\nf(1)",
)


def test_a_damaged_script_is_rewritten_to_valid_code_or_refused():
    outcomes = Counter()
    for data in mutants(*SCRIPTS):
        with warnings.catch_warnings(action="ignore"):
            try:
                rewritten = rewrite(data.decode(errors="replace"), ["é"], prints_last=True)
            except (SyntaxError, Unsupported):
                outcomes["refused"] += 1
            else:
                outcomes["loaded"] += 1
                ast.parse(rewritten.code)
                assert len(rewritten.original_lines([(1, 0), (99, 0)])) == 2
    assert outcomes.keys() == {"loaded", "refused"}


def test_a_damaged_cron_expression_gives_a_later_time_or_a_config_error():
    zone, outcomes = ZoneInfo("Europe/Berlin"), Counter()
    for data in mutants(b"*/15 9-17 * * MON-FRI", b"0 2,3 L NOV-FEB/2 *", b"5 4 * * 5#2,6L", b"0 0 LW 1 7", b"@daily"):
        start = times.now()
        try:
            assert times.first_time(data.decode(errors="replace"), zone, 60) > start, data
            outcomes["loaded"] += 1
        except ConfigError:
            outcomes["refused"] += 1
    assert outcomes.keys() == {"loaded", "refused"}


async def test_damaged_project_rules_fail_no_turn_and_import_only_the_projects_documents(open_runtime, workspace):
    lay_out(workspace, {"docs/style.md": "Use tabs. @../AGENTS.md", "key.txt": "SECRET", "../outside.md": "SECRET"})
    runtime, imported = await open_runtime(toolset=["read_file"], store="memory"), Counter()
    samples = b"Rules: @docs/style.md (@key.txt) `@a.md` @../outside.md @~x/a.md", b"See [it](./docs/style.md), key.txt"
    for data in mutants(*samples, rounds=ROUNDS // 10):
        (workspace / "AGENTS.md").write_bytes(data)
        instructions = (await request_of(runtime.session())).instructions
        assert "SECRET" not in instructions, data
        imported[instructions.count("Use tabs.")] += 1
    assert imported.keys() == {0, 1}
