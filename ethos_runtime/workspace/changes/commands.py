"""Makes what a shell command does to a turn's files, such as formatting them, a part of that turn's changes."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...concurrency import settle
from ...errors import describe
from ...threads import in_thread
from ...tools.files.change_log import ChangeLog
from ..arguments import Context
from .change import FOLDER, Version, hashed_version_at, holds
from .commit import copy_whole
from .history import read_history
from .plan import Plan, Step, relative
from .seen_files import has_seen, remember
from .stage import Stage
from .vault import Vault

log = logging.getLogger("ethos_runtime")


@asynccontextmanager
async def following_command(ctx: Context, changes: ChangeLog) -> AsyncIterator[None]:
    """Run a command inside this. A file that somebody else changed before it began stays an obstacle to an undo."""
    vault = Vault(ctx.files)
    followed = await in_thread(lambda: _before_command(vault, changes))
    known = await in_thread(lambda: {path for path in followed if has_seen(ctx, path)})
    try:
        yield
    finally:
        await settle([recording := in_thread(lambda: _after_command(vault, changes, followed))])
        # The session may overwrite what its own command made of a file that it knew.
        remember(ctx, {path: version for path, version in recording.result().items() if path in known})


def _before_command(vault: Vault, changes: ChangeLog) -> list[str]:
    """Gives the paths that are as the turn left them. A file that was only moved has no copy yet, and gets one."""
    with changes.lock:
        history = read_history(vault, changes.turn) or {}
        followed = [path for path, entry in history.items() if entry.after != FOLDER and holds(path, entry.after)]
        moved = {entry.old_path for entry in history.values()}
        # A large one is not worth copying for every command. If a command changes it, the undo is refused.
        room = min(vault.room_for(changes.turn), 10 * (largest := vault.files.options.max_file_bytes))
        copied = []
        for path in filter(moved.__contains__, followed):
            if (after := history[path].after) and (size := after.size or 0) <= min(largest, room):
                copied.append(path)
                room -= size
        if copied:
            try:
                with Stage.new(vault) as stage:
                    steps = []
                    for path in copied:
                        copy_whole(path, stage.at(slot := stage.new_slot()), lambda: None)
                        version = history[path].after
                        steps.append(Step(relative(vault.files, path), version, version, kept=slot))
                    stage.record(Plan(steps, turn=changes.turn))
            except OSError as error:
                log.warning("Moved files could not be copied before a command: %s", describe(error))
                copied = []
        return sorted(set(followed) - moved.difference(copied))


def _after_command(vault: Vault, changes: ChangeLog, followed: list[str]) -> dict[str, Version | None]:
    """Gives what is now at each path that the command has changed."""
    try:
        with changes.lock:
            history = read_history(vault, changes.turn) or {}
            changed = [path for path in followed if path in history and not holds(path, history[path].after)]
            found = {path: now and now.portable for path in changed if (now := hashed_version_at(path)) != FOLDER}
            if found:
                with Stage.new(vault) as stage:
                    steps = [Step(relative(vault.files, path), history[path].after, now) for path, now in found.items()]
                    stage.record(Plan(steps, turn=changes.turn))
            return found
    except OSError as error:  # the undo will then name these files as changed since
        log.warning("What a command did to the turn's files could not be recorded: %s", describe(error))
        return {}
