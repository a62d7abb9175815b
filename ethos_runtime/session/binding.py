"""What a session's handle is bound to."""

import os
import secrets
from pathlib import Path

from attrs import frozen

from ..checks import check_name, check_path, check_session_id, wrong_type
from ..errors import ConfigError
from ..personality.loader import PersonalityChoice as PersonalityChoice
from ..personality.loader import PersonalityRef
from ..personality.model import Personality
from ..tools.rules import Rules


@frozen(kw_only=True)
class SessionBinding:
    """A session's id, with what `runtime.session(...)` gave its turns. `ownership.py` adds what the session stores."""

    session: str
    personality: PersonalityChoice | PersonalityRef
    workspace: Path
    # Those of "personality" and "workspace" that the handle named. The others are the runtime's defaults.
    named: frozenset[str] = frozenset()
    # The session's own personality, while a hand-off has put another in its place.
    handed_from: PersonalityChoice | PersonalityRef | None = None
    tenant: str | None = None
    bot: str | None = None
    private: bool | None = None
    project_note: bool = False
    # Narrows each turn's policy, for work that runs under stored rights or for another turn.
    ceiling: Rules | None = None
    offers_tools: bool = True
    # False for a turn that borrows a personality or a workspace, which the session is not to keep.
    is_kept: bool = True
    # A job's own zone, in the place of that of the settings.
    timezone: str | None = None

    @property
    def project(self) -> Path | None:
        """The workspace whose note its turns have. The operator may look into a customer's session, and brings none."""
        return self.workspace if self.project_note and self.tenant is None and self.bot is None else None


def bind(
    defaults: tuple[PersonalityChoice, Path],
    id: str | None,
    *,
    personality: PersonalityChoice | None = None,
    workspace: str | os.PathLike[str] | None = None,
    tenant: str | None = None,
    bot: str | None = None,
    private: bool | None = None,
    project_note: bool = False,
) -> SessionBinding:
    """`defaults` are the runtime's personality and workspace. The rest are the arguments of `runtime.session`."""
    id = secrets.token_hex(6) if id is None else id
    check_session_id(id)
    check_personality(personality)
    check_name("tenant", tenant)
    check_name("bot", bot)
    if not isinstance(private, bool | None):
        raise wrong_type("private", "True or False", private)
    named = {"personality": personality or None, "workspace": workspace}
    return SessionBinding(
        session=id,
        personality=personality or defaults[0],
        workspace=defaults[1] if workspace is None else directory(workspace),
        named=frozenset(name for name, value in named.items() if value is not None),
        tenant=tenant,
        bot=bot,
        private=private,
        project_note=bool(project_note),
    )


def check_personality(choice: object) -> None:
    if not isinstance(choice, Personality | str | os.PathLike | None):
        raise wrong_type("personality", "an id, a folder or a Personality", choice)


def directory(path: str | os.PathLike[str]) -> Path:
    """A workspace as an absolute path."""
    check_path("workspace", path)
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    if not absolute.is_dir():
        raise ConfigError(f"The workspace {absolute} is not a directory. Create it, or name another.")
    return absolute
