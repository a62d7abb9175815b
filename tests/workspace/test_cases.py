"""The sample cases of the workspace tools' contract."""

import json
from pathlib import Path

import pytest

from tests.support.workspaces import content, lay_out, tools_over, use_ripgrep

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_bytes().splitlines()]
RUNS = [pytest.param(case, False, id=case["id"]) for case in CASES]
RUNS += [pytest.param(case, True, id=f"{case['id']}-rg") for case in CASES if case["tool"] in ("grep", "replace")]


@pytest.mark.parametrize(("case", "ripgrep"), RUNS)
async def test_case(workspace, monkeypatch, case, ripgrep):
    use_ripgrep(monkeypatch, ripgrep)
    lay_out(workspace.parent / "outside", case.get("outside", {}))
    result = await tools_over(workspace, case.get("files", {}), **case.get("options", {}))(case["tool"], **case["args"])

    expect = case["expect"]
    assert result.is_error == expect["is_error"], result.text
    assert result.code == expect.get("error"), result.text
    assert result.text == expect.get("text", result.text)
    assert sorted(result.text.split("\n")) == sorted(expect.get("lines", result.text.split("\n")))
    assert all(part in result.text for part in expect.get("contains", ())), result.text
    assert all(json.loads(result.text)[key] == value for key, value in expect.get("json", {}).items())
    assert len(result.text.encode()) <= expect.get("max_bytes", 1 << 20)
    for name, spec in expect.get("files", {}).items():
        path = workspace / name
        if spec == {"dir": True}:
            assert path.is_dir()
        else:
            assert (path.read_bytes() if path.exists() else None) == (spec if spec is None else content(spec))
