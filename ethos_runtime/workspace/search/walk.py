"""The one walk. It never enters a linked folder, and never yields what the caller may not read."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ...text import valid_unicode
from ...tools.files.attachments import ATTACHMENTS_DIRECTORY
from ...tools.files.confinement import STATE_DIRECTORY, Entry, as_relative, real_path, within
from ..arguments import Context, may_read
from .findings import Skipped
from .globs import Matcher
from .ignore import rules_at, with_own_file


class Folder(NamedTuple):
    path: str
    real: str
    # None when nothing is ignored.
    ignoring: Matcher | None = None


class Walker:
    def __init__(self, ctx: Context, skipped: Skipped | None = None) -> None:
        self.skipped = skipped or Skipped(ctx)
        self._ctx, self._files = ctx, ctx.files
        # Below a readable folder all is readable but for a few private paths, so only their folders need a closer look.
        private = (*ctx.files.unreadable, ctx.files.state_directory)
        self._guarded = {os.path.dirname(path).casefold() for path in private}

    def start(self, top: str, use_rules: bool) -> Folder | None:
        """None if the folder is itself ignored."""
        real = self._files.real(top)
        if not use_rules:
            return Folder(top, real)
        root = str(self._files.root)
        rules = rules_at(top, root if within(top, root) else self._files.real_root)
        if not rules:
            self.skipped.add(top, "ignored")
            return None
        return Folder(top, real, rules)

    def read(self, folder: Folder, wanted: Matcher | None = None) -> tuple[list[Folder], list[Entry]]:
        """The real folders in a folder, and its other entries. One that cannot be read is empty, and in `skipped`."""
        self._ctx.check_cancelled()
        folders: list[Entry] = []
        others: list[Entry] = []
        rules = folder.ignoring
        try:
            for entry in self._files.entries(folder.path):
                if entry.is_dir(follow_symlinks=False):
                    if entry.name.casefold() != ATTACHMENTS_DIRECTORY:  # reached only by its own path
                        folders.append(entry)
                else:
                    others.append(entry)
                    if rules and entry.name == ".gitignore":
                        rules = with_own_file(rules, folder.path)
        except OSError:
            self.skipped.add(folder.path, "unreadable")
            return [], []
        if wanted:
            others = [entry for entry in others if wanted.selects_file(entry.name)]
        if rules:
            folders = [entry for entry in folders if not rules.selects_folder(entry.name)]
            others = [entry for entry in others if not rules.selects_file(entry.name)]
        real = folder.real.rstrip("/")
        folded = folder.real.casefold()
        if folded in self._guarded or STATE_DIRECTORY in folded:
            folders, others = (
                [entry for entry in group if may_read(self._ctx, f"{real}/{entry.name}")] for group in (folders, others)
            )
        return [
            Folder(entry.path, f"{real}/{entry.name}", rules and rules.enter(entry.name)) for entry in folders
        ], others

    def links_to_readable_file(self, entry: Entry) -> bool:
        return entry.is_symlink() and os.path.isfile(entry.path) and may_read(self._ctx, real_path(entry.path))


def walk_files(
    ctx: Context, top: str, wanted: Matcher | None, use_rules: bool = True, skipped: Skipped | None = None
) -> Iterator[tuple[str, list[Entry]]]:
    """Each folder from `top` down that has wanted files, with those files."""
    walker = Walker(ctx, skipped)
    start = walker.start(top, use_rules)
    pending = [(start, wanted)] if start else []
    while pending:
        folder, wanted = pending.pop()
        folders, others = walker.read(folder, wanted)
        for inner in folders:
            onward = wanted and wanted.enter(inner.path.rpartition("/")[2])
            if not onward or onward.rules:
                pending.append((inner, onward))
        if files := [
            entry for entry in others if entry.is_file(follow_symlinks=False) or walker.links_to_readable_file(entry)
        ]:
            yield folder.path, files


def shown_names(ctx: Context, folder: str, entries: list[Entry]) -> list[str]:
    """The entries' paths as results show them."""
    shown = ctx.files.display(folder)
    prefix = "" if shown == "." else os.path.join(shown, "")
    names = [prefix + (entry.name if entry.name.isascii() else valid_unicode(entry.name)) for entry in entries]
    return names if prefix else list(map(as_relative, names))
