import difflib
import json
import os
import random
import re
import shutil
import subprocess

import pytest

from tests.support.machine import require
from tests.support.mutation import ROUNDS, mutants
from tests.support.workspaces import lay_out, snapshot, tools_over

LINES = ["", "a", "b", "  c", "-- d", "++ e", "@@ f", "é", "\\ g", "diff --git h"]


def git(folder, *arguments, input=None):
    require(None if shutil.which("git") else "git is not installed")
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *arguments], cwd=folder, env=env, input=input, capture_output=True, check=True
    ).stdout.decode()


def two_versions(chance, ending="\n", mark=""):
    old = ["first", *chance.choices(LINES, k=chance.randrange(40)), "near the end", "last"]
    new = list(old)
    for _ in range(chance.randrange(5)):
        at = chance.randrange(len(new) + 1)
        new[at : at + chance.randrange(3)] = chance.choices(LINES, k=chance.randrange(3))
    return [mark + ending.join(lines) + chance.choice([ending, ending, ""]) for lines in (old, new)]


def files_of(root):
    return {name: (data, os.access(root / name, os.X_OK)) for name, data in snapshot(root).items() if data is not None}


@pytest.mark.parametrize("seed", range(6))
async def test_what_git_diff_prints_turns_the_old_tree_into_the_new(workspace, tmp_path, seed):
    chance, old, new = random.Random(seed), {"gone empty": "", "run": "x\n"}, {"run": "x\n"}
    for number in range(25):
        name = chance.choice(["a/f{}", "b/é {}.txt", 'q"{}', "with space {}"]).format(number)
        before, after = two_versions(chance, chance.choice(["\n", "\r\n"]), chance.choice(["", "\ufeff"]))
        fate = chance.choice(["edit", "edit", "delete", "rename", "copy", "create"])
        if fate == "create":
            new[name] = f"brand new {number}\n"
            continue
        after = after if "near the end" in after else before
        # Lines of its own, so that git pairs it with no other file.
        old[name], after = (text.replace("near the end", f"{number}:" * 300) for text in (before, after))
        new |= {
            "edit": {name: after},
            "rename": {f"new/{name}": after},
            "copy": {name: old[name], f"{name}2": after},
        }.get(fate, {})
    source, index = tmp_path / "source", ["--git-dir", tmp_path / "git", "--work-tree", "."]
    git(tmp_path, "init", "-q", "--bare", "git")
    trees = []
    for files in (old, new):
        shutil.rmtree(source, ignore_errors=True)
        lay_out(source, files)
        (source / "run").chmod(0o755 if files is new else 0o644)
        git(source, *index, "add", "-A")
        trees.append(git(source, *index, "write-tree").strip())
    patch = git(source, *index, "diff", "-C", "-C", f"-U{seed % 4}", *trees)

    result = await tools_over(workspace, old)("apply_patch", patch=patch)
    assert not result.is_error, result.text
    assert files_of(workspace) == files_of(source)


@pytest.mark.parametrize("seed", range(3))
async def test_git_applies_what_diff_prints(workspace, seed):
    chance, call = random.Random(seed), tools_over(workspace)
    # The last pair is too different for one round of the search.
    pairs = [*(two_versions(chance) for _ in range(10)), ["\n".join(chance.choices(LINES, k=600)) for _ in "ab"]]
    for old, new in pairs:
        lay_out(workspace, {"a/f": old, "b/f": new})
        if patch := (await call("diff", **{"from": "a/f", "to": "b/f"})).value:
            git(workspace / "a", "apply", input=patch.encode())
        assert (workspace / "a/f").read_text() == new


async def test_a_hunk_goes_to_the_nearest_place_and_the_later_on_a_tie(workspace):
    await tools_over(workspace, {"a": "x\n-\nx\n"})("apply_patch", patch="--- a\n+++ a\n@@ -2 +2 @@\n-x\n+y\n")
    assert (workspace / "a").read_text() == "x\n-\ny\n"


@pytest.mark.parametrize(
    ("patch", "code"),
    [
        ("--- a\n+++ a\n@@ -1 +1 @@\n-x\n+y\n--- ./a\n+++ ./a\n@@ -1 +1 @@\n-y\n+z\n", "invalid_input"),
        ("--- a\n+++ b\n", "invalid_input"),
        ("--- a\n+++ a\n", "invalid_input"),
        ("--- gone\n+++ gone\n@@ -1 +1 @@\n-x\n+y\n", "not_found"),
        ("--- a\n+++ a\n@@ -1 +1 @@\n-x\n\\ No newline at end of file\n+y\n", "patch_failed"),
        ("--- /dev/null\n+++ n/e/w\n@@ -0,0 +1 @@\n+x\n--- /dev/null\n+++ b/b/c\n@@ -0,0 +1 @@\n+x\n", "not_a_file"),
    ],
)
async def test_a_bad_patch_changes_nothing(workspace, patch, code):
    assert (await tools_over(workspace, {"a": "x\n", "b": ""})("apply_patch", patch=patch)).code == code
    assert snapshot(workspace) == {"a": b"x\n", "b": b""}


