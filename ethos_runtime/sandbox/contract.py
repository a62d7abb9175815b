"""What a sandbox does. It only runs code and relays; every limit and permission is enforced by the host."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from attrs import frozen

from ..errors import ConfigError


class SandboxError(ConfigError):
    """The sandbox is missing, or broke. The script is not at fault."""


@frozen(kw_only=True)
class Script:
    """Scripts with different `owner`s must never share anything."""

    runtime: str
    code: str
    owner: tuple[str, ...]


@frozen(kw_only=True)
class Exit:
    """`cause` explains an end that the script did not choose, such as running out of memory."""

    status: int
    cause: str | None = None


class ScriptHost(Protocol):
    """The host's side of one run. Call it on the event loop; no method blocks or raises."""

    def started(self) -> None:
        """The script is about to run, so its clock starts."""

    def output(self, stream: Literal["stdout", "stderr"], data: bytes) -> None: ...

    def request(self, message: object) -> asyncio.Future[Any]:
        """Answer `{"op": "call", "name", "args"}`, `{"op": "tools", "query"}` or `{"op": "describe", "name"}`.

        The future is cancelled if the run ends first.
        """


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def runtimes(self) -> Sequence[str]: ...

    @property
    def summary(self) -> str:
        """What scripts can and cannot do here, for the model and the character sheet."""

    async def run(self, script: Script, host: ScriptHost) -> Exit:
        """Run to the end. A cancel must kill the script before it propagates. Raises SandboxError."""

    async def aclose(self) -> None: ...
