"""How the guards are shown a file that some tool touches: as a call of `read_file`, `write_file` or `remove`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import evolve

from ..definition import Tool
from ..effects import Access
from ..result import ToolError
from ..watchers import ToolCall


class FileUse(NamedTuple):
    """What a call does to one file. `real` has its links resolved."""

    access: Access
    absolute: str
    real: str
    content: str = ""


def _stand_in(name: str, access: Access) -> Tool:
    """The guards see such a call whether or not the personality has the tool itself."""
    return Tool(
        name=name,
        description="",
        input_schema={},
        function=NotImplemented,
        toolset="file",
        read_only=access == "read",
        paths={"path": access},
    )


_STAND_INS: dict[Access, Tool] = {
    "read": _stand_in("read_file", "read"),
    "write": _stand_in("write_file", "write"),
    "remove": _stand_in("remove", "remove"),
}


def named_files(call: ToolCall) -> Iterator[FileUse]:
    """Those that the call's arguments name. What a search finds in a folder meets the guards as it is found."""
    for path, access in call.named_paths:
        with suppress(ToolError):  # it is no path, as the tool will say
            absolute = call.files.absolute(path)
            if access != "list" and not (access == "read" and os.path.isdir(absolute)):
                yield FileUse(access, absolute, call.files.real(absolute))


def file_call(call: ToolCall, use: FileUse, number: int) -> ToolCall | None:
    """The file as a call of its own, or None if the call is just that already."""
    tool, shown = _STAND_INS[use.access], call.files.display(use.real)
    if call.tool == tool.name and call.args.get("path") == shown:
        return None
    args: dict[str, Any] = {"path": shown, "content": use.content} if use.access == "write" else {"path": shown}
    return evolve(
        call,
        tool=tool.name,
        toolset=tool.toolset,
        read_only=tool.read_only,
        args=args,
        id=f"{call.id}#file{number}",
        definition=tool,
        part_of=call.tool,
    )
