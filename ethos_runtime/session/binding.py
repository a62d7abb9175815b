"""What a session's handle is bound to."""

import os
import secrets
from pathlib import Path

from attrs import frozen

from ..checks import check_name, check_path, check_session_id, wrong_type
from ..errors import ConfigError
from ..personality.model import Personality
from ..tools.rules import Rules

PersonalityChoice = Personality | str | os.PathLike[str]


@frozen(kw_only=True)
class SessionBinding:
    """A session's id, with the personality, workspace and tenant that `runtime.session(...)` gave its turns."""

    session: str
    personality: PersonalityChoice
    workspace: Path
    tenant: str | None = None
    # Narrows each turn's policy, for work that runs under stored rights or for another turn.
    ceiling: Rules | None = None
    # A job's own zone, in the place of that of the settings.
    timezone: str | None = None


def bind(id: str | None, personality: PersonalityChoice, workspace: Path, tenant: str | None = None) -> SessionBinding:
    """With no id, that of a new session."""
    id = secrets.token_hex(6) if id is None else id
    check_session_id(id)
    check_name("tenant", tenant)
    return SessionBinding(session=id, personality=personality, workspace=workspace, tenant=tenant)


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
