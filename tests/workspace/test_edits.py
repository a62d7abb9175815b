import asyncio
import json
import random

import pytest

from tests.support.workspaces import snapshot, tools_over


@pytest.mark.parametrize("seed", range(4))
async def test_an_edit_changes_no_byte_outside_its_span(workspace, seed):
    chance, call = random.Random(seed), tools_over(workspace)
    for _ in range(25):
        endings = chance.choice([[b"\n"], [b"\r\n"], [b"\r"], [b"\n", b"\r\n", b"\r"]])
        words = [b"same", b"  x\t", "é\u2028\x0c".encode(), b"\xe9\xff"]
        head, tail = (
            b"".join(chance.choice(words) + chance.choice(endings) for _ in range(chance.randrange(8))) for _ in "ab"
        )
        head, tail = chance.choice([b"", b"\xef\xbb\xbf"]) + head, tail + chance.choice([b"", b"last"])
        (workspace / "a").write_bytes(head + b"<OLD>" + endings[0] + tail)
        result = await call("edit_file", path="a", old_string="OLD", new_string="NEW")
        assert not result.is_error, result.text
        assert (workspace / "a").read_bytes() == head + b"<NEW>" + endings[0] + tail


@pytest.mark.parametrize(
    ("tool", "args", "expected"),
    [
        ("edit_file", {"old_string": "two", "new_string": "2\n2"}, "a\r\nb\r\nc\r\nx 2\r\n2\nx\rz\r\n"),
        ("edit_file", {"old_string": "x two", "new_string": "y"}, "a\r\nb\r\nc\r\ny\r\nx\rz\r\n"),
        ("edit_file", {"old_string": " two\nx\n", "new_string": "\nx\n"}, "a\r\nb\r\nc\r\nx\r\nx\rz\r\n"),
        ("edit_file", {"old_string": "x", "new_string": "y", "replace_all": True}, "a\r\nb\r\nc\r\ny two\ny\r\nz\r\n"),
        (
            "multi_edit",
            {"edits": [{"old_string": "b\n", "new_string": ""}, {"old_string": "w", "new_string": "o"}]},
            "a\r\nc\r\nx too\nx\rz\r\n",
        ),
        ("replace", {"pattern": r"a|\n(?=b)|w", "replacement": "-", "dry_run": False}, "--b\r\nc\r\nx t-o\nx\rz\r\n"),
    ],
)
async def test_among_mixed_endings_only_a_line_replaced_whole_takes_the_commonest(workspace, tool, args, expected):
    await tools_over(workspace, {"a": "a\r\nb\r\nc\r\nx two\nx\rz\r\n"})(tool, path="a", **args)
    assert (workspace / "a").read_bytes() == expected.encode()


async def test_a_change_over_its_size_limit_is_refused(workspace):
    call, huge = tools_over(workspace, {"a": "x" * 30_000}), "y" * 10_000_001
    for tool, args in (
        ("apply_patch", {"patch": huge}),
        ("edit_file", {"old_string": huge, "new_string": ""}),
        ("edit_file", {"old_string": "x", "new_string": "y" * 10_000, "replace_all": True}),
        ("replace", {"pattern": "x", "replacement": huge}),
    ):
        assert (await call(tool, **args, **({} if "patch" in args else {"path": "a"}))).code == "too_large"
    for tool, args in (
        ("multi_edit", {"path": "a", "edits": [{"old_string": "x", "new_string": "y"}] * 10_001}),
        ("grep", {"pattern": "x" * 10_001}),
        ("glob", {"pattern": "x" * 4097}),
    ):
        assert (await call(tool, **args)).code == "invalid_input"


@pytest.mark.parametrize(
    ("text", "old", "code"),
    [
        ("aaa", "aa", "ambiguous_match"),
        ("concatenate\n", " cat ", "no_match"),
        ("a" + " " * 600 + "b\n", "a b", "no_match"),
        ("a\n", "a\r\nb", "no_match"),
    ],
)
async def test_a_doubtful_match_is_refused(workspace, text, old, code):
    assert (
        await tools_over(workspace, {"a": text})("edit_file", path="a", old_string=old, new_string="X")
    ).code == code
    assert (workspace / "a").read_text() == text


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("if x:\n    go  on\nend\n", "go on\n", "stop\n", "if x:\n    stop\nend\n"),
        ("all:\n\tcc a\n", "all:\n    cc a\n", "all:\n    cc b\n    strip b\n", "all:\n\tcc b\n\tstrip b\n"),
        ("all:\n\tcc a\n", "all:\n    cc a", "all:\n\tcc b", "all:\n\tcc b\n"),
        ("all:\n\tcc -o a\n", "    cc -o", "    gcc -o", "all:\n\tgcc -o a\n"),
        ("  if a:\n    b\n", "if a:\n  b", "if a:\n  if c:\n    b", "  if a:\n    if c:\n      b\n"),
        ("a; b = 1  \nc\n", "b = 1\n", "b = 2\n", "a; b = 2  \nc\n"),
        ("a \n\nb\n", "a\n\n", "A\n\n", "A\n\nb\n"),
    ],
)
async def test_a_tolerant_edit_keeps_the_files_whitespace(workspace, before, old, new, after):
    result = await tools_over(workspace, {"a": before})("edit_file", path="a", old_string=old, new_string=new)
    assert "tolerant" in result.text
    assert (workspace / "a").read_text() == after


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        ("# keep n = 1 for now\n", "n = 1\n", "n = 2\n"),
        ("# keep n = 1\n", "\nn = 1", "\nn = 2"),
        ("# keep n = 1\n", "    n = 1", "    n = 2\n    m = 3"),
        ("# keep n = 1\n", "    n = 1", "    n = 2\n"),
        ("all:\n\tcc a\n", "    cc a", "        cc b"),
        ("if a:\n    b\n", "if a:\nb", "if a:\nb\nc"),
        ("ann\t12\n", "ann 12", "ann 13"),
    ],
)
async def test_a_tolerant_edit_that_could_do_damage_is_refused(workspace, before, old, new):
    result = await tools_over(workspace, {"a.tsv" if "ann" in old else "a": before})(
        "edit_file", path="a.tsv" if "ann" in old else "a", old_string=old, new_string=new
    )
    assert result.code == "no_match"
    assert list(snapshot(workspace).values()) == [before.encode()]


