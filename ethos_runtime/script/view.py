"""What run_code needs of a script's view of the workspace. `workspace/view/` provides it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from attrs import frozen
from cachetools import LRUCache

from ..sandbox import View
from ..sandbox.contract import OTHER_FOLDER, view_folder
from ..tools import Policy, ToolCall
from ..tools.dispatch.guards import FromScript, Guards
from ..tools.scope import Scope

# Of all sessions together. They take about 20 MB.
_NAMES_KEPT = 250_000
# A folder itself takes about as much room as so many names.
_NAMES_PER_FOLDER = 10


class Contents(NamedTuple):
    """The names in a folder, each kind in order."""

    folders: list[str]
    files: list[str]
    links: list[str]


class Listings:
    """Folders by their real paths, each with the version that it had when it was read."""

    def __init__(self) -> None:
        self.folders: dict[str, tuple[object, Contents]] = {}
        # What has been replaced still counts, so that the folders of a tree which keeps changing go in the end.
        self.weight = 0

    def add(self, path: str, version: object, contents: Contents) -> None:
        self.folders[path] = version, contents
        self.weight += _NAMES_PER_FOLDER + len(contents.folders) + len(contents.files)


class KeptListings:
    """What each session's scripts have found in folders, so that the next need not read those again.

    `rules` has all that decides which names a script may see. The guards are asked about a folder in any case.
    """

    def __init__(self) -> None:
        self._kept: LRUCache[tuple[str, str], Listings] = LRUCache(_NAMES_KEPT, attrgetter("weight"))

    @contextmanager
    def hold(self, session: str, rules: str) -> Iterator[Listings]:
        listings = self._kept.pop((session, rules), None) or Listings()
        yield listings
        if 0 < listings.weight <= _NAMES_KEPT:
            self._kept[session, rules] = listings

    def forget(self, session: str | None) -> None:
        """With None, those of every session."""
        for key in [key for key in self._kept if session in (None, key[0])]:
            del self._kept[key]


@frozen(kw_only=True)
class ViewRequest:
    """The script that a view is for."""

    scope: Scope
    guards: Guards
    origin: FromScript
    listings: KeptListings
    # Its listings have a file with credentials only if this text has that file's name.
    source: str
    # As run_code's argument: False for a dry run, and None if it was left out.
    write: bool | None
    # Called when the script uses a file or a folder, and when it has ended and its changes are being collected.
    on_use: Callable[[], None]
    on_end: Callable[[], None]


class ScriptView(View, Protocol):
    @property
    def scope(self) -> Scope:
        """For the script's calls. Under it, file tools add to the script's changes, and see those so far."""

    @property
    def summary(self) -> str | None:
        """A sentence on the changes that were applied."""

    @property
    def may_have_changes(self) -> bool:
        """Whether a failure may have thrown changes away."""

    async def choose_files(self, patterns: Sequence[str]) -> None:
        """Set `files` from globs. Raises ToolError."""

    async def unapplied_change(self, call: ToolCall) -> str | None:
        """A path that the script has changed, at or below one that a workspace tool's call names.

        Only `send_file` is told of those that were made through tools, since it must wait for them too.
        """

    def waits_instead(self, call: ToolCall, reason: str) -> bool:
        """As `FromScript.waits_instead`."""

    async def check_again(self, call: ToolCall) -> None:
        """After a call that may have changed files, make the script fetch those anew."""

    def stop(self) -> None:
        """The sandbox has gone, and can be asked nothing more."""

    async def finish(self, damaged: Collection[str]) -> dict[str, Any] | None:
        """After a script that succeeded. Apply its changes unless it is a dry run, and list them. Raises ToolError.

        Changes that must wait for an answer join the turn's plan, and are not listed.
        `damaged` has the real paths of the files that the script got a cut or lossy read of.
        """

    def notes(self) -> list[str]:
        """What was refused or left unapplied, a sentence each."""

    async def aclose(self) -> None: ...


OpenView = Callable[[ViewRequest], ScriptView]


def folder_under(policy: Policy) -> str:
    """A personality that sees no files is not told the workspace's path, and its sandboxes suit any workspace."""
    sees_files = not policy.builtin_tools.isdisjoint(("read_file", "write_file", "list_dir", "glob", "tree"))
    return view_folder(str(policy.files.root)) if sees_files else OTHER_FOLDER
