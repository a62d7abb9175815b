"""Fills in a script's copy of the workspace by asking the host, and only as far as the script looks.

Its methods are generators, as `questions.py` describes. None of it is a security boundary: the host checks every
question and every change.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
from collections import deque
from typing import Any, Callable

from .databases import Databases
from .local_changes import LocalChanges
from .local_tree import (
    FOLDER,
    MAX_CHANGED_FILES,
    SMALL_BYTES,
    UNLISTED,
    Incoming,
    LocalTree,
    folders_above,
    join,
    no_room,
)
from .questions import Asking, Questions, checked

Steps = Asking[None]
_MAX_LINKS = 40
# How much of the tree is listed for a program that cannot ask for itself.
_TREE_ENTRIES = 25_000
_CHANGES_PER_MESSAGE = 500
_QUESTIONS_BEFORE_LISTING = 8
_OF_THE_LINK_ITSELF = ("lstat", "create", "remove", "move", "move_onto")
_ONLY_OF_WHAT_IS_THERE = ("stat", "lstat", "read", "list", "remove", "remove_folder", "move")


class Mirror:
    def __init__(
        self, root: str, *, write: bool, blind: bool, looks_ahead: bool = False, is_on_host: bool = False
    ) -> None:
        """`blind` is for a personality that may neither read nor list: all that it has is a scratch folder."""
        self.tree, self._write, self._blind = LocalTree(root, is_on_host=is_on_host), write, blind
        self._copied_in: list[str] = []
        self._shows_tree = False
        self.changes = LocalChanges(self.tree)
        self._databases = Databases(self.tree)
        self.host = Questions(looks_ahead=looks_ahead)
        # Where Python has walked by names alone, and so may go on to look at many of those.
        self._walked: set[str] = set()
        # For each listed folder, the names that the host had in it, in lower case.
        self._listings: dict[str, set[str]] = {}
        # The folders that the script has made where the host had nothing.
        self._made: set[str] = set()
        self._asked_for_programs = 0
        # The first path that a program failed to get, and why. All that it was told is a number.
        self._program_failure: tuple[str, str] | None = None

    def prepare(self, need: str, path: str) -> Steps:
        """Make an absolute path ready for what the script is about to do to it. Raises OSError if it may not."""
        if need == "tally":
            self.refuse_too_many_changes()
            return
        # The usual case is a read of a listed file by its own name, which leaves no link to resolve.
        name = path[len(self.tree.root) + 1 :]
        is_usual = need == "read" and path == self.tree.path(name) and self.tree.is_placeholder(name)
        if is_usual and (yield from self._fetch(name, name)):
            return
        parts = path.split("/") if ".." in path else []
        for index, part in enumerate(parts):
            if part == "..":  # the kernel walks through the folder that comes before it
                yield from self._stat("/".join(parts[:index]))
        needs: dict[str, Callable[[str], Steps]] = {
            "stat": self._stat,
            "lstat": lambda path: self._stat(path, follow=False),
            "read": self._read,
            "list": self._list,
            "remove": lambda path: self._stat(path, follow=False),
            "remove_folder": self._list,
            "create": self._create,
            "append": self._append,
            "truncate": self._truncate,
            "move": self._move,
            "move_onto": self._move_onto,
            "tree": lambda _: self.show_tree(),
        }
        yield from needs[need](path)

    def prepare_for_program(self, need: str, path: str) -> Steps:
        """As `prepare`. Programs look for many files that are not there, and git looks at each of its own by name."""
        name = self.tree.name(path, follow=need not in _OF_THE_LINK_ITSELF)
        if name is None or (self._blind and need == "read"):
            return
        if name not in self.tree.placed and not os.path.lexists(self.tree.local(name)):
            if self._asked_for_programs >= _QUESTIONS_BEFORE_LISTING:
                self._walked.add("")
                yield from self._list_walked(name)
            if not self._is_free_on_host(name):
                self._asked_for_programs += 1
            elif need in _ONLY_OF_WHAT_IS_THERE:
                return
        try:
            yield from self.prepare(need, path)
        except OSError as error:
            self._program_failure = self._program_failure or (name, error.strerror or "")
            raise

    def refuse_too_many_changes(self) -> None:
        """So that a script stops when it passes the limit, and not after all its work."""
        if len(self.changes.under()) > MAX_CHANGED_FILES:
            message = f"One script may change {MAX_CHANGED_FILES:,} files. Split the work across scripts"
            raise OSError(errno.EFBIG, message)

    def names(self, path: str) -> Asking[tuple[str, bytes]]:
        """For a walk: a folder's name, and `Questions.names` for it. No placeholder is made."""
        yield from self._stat(path, by_listing=False)
        name = self.tree.name(path)
        if name is None or self.tree.state(name) != UNLISTED:
            return "", b""
        self._walked.add(name)
        return name, (yield from self.host.names(name))

    def take_file(self, name: str, incoming: Incoming, answer: dict[str, Any], at: str) -> bool:
        """Put the host's answer to a read in place, where the script now has that file. True if the file came."""
        trail, fetched = checked(answer)["trail"], answer["fetched"]
        if incoming.failure:
            raise no_room(incoming.failure)
        if not fetched and at != name:
            raise OSError(errno.ENOENT, f"{name} is no longer on the host")
        if not fetched and self.tree.is_placeholder(name):
            self.tree.drop(name)  # the host no longer has it
        self.tree.place(trail[:-1])
        is_new_and_small = fetched and name not in self.tree.placed and incoming.spare is None
        if not (is_new_and_small and self.tree.add(trail[-1], incoming.data)):
            self.tree.place(trail[-1:])
            if not (fetched and self.tree.placeholder_at(at) == name):
                return bool(fetched)
            self.tree.fill(trail[-1], incoming, at)
        self._databases.note_fetched(name)
        return True

    def copy_in(self, names: list[str]) -> Steps:
        self._copied_in = names
        for name in names:
            yield from self._read(self.tree.path(name))

    def show_tree(self) -> Steps:
        """List the nearest folders, and those that hold copied files, for a program that has no hooks or traps."""
        if self._shows_tree:
            return
        self._shows_tree = True
        if self._blind:
            return self.tree.mark("", FOLDER)
        wanted = {folder for name in self._copied_in for folder in folders_above(name)}
        pending = deque([""])
        while pending:
            folder = pending.popleft()
            if len(self.tree.placed) < _TREE_ENTRIES or folder in wanted:
                with contextlib.suppress(OSError):  # the folder stays closed
                    yield from self._list(self.tree.path(folder), quiet=True)
                    with os.scandir(self.tree.local(folder)) as entries:
                        pending += (join(folder, one.name) for one in entries if one.is_dir(follow_symlinks=False))
                    self.tree.watch(folder)

    def forget_ahead(self) -> Steps:
        self.host.forget()
        yield from self.host.ask("forgotten")

    def first_change(self, names: list[str]) -> Asking[str | None]:
        """The host asks this before a file tool's call, which must know what the script has read."""
        yield from self.host.tell_news()
        return self.changes.first(names)

    def forget(self, stale: list[str], relist: list[str]) -> Asking[list[str]]:
        """Drop what has changed on the host. Gives the names that stay because the script has changed them too."""
        kept = []
        self._made.clear()
        for name in sorted(stale, reverse=True):
            if self._write and self.changes.under(name):
                kept.append(name)
            else:
                self.tree.drop(name)
                self._databases.forget(name)
        for folder in {*relist, *map(os.path.dirname, stale)}:
            if self.tree.state(folder) == FOLDER:
                with contextlib.suppress(OSError):
                    self.tree.mark(folder, UNLISTED)
        for name in set(self._copied_in).intersection(stale):
            with contextlib.suppress(OSError):  # it is then a placeholder, or gone
                yield from self._read(self.tree.path(name))
        if self._shows_tree:
            self._shows_tree = False
            yield from self.show_tree()
        return kept

    def report(self, code: str, *, succeeded: bool) -> Steps:
        """Tell the host how the script left things. Before it answers, the host may ask for the changed files."""
        yield from self.host.tell_news()
        if self._program_failure:
            yield from self.host.ask("failed", path=self._program_failure[0], cause=self._program_failure[1])
        if self._shows_tree and (withheld := self.tree.withheld(code)):
            yield from self.host.ask("withheld", count=len(withheld), path=withheld[0])
        if succeeded and self._write and os.path.isdir(self.tree.root):
            self.tree.refuse_lost_writes()
        try:
            changes = self._databases.without_reads(self.changes.under()) if succeeded else []
        except OSError as error:  # such as folders nested past the longest path
            name = self.tree.name(os.path.join(self.tree.root, str(error.filename))[:200], follow=False)
            changes = [{"path": name or "", "kind": "other"}]
        for start in range(0, len(changes), _CHANGES_PER_MESSAGE):
            yield from self.host.ask("changed", changes=changes[start : start + _CHANGES_PER_MESSAGE])

    def _stat(self, path: str, *, follow: bool = True, quiet: bool = False, by_listing: bool = True) -> Steps:
        for _ in range(_MAX_LINKS):
            name = self.tree.name(path, follow=follow)
            if name is None or self._blind or not self.tree.is_unknown(name):
                return
            if by_listing and (yield from self._list_walked(name)):
                continue
            answer = yield from self.host.ask("stat", path=name, quiet=quiet, follow=follow)
            if not self._place_trail(answer["trail"]):
                return

    def _list_walked(self, name: str) -> Asking[bool]:
        """List the walked folders on the way to a name, if the host sends those ahead. True if any was not listed."""
        has_listed = False
        for folder in itertools.dropwhile(lambda folder: folder not in self._walked, folders_above(name)):
            if self.tree.state(folder) == UNLISTED and (yield from self.host.has_listing(folder)):
                yield from self._list(self.tree.path(folder))
                has_listed = self.tree.state(folder) == FOLDER
        return has_listed

    def _is_free_on_host(self, name: str) -> bool:
        """True if what the host has said already shows that it has nothing under this name, however spelled."""
        above = folders_above(name)
        depth, folder = next(pair for pair in reversed(list(enumerate(above))) if pair[1] in self.tree.placed)
        if self.tree.state(folder) != FOLDER:
            return not self._made.isdisjoint(above)
        if not (last := name.split("/")[depth]).isascii():
            return False
        last = last.lower()
        is_hidden = last.startswith(".ethos") or last in self.host.not_listed  # attachments are in no listing either
        return not is_hidden and last not in self._listings.get(folder, [last])

    def _read(self, path: str) -> Steps:
        for _ in range(_MAX_LINKS):
            name = self.tree.name(path)
            if name is None:
                return
            if (origin := self.tree.placeholder_at(name)) or self.tree.is_unknown(name):
                if (yield from self._fetch(origin or name, name)):
                    return
                if self.tree.name(path) != name:  # the way leads through a link, which is now in place
                    continue
            if self.tree.state(name) == UNLISTED:
                yield from self._list(path)
            return

    def _fetch(self, name: str, at: str) -> Asking[bool]:
        """False if the host has no file of this name, but a folder, a link or nothing."""
        is_large = name in self.tree.placed and self.tree.placed[name].fingerprint[1] > SMALL_BYTES
        with contextlib.closing(Incoming(self.tree.open_spare)) as incoming:
            answer = yield from self.host.file(name, incoming.receive, is_large=is_large)
            return self.take_file(name, incoming, answer, at)

    def _list(self, path: str, *, quiet: bool = False) -> Steps:
        yield from self._stat(path, quiet=quiet)
        name = self.tree.name(path)
        if name is None:
            return
        is_unlisted = self.tree.state(name) == UNLISTED and os.path.isdir(self.tree.local(name))
        if not (is_unlisted or (self._blind and self.tree.is_unknown(name))):
            return
        if not (self._blind and self.changes.under(name)):
            entries = yield from self.host.listing(name, quiet=quiet)
            self.tree.place(entries)
            self._listings[name] = {entry[0].rpartition("/")[2].lower() for entry in entries}
        self.tree.mark(name, FOLDER)

    def _create(self, path: str) -> Steps:
        """What the script may not see it may still make. The host refuses the change if the name is taken."""
        with contextlib.suppress(PermissionError):
            if (name := self.tree.name(path, follow=False)) and not self._is_free_on_host(name):
                yield from self._stat(path, follow=False, quiet=True)
            if name and not self._blind and self.tree.is_unknown(name):
                self._made.add(name)
        yield from self._find_parent(path)

    def _append(self, path: str) -> Steps:
        yield from self._find_parent(path) if self._blind else self._read(path)
        if self._write and (name := self.tree.name(path)):
            self.tree.appended.add(name)

    def _truncate(self, path: str) -> Steps:
        name = yield from self._claim(path, follow=True)
        if name is not None and (origin := self.tree.placeholder_at(name)):
            self.tree.truncate(origin, name)

    def _move(self, path: str) -> Steps:
        """A folder is listed first, since afterwards its name no longer says where it came from.

        A file moves as a placeholder, unless the host will not take the move, and so has no file to send by that name.
        """
        yield from self._stat(path, follow=False)
        pending = [path]
        while pending:
            if os.path.islink(path := pending.pop()) or self.tree.name(path) is None:
                continue
            if os.path.isdir(path):
                yield from self._list(path)
                pending += (os.path.join(path, name) for name in os.listdir(path))
            elif not self._write:
                yield from self._read(path)

    def _move_onto(self, path: str) -> Steps:
        yield from self._claim(path, follow=False)
        if os.path.isdir(path) and not os.path.islink(path):
            yield from self._list(path)

    def _claim(self, path: str, *, follow: bool) -> Asking[str | None]:
        """Tell the host that a file is replaced unseen, so that it is no conflict if the host has one."""
        yield from self._find_parent(path)
        name = self.tree.name(path, follow=follow)
        if name is not None and self.tree.is_unknown(name) and not self._is_free_on_host(name):
            if (yield from self._list_walked(name)):
                return (yield from self._claim(path, follow=follow))
            # The script may go on to move or remove it, and that is a change only if we know that the host has one.
            look = not self._blind and self.tree.state(os.path.dirname(name)) == UNLISTED
            answer = yield from self.host.ask("claim", path=name, look=look, follow=follow)
            if self._place_trail(answer["trail"]):
                with contextlib.suppress(PermissionError):
                    yield from self._stat(path, follow=follow, quiet=True)
                return self.tree.name(path, follow=follow)
        return name

    def _find_parent(self, path: str) -> Steps:
        parent = os.path.dirname(path.rstrip("/"))
        try:
            yield from self._stat(parent, quiet=True)
            hidden = self._blind and self._write
        except PermissionError:
            hidden = True
        if hidden and (name := self.tree.name(parent)):  # write_file would make the folders too
            self.tree.place([folder, "folder"] for folder in (*folders_above(name), name))

    def _place_trail(self, trail: list[list[Any]]) -> bool:
        """Put each step of a path in place. True if the last is a link that was not there before."""
        new = self.tree.place(trail)
        return bool(new) and trail[-1][0] in new and trail[-1][1] == "link"