async def test_a_failed_hunk_is_named(workspace):
    patch = "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-x\n+X\n@@ -2 +2 @@\n-no\n+Y\n"
    error = json.loads((await tools_over(workspace, {"a": "x\ny\n"})("apply_patch", patch=patch)).text)
    assert error["error"] == "patch_failed"
    assert error["file"] == "a"
    assert error["hunk"] == 2


async def test_an_empty_name_is_refused(workspace):
    result = await tools_over(workspace)("apply_patch", patch="--- a/\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n")
    assert result.code == "invalid_input"


HEAD = "--- a/a\n+++ b/a\n"
FIRST = HEAD + "@@ -1 +1 @@\n-one\n+1\n"
CODE = "def f():\n    return 0\ndef g():\n    return 0\ndef h():\n    return 0\n"


def envelope(body):
    return f"*** Begin Patch\n{body}*** End Patch\n"


@pytest.mark.parametrize(
    "patch",
    [
        *(FIRST + gap + "-two\n+2\n" for gap in ("...\n", "```\n```diff\n", "# and then\n", "-- \n2.39\n")),
        FIRST + "and also:\n  @@ -2 +2 @@\n  -two\n  +2\n",
        FIRST + "--- a/b\n+++ b/b\n",
        FIRST + "diff --git a/b b/b\nindex 1..2 100644\n",
        FIRST + "rename from b\nrename to c\n",
        FIRST + "Only in new: c\n",
        FIRST + "*** Remove File: b\n",
        "-two\n+2\n" + FIRST,
        "--- /dev/null\n+++ b/c\n@@ -0,0 +1,2 @@\n+signed\nunsigned\n",
        "*** Begin Patch\n*** Update File: a\n-one\n+1\n",
        envelope("*** Add File: c\nunsigned\n"),
        envelope("*** Update File: a\n-one\n+1\n...\n-two\n+2\n"),
    ],
)
async def test_a_patch_with_a_part_that_would_be_lost_changes_nothing(workspace, patch):
    result = await tools_over(workspace, {"a": "one\ntwo\n", "b": "b\n"})("apply_patch", patch=patch)
    assert result.code == "invalid_input"
    assert snapshot(workspace) == {"a": b"one\ntwo\n", "b": b"b\n"}


@pytest.mark.parametrize(
    ("before", "patch", "after"),
    [
        ("x\ny\n", HEAD + "@@ -7,9 +7,1 @@\n x\n-y\n+Y\n+Z\n\n", "x\nY\nZ\n"),
        ("x\ny\n", HEAD + "@@ -1 +1 @@\n-x\n+X\n+W\n", "X\nW\ny\n"),
        ("x\ny\n", HEAD + "@@\n-y\n+Y\n@@ ... @@\n-x\n+X\n", "X\nY\n"),
        ("x\n- \ny\n", HEAD + "@@\n x\n-- \n y\n", "x\ny\n"),
        ("x\n\ny\n", f"Fix it:\n- one thing\n```diff\n{HEAD}@@\n x\n\n-y\n+Y\n```\n", "x\n\nY\n"),
        ("one\n", f"From {'a' * 40} Mon\n\n+1 to this\n---\n a | 2 +-\n\n{FIRST}-- \n2.39.5\n\n", "1\n"),
        ("x\r\ny\r\n", envelope("*** Update File: a\n x\n-y\n+Y\n").replace("\n", "\r\n"), "x\r\nY\r\n"),
        ("x\nx\n", envelope("*** Update File: a\n@@\n-x\n+X\n*** End of File\n"), "x\nX\n"),
        (
            CODE,
            envelope("*** Update File: a\n@@ def g():\n-    return 0\n+    return 1\n"),
            CODE.replace("0\ndef h", "1\ndef h"),
        ),
    ],
)
async def test_a_loose_form_applies_where_its_context_fits(workspace, before, patch, after):
    result = await tools_over(workspace, {"a": before})("apply_patch", patch=patch)
    assert not result.is_error, result.text
    assert (workspace / "a").read_bytes() == after.encode()


@pytest.mark.parametrize("hunk", ["@@\n-    return 0\n+1\n", "@@ -2,5 +2,5 @@\n-    return 0\n+1\n", "@@\n+1\n"])
async def test_a_loose_hunk_that_fits_in_several_places_is_refused(workspace, hunk):
    result = await tools_over(workspace, {"a": CODE})("apply_patch", patch=HEAD + hunk)
    assert "places, such as lines" in result.error
    assert (workspace / "a").read_text() == CODE


