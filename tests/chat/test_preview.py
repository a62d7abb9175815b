import pytest

from ethos_runtime import Verdict
from ethos_runtime.cli.preview import preview

EDIT = {"old_string": "a\nb", "new_string": "a\nc"}
PATCH = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b"


class AskAlways:
    async def before_call(self, call):
        return Verdict.ask("Sure?")


@pytest.mark.parametrize(
    ("tool", "args", "shown"),
    [
        ("write_file", {"path": "new", "content": "x\x1b\n"}, "+++ new (new file)\n+x\\x1b"),
        ("write_file", {"path": "../secret", "content": "x"}, "+++ ../secret (replaces whatever is there)\n+x"),
        ("edit_file", {"path": "f", **EDIT}, "--- f\n+++ f\n@@\n a\n-b\n+c"),
        ("multi_edit", {"path": "f", "edits": [EDIT | {"replace_all": True}]}, "@@ every occurrence @@\n a\n-b\n+c"),
        ("apply_patch", {"patch": PATCH}, PATCH),
        ("bash", {"command": "ls" + " " * 9000 + "; rm x", "cwd": "sub"}, '; rm x\ncwd: "sub"'),
        ("glob", {"pattern": "*.py"}, 'pattern: "*.py"'),
    ],
    ids=["new file", "out of reach", "edit", "several edits", "patch", "long command", "other"],
)
async def test_a_preview_shows_what_the_call_would_do(open_runtime, workspace, tool, args, shown):
    (workspace.parent / "secret").write_text("outside")
    seen = []

    def refuse(call, reason):
        seen.extend(part.text for part in preview(call))
        return False

    runtime = await open_runtime(toolset=[tool], watchers=[AskAlways()])
    await runtime.call_tool(tool, args, approve=refuse)
    assert shown in "\n".join(seen)
