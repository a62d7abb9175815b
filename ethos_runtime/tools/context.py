"""What a tool is given besides its arguments."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from ..events import AttachmentEvent, Audience, Event, ToolProgress
from .result import Attachment, ToolError

if TYPE_CHECKING:
    from ..workspace.files import Workspace
    from .policy import Policy
    from .scope import Scope

Deps = TypeVar("Deps")


class ToolContext(Generic[Deps]):
    """One call's view of its turn. An argument with this annotation stays out of the tool's schema."""

    def __init__(self, scope: Scope, *, tool: str = "", call_id: str = "", parent_id: str | None = None) -> None:
        self.tool, self.call_id, self.parent_id = tool, call_id, parent_id
        self.session, self.turn = scope.session, scope.turn
        self.sender, self.tenant = scope.sender, scope.tenant
        self.deps: Deps = scope.deps
        self.policy: Policy = scope.policy
        self.cancelled = False
        self._scope = scope
        self._loop = asyncio.get_running_loop()

    @property
    def files(self) -> Workspace:
        """The workspace with its rules: `files.resolve(path)` confines a path as the file tools do."""
        return self.policy.files

    @property
    def workspace(self) -> Path:
        return self.files.root

    def environment(self) -> dict[str, str]:
        """The environment for a command on the host: the host's own, without the runtime's secrets."""
        return self._scope.masker.environment()

    def mask(self, text: str) -> str:
        """Results are masked anyway. Call this before cutting text yourself, or a cut could leave half a key."""
        return self._scope.masker.mask(text)

    def check_cancelled(self) -> None:
        """For tools in a thread, which nothing can stop from outside: call this before changing anything."""
        if self.cancelled:
            raise ToolError("aborted", "The call was cancelled before it changed anything.")

    def progress(self, message: str, *, audience: Audience | None = None) -> None:
        """Report progress. By default the user sees it, unless a script made the call."""
        audience = audience or ("internal" if self.parent_id else "user")
        self._emit(ToolProgress, tool=self.tool, message=message[:2000], audience=audience)

    def attach(
        self, data: Attachment | bytes, media_type: str = "application/octet-stream", name: str | None = None
    ) -> None:
        """Send a file to the user. It arrives in the turn's result and stays out of the conversation."""
        file = data if isinstance(data, Attachment) else Attachment(data, media_type, name)
        self._scope.attachments.append(file)
        self._emit(AttachmentEvent, name=file.name, media_type=file.media_type, size=len(file.data))

    def _emit(self, kind: type[Event], **fields: Any) -> None:
        def emit() -> None:
            if not self.cancelled:
                self._scope.recorder.emit(kind, call_id=self.call_id, **fields)

        try:
            asyncio.get_running_loop()
        except RuntimeError:  # called from a tool's thread
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(emit)
        else:
            emit()


class ContextContributor(Protocol):
    """Adds text to each turn's prompt, after the part that providers cache."""

    async def context(self, ctx: ToolContext[Any]) -> str | None: ...
