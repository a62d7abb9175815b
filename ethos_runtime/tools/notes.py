"""Which memory notes a turn reaches."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ..text import valid_unicode

OwnNote = Literal["sender", "session", "project"]
NoteOwner = Literal[OwnNote, "shared"]


def place_of_session(session: str) -> str:
    """The `place` in the key of a session's note."""
    return f"session:{session}"


def place_of_project(workspace: Path) -> str:
    """The `place` in the key of a project's note."""
    return f"project:{valid_unicode(os.path.realpath(workspace))}"


class NoteReach(Struct, frozen=True, kw_only=True):
    """Where a turn is held. A child turn has its parent's, so what it writes is erased with the outermost turn."""

    session: str = ""
    turn: str = ""
    private: bool | None = None
    # The workspace, if the operator is working in it.
    project: Path | None = None

    def own_note(self, sender: str | None, senders: Collection[str]) -> OwnNote:
        """Whoever reads the session may learn what the note holds, so it is never one that they could not read."""
        if sender is not None and self.private is not False and len(senders) < 2:
            return "sender"
        return "project" if self.project and not senders else "session"

    def place(self, owner: NoteOwner) -> str | None:
        if owner == "project" and self.project:
            return place_of_project(self.project)
        return place_of_session(self.session) if owner == "session" else None
