"""Reading large files."""

import random
import tracemalloc

import pytest

from tests.support.workspaces import tools_over


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_range_is_the_same_whether_or_not_the_file_can_be_loaded(workspace, monkeypatch, encoding):
    monkeypatch.setattr("ethos_runtime.workspace.excerpts._BLOCK_BYTES", 37)
    chance = random.Random(encoding)
    loading, streaming = tools_over(workspace), tools_over(workspace, max_file_bytes=1024)
    for _ in range(8):
        text = "".join(chance.choices(["a", "é€", "\n", "\r\n", "\r", "x" * 90], k=300))
        (workspace / "a").write_bytes(text.encode(encoding))
        for offset in (None, 0, 1, -1, -999, 999, chance.randrange(1, 99), -chance.randrange(1, 99)):
            args = {"path": "a", "offset": offset, "limit": chance.choice([1, 7, 500])}
            assert await streaming("read_file", **args) == await loading("read_file", **args)


async def test_a_huge_line_is_cut_in_bounded_memory_and_hides_no_other(workspace):
    call = tools_over(workspace, {"log": b"first\r\n" + b"x" * 40_000_000 + b"\r\nlast"})
    tracemalloc.start()
    result = await call("read_file", path="log", offset=-2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.text.endswith("x [... line truncated ...]\n     3\tlast")
    assert result.data == {"path": "log", "total_lines": 3, "lossy": False, "truncated": True}
    assert peak < 15_000_000


@pytest.mark.parametrize(
    ("name", "args", "shown", "most_bytes"),
    [
        ("read_file", {"path": "log", "limit": 2}, "2 of 2000000 lines shown", 10_000_000),
        ("read_file", {"path": "log", "offset": -1}, "2000000\tab", 10_000_000),
        ("read_file", {"path": "log"}, "2000 of 2000000 lines shown", 30_000_000),
        ("read_files", {"paths": ["log"]}, "of 2000000 lines shown", 30_000_000),
    ],
)
async def test_lines_that_are_not_shown_take_no_memory_of_their_own(workspace, name, args, shown, most_bytes):
    call = tools_over(workspace, {"log": b"ab\n" * 2_000_000})
    await call("file_stat", path="log")
    tracemalloc.start()
    result = await call(name, **args)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shown in result.text
    assert peak < most_bytes


async def test_a_range_too_long_to_hold_says_so(workspace):
    call = tools_over(workspace, {"log": ("y" * 99 + "\n") * 20_000}, max_file_bytes=1024)
    result = await call("read_file", path="log", limit=10**9)
    assert result.data["truncated"]
    assert "of 20000 lines shown; continue with offset=" in result.text


async def test_a_whole_read_points_to_ranges_and_a_binary_file_is_still_refused(workspace):
    call = tools_over(workspace, {"log": "x\n" * 9000, "bin": b"x\n" * 9000 + b"\0"}, max_file_bytes=1024)
    assert "offset and limit" in (await call("read_file", path="log")).error
    assert "offset and limit" in (await call("read_files", paths=["log"])).text
    assert (await call("read_file", path="bin", limit=1)).code == "is_binary"
