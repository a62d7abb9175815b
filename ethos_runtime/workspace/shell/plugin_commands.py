"""`run_command`, with which a plugin runs a command as `bash` would."""

import math
import re
from functools import partial
from typing import Any

from attrs import frozen

from ...threads import in_thread
from ...tools import ToolContext, ToolError
from .foreground import Capture, run_to_end
from .launch import working_folder
from .state import spill

# A test run names its first error early and sums up at the end.
_HEAD_CHARS, _TAIL_CHARS = 3_000, 12_000
# Of each end, for the saved copy.
_KEPT_BYTES = 4 << 20


@frozen(kw_only=True)
class CommandResult:
    exit_code: int
    output: str


class _BothEnds(Capture):
    def __init__(self) -> None:
        super().__init__(math.inf)
        self.total = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        super().pipe_data_received(fd, data)
        self.total += len(data)
        if len(self.streams[fd]) > 3 * _KEPT_BYTES:
            del self.streams[fd][_KEPT_BYTES:-_KEPT_BYTES]


async def run_command(ctx: ToolContext[Any], command: str, *, cwd: str = ".", timeout_s: float = 600) -> CommandResult:
    """Run a shell command for a tool: confined if the shell is, and otherwise on the host. It asks nobody.

    The result has `exit_code`, and both streams as `output`, masked, without colours, and with the middle cut if it is
    long, in which case it names a saved copy. The command's process group is killed when it ends. A timeout or a bad
    `cwd` raises ToolError.
    """
    capture = _BothEnds()
    status = await run_to_end(ctx, command, working_folder(ctx, command, cwd), capture, timeout_s, for_plugin=True)
    text = await in_thread(partial(_shown, ctx, capture)) + capture.notes
    if status is None:
        raise ToolError("timeout", f"`{command}` was killed after {timeout_s:g} s.", output=text[-_TAIL_CHARS // 2 :])
    return CommandResult(exit_code=128 - status if status < 0 else status, output=text)


def _shown(ctx: ToolContext[Any], capture: _BothEnds) -> str:
    """The output as a result gives it: masked, and cut in the middle if it is long. It blocks."""
    kept = capture.streams[1]
    if is_partial := capture.total > len(kept):
        # Whole lines go, so that no secret is left cut in two, where it could not be masked.
        start, end = kept.rfind(b"\n", 0, _KEPT_BYTES) + 1, kept.find(b"\n", -_KEPT_BYTES)
        kept[start or _KEPT_BYTES : end if end > 0 else -_KEPT_BYTES] = b"[... the middle is cut ...]"
    text = ctx.mask(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", kept.decode(errors="replace")))
    if len(text) <= _HEAD_CHARS + _TAIL_CHARS:
        return text
    saved = spill(ctx.files, ctx.tenant, text.encode())
    where = f"{'more' if is_partial else 'all'} in {saved}" if saved else "not saved"
    return f"{text[:_HEAD_CHARS]}\n[... the middle of {capture.total} bytes is cut; {where} ...]\n{text[-_TAIL_CHARS:]}"
