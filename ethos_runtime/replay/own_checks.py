"""The checks that our own tools make as they run. In a replay none runs, so they are made here, from the arguments."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from yarl import URL

from ..tools import ToolContext, ToolError
from ..tools.context import confirm_on_loop, scope_of
from ..tools.dispatch.file_calls import named_files
from ..workspace.editing.move_tools import mkdir
from .answers import RecordedCall
from .calls import OUT_OF_REACH

# A file or a host that a call names, and the error that it would get today, if any.
Reach = tuple[str, ToolError | None]


async def apply_own_checks(
    context: ToolContext[Any], args: dict[str, Any], recorded: RecordedCall | None, *, is_in_place: bool
) -> bool:
    """Raises ToolError or MustWait as the tool would. True if one of them refused the call then, and none does now.

    Unless the replay `is_in_place`, in the recorded workspace, an absolute path says nothing.
    """
    if context.tool not in context.policy.builtin_tools:
        return False
    result = None if recorded is None or recorded.was_stopped else recorded.result
    reach = [*_files(context, args, is_in_place), *_hosts(context, args)]
    errors = [error for _, error in reach if error]
    if result and result.code in OUT_OF_REACH:
        return not errors and any(name in (result.error or "") for name, _ in reach)
    if result and result.is_error and result.code != "tool_blocked":  # it fails all the same
        return False
    for error in errors:
        if not (result and error.message in result.text):  # a call that reads many files may have left this one out
            raise error
    tool = context.policy.tools[context.tool]
    if tool.effect.on != "files" or tool.read_only or tool.name == mkdir.name:
        return False
    await _guard_changes(context, args)
    if reason := asked_while_running(recorded):
        await confirm_on_loop(context, reason)
    return result is not None and result.is_error


def asked_while_running(recorded: RecordedCall | None) -> str | None:
    """For a tool that needs no approval as such: what it asked once it had seen the files."""
    return next((one.reason for one in recorded.questions if one.grounds == ["tool"]), None) if recorded else None


async def _guard_changes(context: ToolContext[Any], args: dict[str, Any]) -> None:
    """Of each file's new content, only the text that the call brings is known."""
    admission = context._admission
    assert admission, "A stand-in runs only through the dispatcher."
    paths = {named.path for named in admission.call.named_paths}
    brought = "\n".join(text for text in args.values() if isinstance(text, str) and text not in paths)
    changes = [use._replace(content=brought) for use in named_files(admission.call) if use.access != "read"]
    await scope_of(context).guards.check_changes(admission, changes)


def _files(context: ToolContext[Any], args: dict[str, Any], is_in_place: bool) -> Iterator[Reach]:
    files, tool = context.files, context.policy.tools[context.tool]
    for path, access in tool.paths_in(args) if tool.effect.on == "files" else ():
        if is_in_place or not os.path.isabs(path):
            real, is_change = files.real(files.absolute(path)), access in ("write", "remove")
            why = files.refusal(real, write=is_change, from_script=context.parent_id is not None, tenant=context.tenant)
            yield path, ToolError("path_escape", f"{path} {why}.", path=path) if why else None


def _hosts(context: ToolContext[Any], args: dict[str, Any]) -> Iterator[Reach]:
    with suppress(ValueError):  # it is no address, as its recorded result says
        if isinstance(address := args.get("url"), str) and (host := URL(address.strip()).raw_host):
            error = ToolError("network_denied", f"This personality's network rules do not allow {host}.")
            yield host, None if context.policy.network.permits(host) else error
