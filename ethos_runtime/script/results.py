"""Fits a tool's result to what a script may be sent, and remembers what it lost on the way."""

from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
from attrs import evolve

from ..text import clip, to_json
from ..tools import Policy, ToolCall, ToolError, ToolResult
from . import limits


class Results:
    def __init__(self, policy: Policy, damaged: set[str]) -> None:
        self._policy = policy
        # The real paths of files that the script has only a cut or lossy text of. Writing that back would lose data.
        self.damaged = damaged
        self.cut: Counter[str] = Counter()

    def for_script(self, call: ToolCall | None, result: ToolResult) -> dict[str, Any]:
        if result.is_error or call is None:
            return {"ok": False, "error": result.error, "code": result.code}
        result = _with_read_data(call, result)
        cap = min(self._policy.tools[call.tool].max_result_chars or limits.MAX_VALUE_CHARS, limits.MAX_VALUE_CHARS)
        cut = len(result.value) > cap or _is_too_large(result.data)
        data = None if cut else result.data
        if call.effect.file_text == "gives":
            cut = cut or result.data.get("truncated", False) or _stops_short(call, result)
            if cut or result.data["lossy"]:
                self._note_damage(call.args["path"])
        if call.effect.file_text == "gives_several":
            data = self._files_that_fit(result.data["files"], value_was_cut=cut)
        if cut:
            self.cut[call.tool] += 1
        return {"ok": True, "value": clip(result.value, cap), "data": data, "truncated": cut}

    def for_function(self, call: ToolCall | None, result: ToolResult) -> dict[str, Any]:
        """The answer to `ethos.<tool>()`, for which a cut result is a failure."""
        reply = self.for_script(call, result)
        if call is None or not reply["ok"]:
            return reply
        if reply["truncated"]:
            error = "The call ran, but its result is too large for a script. Ask for less, or read files with open()."
            return {"ok": False, "error": error, "code": "truncated"}
        data = reply["data"]
        if (key := self._policy.tools[call.tool].value_key) and isinstance(data, dict):
            data = {**data, key: reply["value"]}
        return {"ok": True, "result": reply["value"] if data is None and not result.meta.get("is_none") else data}

    def refuse_write_back(self, call: ToolCall) -> None:
        if self.damaged and call.effect.file_text == "takes" and self._real(call.args["path"]) in self.damaged:
            raise ToolError(
                "invalid_input",
                f"This script got a cut or lossy read of {call.args['path']}, so write_file would lose data. "
                "Read and write the file with open(), in binary or with its encoding.",
            )

    def _files_that_fit(self, files: list[dict[str, Any]], *, value_was_cut: bool) -> dict[str, Any]:
        fitted, room = [], limits.MAX_DATA_CHARS
        for file in files:
            if file.get("lossy"):
                self._note_damage(file["path"])
            if value_was_cut and "content" in file:
                if len(file["content"]) > room or (size := _size(file)) > room:
                    self._note_damage(file["path"])
                    error = "It does not fit in this result. Read it with open()."
                    file = {"path": file["path"], "code": "too_large", "error": error}
                else:
                    room -= size
            fitted.append(file)
        return {"files": fitted}

    def _note_damage(self, path: str) -> None:
        self.damaged.add(self._real(path))

    def _real(self, path: str) -> str:
        with suppress(ToolError):  # it is no path, as the tool will say
            return self._policy.files.real(self._policy.files.absolute(path))
        return ""


def _with_read_data(call: ToolCall, result: ToolResult) -> ToolResult:
    """Middleware may put a text of its own in a read's place. That is a lossy read, which must not be written back."""
    data = result.data if isinstance(result.data, dict) else {}
    if call.effect.file_text == "gives" and "lossy" not in data:
        return evolve(result, data={"total_lines": len(result.value.splitlines()), **data, "lossy": True})
    if call.effect.file_text == "gives_several" and "files" not in data:
        error = "Middleware changed this result, so it is only in `value`. Read each file with read_file."
        files = [{"path": path, "code": "tool_blocked", "error": error} for path in call.args["paths"]]
        return evolve(result, data={"files": files})
    return result


def _stops_short(call: ToolCall, result: ToolResult) -> bool:
    """Whether a read from `offset` met read_file's default limit on lines, which the script did not ask for."""
    offset = call.args.get("offset")
    if not offset or call.args.get("limit"):
        return False
    total: int = result.data["total_lines"]
    # As bytes, since `str.splitlines` also breaks at a form feed, where read_file does not.
    given = len(result.value.encode(errors="replace").splitlines())
    return given < (min(-offset, total) if offset < 0 else total - offset + 1)


def _is_too_large(data: object) -> bool:
    """Counting bytes is several times as fast, and what fits in bytes fits in characters."""
    with suppress(TypeError, ValueError):
        if len(msgspec.json.encode(data)) <= limits.MAX_DATA_CHARS:
            return False
    return _size(data) > limits.MAX_DATA_CHARS


def _size(data: object) -> int:
    try:
        return len(to_json(data))
    except ValueError:
        return 0  # not JSON at all, which the sandbox reports when it sends the result
