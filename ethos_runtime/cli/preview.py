"""What a person is shown before approving a call: the command, the diff or the arguments."""

import json
from typing import Any

from attrs import frozen

from ..session.open_calls import OpenCall
from ..text import printable
from ..tools import ToolCall, ToolError
from ..tools.held_calls import Pending
from ..workspace.content import decode, read_bytes, split_lines
from ..workspace.diffs import unified_diff

_MAX_COMPARED_BYTES = 200_000
_SHELL_DEFAULTS = {"cwd": ".", "timeout_ms": 0}


@frozen
class Preview:
    """`syntax` names a Pygments lexer. Nothing is left out of `text`: what is not shown cannot be approved."""

    syntax: str
    text: str = ""


def preview(call: ToolCall | Pending | OpenCall) -> list[Preview]:
    rest = dict(call.args)
    match call.tool, call.args:
        case "write_file", {"path": str(path), "content": str(content)}:
            main, shown = Preview("diff", _replacement(call, path, content)), ["path", "content"]
        case "edit_file", {"path": str(path), "old_string": str(), "new_string": str()}:
            main, shown = Preview("diff", _edits(path, [rest])), ["path", "old_string", "new_string", "replace_all"]
        case "multi_edit", {"path": str(path), "edits": [*edits]} if all(map(_is_edit, edits)):
            main, shown = Preview("diff", _edits(path, edits)), ["path", "edits"]
        case "apply_changes", {"changes": [*changes]} if not isinstance(call, ToolCall) and call.call_id.endswith(
            "#files"
        ):
            main, shown = Preview("diff", "\n".join(map(_held_change, changes))), ["changes"]
        case _, {"patch": str(patch)}:
            main, shown = Preview("diff", patch), ["patch"]
        case _, {"command": str(command)}:
            main, shown = Preview("bash", f"$ {command}"), ["command"]
            shown += [name for name, default in _SHELL_DEFAULTS.items() if rest.get(name) == default]
        case "run_code", {"code": str(code)}:
            main, shown = Preview(str(rest.get("runtime", "python")), code), ["code"]
        case _:
            main, shown = Preview("text"), []
    others = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in rest.items() if name not in shown]
    parts = [main, Preview("text", "\n".join(others))]
    return [Preview(part.syntax, printable(part.text).rstrip("\n")) for part in parts if part.text]


def _is_edit(edit: object) -> bool:
    return isinstance(edit, dict) and all(isinstance(edit.get(name), str) for name in ("old_string", "new_string"))


def _replacement(call: ToolCall | Pending | OpenCall, path: str, content: str) -> str:
    if not isinstance(call, ToolCall):  # its workspace may not be this one
        return _all_added(path, "replaces whatever is there", content)
    try:
        old = decode(read_bytes(call.files.resolve(path), path, _MAX_COMPARED_BYTES), path).text
    except ToolError as error:
        return _all_added(path, "new file" if error.code == "not_found" else "replaces whatever is there", content)
    return "\n".join([f"--- {path}", f"+++ {path}", *(_hunks(old, content) or ["(no line changes)"])])


def _all_added(path: str, state: str, content: str) -> str:
    return "\n".join([f"+++ {path} ({state})", *(f"+{line}" for line in split_lines(content))])


def _held_change(change: dict[str, Any]) -> str:
    """One of the changes to files that a paused script holds."""
    state = change["action"].replace("_", " ") + (f" from {change['from']}" if "from" in change else "")
    if "mode" in change:
        state += ", mode " + " to ".join(filter(None, [change.get("old_mode"), change["mode"]]))
    if "modified" in change:
        state += f", dated {change['modified']}"
    if change.get("binary") or change.get("truncated"):
        state += f", {change['bytes']:,} bytes, {'not text' if change.get('binary') else 'shown only in part'}"
    return "\n".join(
        [_all_added(change["path"], state, change.get("content", "")), *split_lines(change.get("diff", ""))]
    )


def _edits(path: str, edits: list[dict[str, Any]]) -> str:
    lines = [f"--- {path}", f"+++ {path}"]
    for edit in edits:
        # Line numbers would be the snippet's and not the file's.
        heading = "@@ every occurrence @@" if edit.get("replace_all") else "@@"
        lines += [heading if line.startswith("@@") else line for line in _hunks(edit["old_string"], edit["new_string"])]
    return "\n".join(lines)


def _hunks(old: str, new: str) -> list[str]:
    old, new = ("".join(f"{line}\n" for line in split_lines(text)) for text in (old, new))
    return split_lines(unified_diff(old, new, "", ""))[2:]
