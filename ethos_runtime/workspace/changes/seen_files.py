"""Remembers which version of each file a session has read, so that it cannot overwrite a newer one unseen.

What a program reads in a turn with no model is kept apart, since the model never sees it.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal

from ...tools import ToolError
from ...tools.context import call_on_loop, scope_of
from ..arguments import Context, draft_of
from ..phrases import first_few
from .change import HASHED_BYTES, Change, Version, hashed_version_at, holds, version_at
from .names import Names

_FILES_REMEMBERED = 500
# Whose knowledge it is, as a key of the session's state.
SeenBy = Literal["files_seen", "files_seen_by_program"]
BY_MODEL: SeenBy = "files_seen"
BY_PROGRAM: SeenBy = "files_seen_by_program"


class Reading:
    """One read of a file. Make it before the file is read, so that a change in between counts as unseen."""

    def __init__(self, ctx: Context, absolute: str) -> None:
        self._ctx, self._draft = ctx, draft_of(ctx)
        self._version: Version | None = None
        with suppress(OSError):  # the read will report it
            self._path = ctx.files.real(absolute)
            if self._draft is not None:
                self._version = version_at(self._path)
            elif scope_of(ctx).shared.changes:
                self._path, self._version = Names().of(self._path), hashed_version_at(self._path)

    def note(self, *, to_the_end: bool) -> None:
        """The caller is given the file. A read that stops short may miss a change, so it does not excuse one."""
        ctx, draft = self._ctx, self._draft
        if self._version is None or (not to_the_end and _is_stale(ctx, self._path)):
            return
        if draft is None:
            remember(ctx, {self._path: self._version})
        else:
            draft.seen[self._path] = self._version


def refuse_unseen(ctx: Context, changes: Iterable[Change]) -> None:
    """Raises ToolError if a change would replace a whole file that is newer than what its author last read."""
    draft = draft_of(ctx)
    stale = [
        ctx.files.display(change.path)
        for change in changes
        if change.is_blind and change.expect and not (draft and change.path in draft.changes)
        if _is_stale(ctx, change.path)
    ]
    if stale:
        message = f"{first_few(stale)} has changed since it was last read, and that change would be lost."
        raise ToolError("conflict", f"{message} Read it to its end with read_file, and then make your change.")


def _is_stale(ctx: Context, path: str) -> bool:
    if (draft := draft_of(ctx)) is not None and path in draft.seen:
        return not holds(path, draft.seen[path])
    return has_seen(ctx, path) is False


def has_seen(ctx: Context, path: str, by: SeenBy | None = None) -> bool | None:
    """Whether the caller knows the file as it is now. None if it has never read it.

    A program can read the session's log, so it also knows what the model does.
    """
    state = scope_of(ctx).recorder.state
    readers = {by} if by else {_caller(ctx), BY_MODEL}
    marks = [known[_key(path)] for reader in readers if (known := state.get(reader)) and _key(path) in known]
    return _mark(hashed_version_at(path)) in marks if marks else None


def remember(ctx: Context, versions: Mapping[str, Version | None], by: SeenBy | None = None) -> None:
    """Note what the caller knows to be at these real paths."""
    recorder, reader = scope_of(ctx).recorder, by or _caller(ctx)
    marks = {_key(path): _mark(version) for path, version in list(versions.items())[-_FILES_REMEMBERED:]}

    def store() -> None:
        known = recorder.state.get(reader, {})
        if any(known.get(key) != mark for key, mark in marks.items()):
            entries = [(key, mark) for key, mark in known.items() if key not in marks]
            entries += [(key, mark) for key, mark in marks.items() if mark]
            latest: dict[str, Any] = {reader: dict(entries[-_FILES_REMEMBERED:])}
            recorder.remember(**latest)

    call_on_loop(ctx, store)


def _caller(ctx: Context) -> SeenBy:
    log = scope_of(ctx).shared.changes
    return BY_MODEL if log and log.has_model else BY_PROGRAM


def _key(path: str) -> str:
    """The state is written whole at each change, so it holds short digests."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


def _mark(version: Version | None) -> str | None:
    if version is None:
        return None
    is_hashed = version.digest and (version.size or 0) <= HASHED_BYTES
    return version.digest[:12] if version.digest and is_hashed else f"{version.size}:{version.mtime_ns}"