async def test_a_miss_says_what_is_likely_wrong(workspace):
    call = tools_over(workspace, {"a": "f(a,b)\nx\nx\n"})
    for old, hint in (("     1\tf(a,b)", "line number"), ("f(a, b)", "whitespace"), ("x", "lines 2, 3")):
        assert hint in (await call("edit_file", path="a", old_string=old, new_string="y")).error


async def test_multi_edit_names_the_edit_that_failed(workspace):
    edits = [{"old_string": "a", "new_string": "b"}, {"old_string": "", "new_string": "c"}]
    result = await tools_over(workspace, {"a": "a"})("multi_edit", path="a", edits=edits)
    assert result.code == "invalid_input"
    assert json.loads(result.text)["index"] == 1
    assert snapshot(workspace) == {"a": b"a"}


async def test_a_legacy_file_keeps_its_bytes_and_gains_no_utf8(workspace):
    call = tools_over(workspace, {"a": "café one\n".encode("cp1252")})
    await call("replace", path="a", pattern="one", replacement="two", dry_run=False)
    assert "Windows-1252" in (await call("edit_file", path="a", old_string="two", new_string="thé")).error
    assert (workspace / "a").read_bytes() == "café two\n".encode("cp1252")


async def test_null_is_neither_an_empty_string_nor_false(workspace):
    call = tools_over(workspace, {"a": "keep"})
    assert (await call("write_file", path="a", content=None)).code == "invalid_input"
    assert "+lose" in (await call("replace", path="a", pattern="keep", replacement="lose", dry_run=None)).text
    assert snapshot(workspace) == {"a": b"keep"}


@pytest.mark.parametrize(
    ("pattern", "replacement", "multiline", "expected"),
    [
        ("b$", "X", False, "ab\r\nab\r\n"),
        ("^a", "X", False, "Xb\r\nab\r\n"),
        ("^a|b$", "X", True, "XX\r\nXX\r\n"),
        ("b.a", "-", True, "a-b\r\n"),
        ("(x)?(?<n>a)", "$1$2$3$", False, "a$3$b\r\na$3$b\r\n"),
        (r"\b(?=a)", "\n", False, "\r\nab\r\n\r\nab\r\n"),
        ("^.", "X", False, "Xb\r\nab\r\n"),
        (r"\b\w", "X", False, "Xb\r\nXb\r\n"),
        ("a|(?<=a)b", "X", False, "XX\r\nXX\r\n"),
        ("a{e}", "X", False, "ab\r\nab\r\n"),
    ],
)
async def test_replace_follows_its_regex_rules(workspace, pattern, replacement, multiline, expected):
    call = tools_over(workspace, {"a": "ab\r\nab\r\n"})
    result = await call(
        "replace", path="a", pattern=pattern, replacement=replacement, multiline=multiline, dry_run=False
    )
    assert not result.is_error and (workspace / "a").read_bytes() == expected.encode()


async def test_replace_leaves_utf16_and_links_alone(workspace):
    wide = "old".encode("utf-16")
    call = tools_over(workspace, {"a": "old", "link": {"symlink": "a"}, "wide": wide})
    result = await call("replace", path=".", pattern="old", replacement="new", dry_run=False)
    assert "\n  M a (1 replacement)\nwarning: wide" in result.text
    assert snapshot(workspace) == {"a": b"new", "link": "a", "wide": wide}


async def test_200_concurrent_edits_of_one_file_lose_nothing(workspace):
    call = tools_over(workspace, {"d/a": "".join(f"<{n}>\n" for n in range(200)), "door": {"symlink": "d"}})

    def edit(n):
        if n % 3 == 0:
            return call("replace", path="d", pattern=f"<{n}>", replacement=f"[{n}]", dry_run=False)
        if n % 3 == 1:
            return call("apply_patch", patch=f"--- d/a\n+++ d/a\n@@ -{n + 1} +{n + 1} @@\n-<{n}>\n+[{n}]\n")
        return call("edit_file", path="door/a", old_string=f"<{n}>", new_string=f"[{n}]")

    assert [result.text for result in await asyncio.gather(*map(edit, range(200))) if result.is_error] == []
    assert snapshot(workspace / "d") == {"a": "".join(f"[{n}]\n" for n in range(200)).encode()}
