"""Keeps a held call of a file tool from overwriting what somebody has changed while it waited."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from ...threads import in_thread
from ...tools import Policy, ToolError
from ...tools.holding import HeldCall
from ...workspace.arguments import named_paths
from ...workspace.changes.change import hashed_version_at


def paths_changed_by(call: HeldCall, policy: Policy) -> list[str]:
    """Absolute paths. Nothing is known of what other tools change, the shell among them."""
    tool = policy.tools.get(call.tool)
    if tool is None or tool.toolset != "file" or tool.read_only or call.tool not in policy.builtin_tools:
        return []
    paths = []
    for path in named_paths(call.tool, call.args):
        with suppress(ToolError):  # the tool will refuse it
            paths.append(policy.files.confine(path, write=True))
    return paths


async def digests_for(calls: Iterable[HeldCall], policy: Policy) -> dict[str, str | None]:
    """What is now at each path that these calls would change."""
    paths = {path for call in calls for path in paths_changed_by(call, policy)}
    return await in_thread(partial(_digests, paths)) if paths else {}


def _digests(paths: Iterable[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for path in paths:
        try:
            version = hashed_version_at(path, math.inf)
            found[path] = version and (version.digest or version.kind)
        except OSError:
            found[path] = "unreadable"
    return found
