"""Damaged input to each parser gives a result or that parser's own error, and never anything else."""

from collections import Counter

import pytest

from ethos_runtime import ConfigError
from ethos_runtime.config import load_config
from ethos_runtime.personality.loader import Personalities
from ethos_runtime.providers.sse import SseParser
from ethos_runtime.sandbox import framing
from tests.support.mutation import mutants, pieces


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
