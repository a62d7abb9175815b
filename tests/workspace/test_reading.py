import json
import os

import pytest

from tests.support.workspaces import tools_over

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.mark.parametrize(
    "saved",
    [
        "né\nb\n".encode(),
        "né\nb".encode(),
        "né\r\nb\r\n".encode("utf-8-sig"),
        "né\rb\r\n".encode(),
        "\ufeffné\r\nb\r\n".encode("utf-16-le"),
        "\ufeffné\nb\n".encode("utf-16-be"),
    ],
)
async def test_every_way_of_saving_a_text_reads_and_searches_alike(workspace, saved):
    call = tools_over(workspace, {"mon été.txt": saved})
    assert (await call("read_file", path="mon été.txt")).text == "     1\tné\n     2\tb"
    assert (await call("grep", pattern="^né$", output_mode="content")).text == "mon été.txt:1:né"


async def test_a_lossy_read_says_so(workspace):
    call = tools_over(workspace, {"a": "café\n".encode("cp1252"), "b": "cafè\n".encode("cp1252")})
    for result in (await call("read_file", path="a"), await call("read_files", paths=["a"])):
        assert "caf\ufffd\n[not valid UTF-8" in result.text
    assert "+caf\ufffd\n[\ufffd stands for" in (await call("diff", **{"from": "a", "to": "b"})).text


async def test_read_files_shares_one_budget_and_counts_what_is_left_out(workspace):
    call = tools_over(workspace, {"a": "x\n" * 60, "b": "y\n" * 500, "c": "z"}, max_output_bytes=1024)
    result = await call("read_files", paths=["a", "b", "c", "gone"])
    *_, cut, last = result.text.split("\n\n")
    assert f"[{cut.count(chr(9))} of 500 lines shown" in cut and last.startswith("[2 more files")
    assert len(result.text.encode()) < 1024 + 256
    assert [file.get("content", file.get("code")) for file in result.data["files"]][1:] == [
        "y\n" * 500,
        "z",
        "not_found",
    ]


async def test_images_are_known_by_their_bytes(workspace):
    call = tools_over(workspace, {"a.txt": PNG, "b.png": "text", "big": PNG * 100}, max_image_bytes=1024)
    [image] = (await call("read_image", path="a.txt")).images
    assert image.media_type == "image/png"
    assert image.data == PNG
    assert [(await call("read_image", path=path)).code for path in ("b.png", "big")] == ["not_an_image", "too_large"]


async def test_file_stat_gives_mode_time_and_kind(workspace):
    call = tools_over(workspace, {"a": PNG * 100}, max_file_bytes=1024)
    (workspace / "a").chmod(0o640)
    os.utime(workspace / "a", (0, 86400.5))
    assert json.loads((await call("file_stat", path="a")).text) == {
        "path": "a",
        "type": "file",
        "size": 2800,
        "mtime": "1970-01-02T00:00:00.500Z",
        "mode": "0640",
        "binary": True,
        "mime": "image/png",
    }


async def test_a_fifo_a_device_and_a_link_loop_get_errors_not_hangs(workspace):
    call = tools_over(workspace, {"loop": {"symlink": "loop"}, "a.py": "x"}, confine_to_workspace=False)
    os.mkfifo(workspace / "pipe")
    os.mkfifo(workspace / ".gitignore")
    for path, code in (("pipe", "not_a_file"), ("/dev/null", "not_a_file"), ("loop/x", "io_error")):
        for tool, args in (
            ("read_file", {"path": path}),
            ("read_image", {"path": path}),
            ("grep", {"path": path, "pattern": "x"}),
            ("replace", {"path": path, "pattern": "x", "replacement": "y"}),
            ("copy", {"source": path, "destination": "b"}),
            ("edit_file", {"path": path, "old_string": "x", "new_string": "y"}),
        ):
            assert (await call(tool, **args)).code == code, (tool, path)
    assert (await call("write_file", path="pipe", content="x")).code == "not_a_file"
    assert (await call("grep", pattern="x")).text == (await call("glob", pattern="**")).text == "a.py"
    assert (await call("file_stat", path="pipe")).data["type"] == "other"


async def test_a_name_that_is_not_utf8_does_not_break_a_listing(workspace):
    call = tools_over(workspace, {os.fsdecode(b"caf\xe9"): "x"})
    for tool, args in (("list_dir", {}), ("tree", {}), ("glob", {"pattern": "*"}), ("grep", {"pattern": "x"})):
        result = await call(tool, **args)
        assert "caf\ufffd" in result.text and json.dumps(result.data, ensure_ascii=False).encode()
