"""What run_code needs of a script's view of the workspace. `workspace/view/` provides it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from attrs import frozen

from ..sandbox import View
from ..sandbox.contract import OTHER_FOLDER, view_folder
from ..tools import Policy, ToolCall
from ..tools.dispatch.guards import FromScript, Guards
from ..tools.scope import Scope


@frozen(kw_only=True)
class ViewRequest:
    """The script that a view is for."""

    scope: Scope
    guards: Guards
    origin: FromScript
    # Its listings have a file with credentials only if this text has that file's name.
    source: str
    # As run_code's argument: False for a dry run, and None if it was left out.
    write: bool | None
    # Called when the script uses a file or a folder, and when it has ended and its changes are being collected.
    on_use: Callable[[], None]
    on_end: Callable[[], None]


class ScriptView(View, Protocol):
    # For the script's calls. Under it, file tools add to the script's changes, and see those so far.
    scope: Scope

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
