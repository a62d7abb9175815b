"""The sample cases of the workspace tools' contract."""

import base64
import json
from pathlib import Path

import pytest

from ethos_runtime.workspace.plugin import ethos_tools

NAMES = [tool.name for tool in ethos_tools()]
CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_bytes().splitlines()]
CASES = [case for case in CASES if case["tool"] in NAMES and "read_only" not in case.get("options", {})]


def content(spec):
    return spec.encode() if isinstance(spec, str) else base64.b64decode(spec["base64"])


def lay_out(root, files):
    for name, spec in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(spec, str) or "base64" in spec:
            path.write_bytes(content(spec))
        elif "symlink" in spec:
            path.symlink_to(spec["symlink"])
        else:
            path.mkdir(exist_ok=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_case(open_runtime, workspace, case):
    lay_out(workspace, case.get("files", {}))
    lay_out(workspace.parent / "outside", case.get("outside", {}))
    runtime = await open_runtime(toolset=NAMES, config={"workspace": case.get("options", {})})
    result = await runtime.call_tool(case["tool"], case["args"], approve=lambda *_: True)

    expect = case["expect"]
    assert (result.is_error, result.code) == (expect["is_error"], expect.get("error")), result.text
    assert result.text == expect.get("text", result.text)
    assert sorted(result.text.split("\n")) == sorted(expect.get("lines", result.text.split("\n")))
    assert all(part in result.text for part in expect.get("contains", ()))
    assert all(json.loads(result.text)[key] == value for key, value in expect.get("json", {}).items())
    assert len(result.text.encode()) <= expect.get("max_bytes", 1 << 20)
    for name, spec in expect.get("files", {}).items():
        path = workspace / name
        assert (path.read_bytes() if path.exists() else None) == (spec if spec is None else content(spec))
