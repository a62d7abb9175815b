"""The runtime's own reasons to put a call to a person."""

import os
from collections.abc import Iterator
from typing import Any

from ..approval import Ask
from ..definition import Tool
from ..files.sensitive import why_it_runs_later
from ..scope import Scope
from ..watchers import ToolCall
from .file_calls import FileUse


def tool_asks(scope: Scope, tool: Tool, call: ToolCall) -> Iterator[Ask]:
    need = scope.policy.rules.approvals and tool.needs_approval
    if why := need(call) if callable(need) else need:
        yield Ask("tool", "tool", why if isinstance(why, str) else f"{tool.name} needs approval")
    if tool.always_asks and (why := tool.always_asks(call)):
        yield Ask(f"always {call.id}", "always", why)


def file_asks(scope: Scope, use: FileUse) -> Iterator[Ask]:
    """For a file that holds credentials, or that runs by itself later. It is judged by both of its names."""
    files = scope.policy.files
    if files.credentials is None or not scope.policy.rules.approvals:
        return
    if reads_credentials(scope, use):
        yield Ask(f"credentials {use.real}", "file", f"{files.display(use.absolute)} may hold credentials")
    elif use.access != "read":
        for path in dict.fromkeys((use.real, use.absolute)):
            shown = files.display(path)
            why = why_it_runs_later(path, shown, files.real_root, is_removed=use.access == "remove")
            if why and not files.refusal(use.real, write=True):
                yield Ask(f"runs later: {why}", "file", f"{shown} {why}")
                return


def reads_credentials(scope: Scope, use: FileUse) -> bool:
    """False for a file that is missing or out of bounds, which the tool will say."""
    files = scope.policy.files
    if use.access != "read" or not (files.is_credential(use.real) or files.is_credential(use.absolute)):
        return False
    return not files.refusal(use.real) and os.path.isfile(use.real)


def untrusted_asks(scope: Scope, tool: Tool, call: ToolCall, source: str | None) -> Iterator[Ask]:
    """`source` is where the untrusted text came from that the caller had seen when it made the call."""
    rules, harmless = scope.policy.rules, tool.effect.harmless
    if source is None or not (rules.approvals and rules.asks_after_untrusted):
        return
    # What our own file tools change, an undo takes back.
    if (tool.effect.on == "files" and tool.name in scope.policy.builtin_tools) or (
        harmless(call.args) if callable(harmless) else harmless
    ):
        return
    if not tool.read_only:
        yield Ask("untrusted", "untrusted", f"{tool.name} changes something after untrusted text from {source}")
    elif tool.outward and not _only_fetches_known_addresses(scope, tool, call.args):
        yield Ask("untrusted", "untrusted", f"{tool.name} sends something out after untrusted text from {source}")


def _only_fetches_known_addresses(scope: Scope, tool: Tool, args: dict[str, Any]) -> bool:
    """Such a call says nothing that the model has chosen, beyond a number such as a page's."""
    properties = tool.input_schema.get("properties", {})
    chosen = [
        item
        for name, value in args.items()
        if value != properties.get(name, {}).get("default") and "enum" not in properties.get(name, {})
        for item in (value if isinstance(value, list) else [value])
        if not (isinstance(value, bool) or (isinstance(value, int) and abs(value) < 10_000_000))
    ]
    return bool(chosen) and all(isinstance(item, str) and scope.labels.knows_address(item) for item in chosen)