async def test_an_envelope_adds_moves_and_deletes_within_the_workspace(workspace):
    call = tools_over(workspace, {"a": "x\n", "b": b"\0"})
    body = "*** Add File: a b\n+1\n\n+2\n*** Update File: a\n*** Move to: c\n@@\n-x\n+y\n*** Delete File: b\n"
    assert (await call("apply_patch", patch=envelope(body + "*** Add File: ../d\n+1\n"))).code == "path_escape"
    await call("apply_patch", patch=envelope(body))
    assert snapshot(workspace) == {"a b": b"1\n\n2\n", "c": b"y\n"}


async def test_counts_that_are_too_high_do_not_swallow_the_next_file(workspace):
    patch = HEAD + "@@ -1,2 +1,2 @@\n-x\n+X\n--- a/b\n+++ b/b\n@@ -1 +1 @@\n-y\n+Y\n"
    result = await tools_over(workspace, {"a": "x\n", "b": "y\n"})("apply_patch", patch=patch)
    assert snapshot(workspace) == {"a": b"X\n", "b": b"Y\n"}
    assert "warning: Hunk 1 of a has other lines than its header counts" in result.text


SAMPLE_PATCHES = [
    b"--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    b"@@ -3 +3,2 @@\n-end\n\\ No newline at end of file\n+end\n+more\n",
    b'diff --git a/b "b/d/\\303\\251"\nsimilarity index 100%\nrename from b\nrename to "d/\\303\\251"\n',
    b"diff --git a/n b/n\nnew file mode 100755\n--- /dev/null\n+++ b/n\t2020\n@@ -0,0 +1 @@\n+new\n"
    b"--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-b\n",
    b"diff --git a/b b/c\ncopy from b\ncopy to c\ndiff --git a/a b/a\nold mode 100644\nnew mode 100755\n",
]
LOOSE_PATCHES = [
    b"*** Begin Patch\n*** Update File: a\n@@ one\n-two\n+2\n@@\n-end\n+last\n*** End of File\n*** End Patch\n",
    b"*** Begin Patch\n*** Add File: d/n\n+new\n\n+more\n*** Delete File: b\n*** End Patch\n",
    b"*** Begin Patch\n*** Update File: b\n*** Move to: c\n-b\n+c\n*** End Patch\n",
    b"Like so:\n```diff\n--- a/a\n+++ b/a\n@@\n one\n-two\n+2\n@@ ... @@\n-end\n+last\n```\n",
    b"--- a/a\n+++ b/a\n@@ -7,9 +7,1 @@\n one\n-two\n+2\n--- a/b\n+++ b/b\n@@ -1 +1 @@\n-b\n+c\n+d\n",
]


@pytest.mark.parametrize("samples", [SAMPLE_PATCHES, LOOSE_PATCHES], ids=["git", "loose"])
async def test_a_damaged_patch_applies_or_is_refused_and_changes_nothing(tmp_path, monkeypatch, samples):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    root, files, codes = tmp_path / "top/root", {"a": b"one\r\ntwo\nend", "b": b"b\n"}, set()
    call = tools_over(root, files)
    for data in mutants(*samples):
        result = await call("apply_patch", patch=data.decode(errors="replace"))
        codes.add(result.code)
        assert result.code != "internal" and os.listdir(root.parent) == ["root"], data
        if result.is_error:
            assert snapshot(root) == files, data
        else:
            shutil.rmtree(root)
            lay_out(root, files)
    assert codes >= {None, "invalid_input", "patch_failed", "not_found"}


def loosened(chance, form, old, new):
    """The patch from one list of lines to another, with hunk headers that do not say where they belong."""

    def header(_):
        return f"@@ -{chance.randrange(50)},{chance.randrange(50, 99)} +1,2 @@" if form == "wrong counts" else "@@"

    _, _, *lines = difflib.unified_diff(old, new, n=chance.randint(1, 3), lineterm="")
    hunks = "".join(re.sub("^@@ .*", header, line) + "\n" for line in lines)
    return envelope("*** Update File: a\n" + hunks) if form == "envelope" else HEAD + hunks


@pytest.mark.parametrize("form", ["envelope", "bare", "wrong counts"])
async def test_a_loose_patch_gives_the_new_text_or_is_refused_and_never_another_text(workspace, monkeypatch, form):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    chance, call, applied = random.Random(form), tools_over(workspace), 0
    for _ in range(ROUNDS):
        old, new = (text.removesuffix("\n") + "\n" for text in two_versions(chance))
        if old == new:
            continue
        (workspace / "a").write_text(old)
        patch = loosened(chance, form, old.splitlines(), new.splitlines())
        result = await call("apply_patch", patch=patch)
        assert result.code != "internal", patch
        assert (workspace / "a").read_text() == (old if result.is_error else new), (old, patch)
        applied += not result.is_error
    assert applied > ROUNDS / 2
