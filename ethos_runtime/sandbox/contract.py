"""What a sandbox does. It only runs code and relays; every limit and permission is enforced by the host."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import tzinfo
from typing import Any, Literal, Protocol

from attrs import frozen
from msgspec import Struct

from ..errors import ConfigError

# Where the view is if it cannot be at the workspace's own path.
OTHER_FOLDER = "/workspace"
# A view at or below one of these would hide what a sandbox runs on, and so would one at /tmp, /opt or /var itself.
_SYSTEM = r"s?bin|lib|lib32|lib64|etc|proc|sys|dev|nix|sandbox|ethos|node_modules|usr(?!/src/)"
_TAKEN = re.compile(rf"/(({_SYSTEM})(/.*)?|tmp|opt|var|)")


def view_folder(workspace: str) -> str:
    """The path at which a script has its view of a workspace."""
    return workspace if workspace.isprintable() and not _TAKEN.fullmatch(workspace) else OTHER_FOLDER


class SandboxError(ConfigError):
    """The sandbox is missing, or broke. The script is not at fault."""


class InstallError(ConfigError):
    """Packages could not be installed. The sandbox itself is in order."""


class View(Protocol):
    """The host's side of one script's view of the workspace. `guest/mirror.py` is the other side."""

    # Whether the script's own changes can be more than scratch, and whether the script may neither read nor list.
    write: bool
    blind: bool
    # Whether the host may send listings and files before the script asks for them.
    looks_ahead: bool
    # The files to copy in before the start.
    files: Sequence[str]

    def connect(self, query: Callable[[dict[str, Any]], Awaitable[Any]]) -> None:
        """Give the host a way to put questions to the mirror. It raises SandboxError when it gets no answer."""

    async def answer(self, question: object, send: Callable[[bytes], Awaitable[None]]) -> dict[str, Any]:
        """Answer one question of the mirror's. Any bytes that belong to the answer go through `send` first."""


@frozen(kw_only=True)
class Namespace:
    """The owner's variables are resumed if they were kept under the name `resume`, and are then kept as `keep_as`."""

    resume: str | None
    keep_as: str


class Packages(Struct, frozen=True, kw_only=True):
    """Pip requirements that one of our own sandboxes has installed, and the image or the folder that holds them."""

    requirements: frozenset[str]
    place: str


class Setup(Struct, frozen=True, kw_only=True):
    """What one of our own sandboxes is made for: the folder that its view is mounted at, and any added packages."""

    folder: str = OTHER_FOLDER
    packages: Packages | None = None


@frozen(kw_only=True)
class Script:
    """One script to run. Scripts with different `owner`s must never share anything."""

    runtime: str
    code: str
    owner: tuple[str, ...]
    view: View | None = None
    # Where the view is, and the script starts.
    folder: str = OTHER_FOLDER
    keep: Namespace | None = None
    args: Sequence[str] = ()
    # The zone of the script's local time. None is UTC.
    timezone: tzinfo | None = None
    # The packages that it needs beyond the sandbox's own. A plugin's sandbox is never given any.
    packages: Packages | None = None


@frozen(kw_only=True)
class Exit:
    """How a script ended. `cause` explains an end that it did not choose, such as running out of memory."""

    status: int
    cause: str | None = None
    # With `keep`: whether the script found the earlier variables, whether its own are kept, and which files of its
    # view it left open.
    resumed: bool = False
    kept: bool = False
    left_open: Sequence[str] = ()


class ScriptHost(Protocol):
    """The host's side of one run. Call it on the event loop; no method blocks or raises."""

    def started(self) -> None:
        """The script is about to run, so its clock starts."""

    def output(self, stream: Literal["stdout", "stderr"], data: bytes) -> None: ...

    def request(self, message: object) -> asyncio.Future[Any]:
        """Answer `{"op": "call", "name", "args"}`, `{"op": "tools", "query"}` or `{"op": "describe", "name"}`.

        A call with a list under "positional" is a tool as a function, whose answer has the `result` if it is `ok`.
        The future is cancelled if the run ends first.
        """


class Sandbox(Protocol):
    """Where scripts run."""

    @property
    def name(self) -> str: ...

    @property
    def runtimes(self) -> Sequence[str]: ...

    @property
    def summary(self) -> str:
        """What scripts can and cannot do here, for the model and the character sheet."""

    async def run(self, script: Script, host: ScriptHost) -> Exit:
        """Run to the end. A cancel must kill the script before it propagates. Raises SandboxError."""

    async def drop_namespaces(self, sessions: Collection[str] | None) -> None:
        """Forget the kept variables of these sessions (`script.owner[0]`), or with None those of all."""

    async def aclose(self) -> None: ...
