"""Tells of a script's changes: in a sentence for the model, as data for a program, and in the log."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ...threads import in_thread
from ...tools.files.confinement import Workspace
from ..changes.change import FOLDER, Change, Version
from ..changes.plan import Step
from ..phrases import first_few
from .guard import FileGuard

# More than these are listed off the event loop.
_FEW_STEPS = 100


def steps_for(changes: Iterable[Change]) -> list[Step]:
    """What a commit of these changes would report, for a dry run."""
    afters = {"remove": None, "folder": FOLDER}
    return [
        Step(
            change.path,
            change.expect,
            afters.get(change.action, Version("file")),
            origin=change.former,
            is_move=change.action == "move",
        )
        for change in changes
    ]


def listed(files: Workspace, steps: Sequence[Step]) -> dict[str, Any]:
    """The paths that were created, changed and removed and, if there are any, the pairs that were moved."""

    def shown(path: str, version: Version | None) -> str:
        return files.display(os.path.join(files.real_root, path)) + "/" * (version == FOLDER)

    lists: dict[str, list[Any]] = {"created": [], "changed": [], "removed": [], "moved": []}
    moved_away = {step.origin for step in steps}
    filled = {os.path.dirname(step.path) for step in steps if step.after}
    for step in steps:
        before = None if step.path in moved_away else step.before
        is_edit = before and step.after and FOLDER not in (before, step.after)
        if before and not is_edit:
            lists["removed"].append(shown(step.path, before))
        if step.after is None or (step.after == FOLDER and step.path in filled):
            continue
        if step.origin:
            lists["moved"].append([shown(step.origin, step.after), shown(step.path, step.after)])
        if is_edit or (step.origin and step.after != FOLDER and not step.is_move):
            lists["changed"].append(shown(step.path, step.after))
        elif not step.origin:
            lists["created"].append(shown(step.path, step.after))
    return {action: sorted(paths) for action, paths in lists.items() if paths or action != "moved"}


def summary(lists: dict[str, Any]) -> str:
    """Such as "created 1 (a.txt); moved 2 (b -> c, d -> e)". It is empty if nothing changed."""
    names = lists | {"moved": [" -> ".join(pair) for pair in lists.get("moved", ())]}
    return "; ".join(f"{action} {len(paths):,} ({first_few(paths)})" for action, paths in names.items() if paths)


async def log_steps(guard: FileGuard, files: Workspace, steps: Sequence[Step]) -> dict[str, Any]:
    """Log what a commit has done, and give it as `listed` does."""
    lists = listed(files, steps) if len(steps) <= _FEW_STEPS else await in_thread(partial(listed, files, steps))
    log_changes(guard, lists)
    return lists


def log_changes(guard: FileGuard, lists: dict[str, Any]) -> None:
    for old, new in lists.get("moved", ()):
        guard.log("removed", old)
        guard.log("created", new)
    for action in ("created", "changed", "removed"):
        for path in lists[action]:
            guard.log(action, path)
