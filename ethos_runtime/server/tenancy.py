"""What binding a token to a tenant means.

Session ids are unique across a store, so a refused id would tell one tenant of another's session, and a free one could
be taken from under it. A bound token therefore names sessions in a space of its own: its `s` is stored as
`tenant:acme:s`, and is shown to it as `s`.
"""

import hashlib
import re
from pathlib import Path
from urllib.parse import quote

from attrs import evolve, frozen

from ..errors import ConfigError
from ..events import Event, Notice
from ..runtime import Runtime
from .refusal import Refusal

_MAX_ID_CHARS = 512


def tenant_folder(workspace: Path, tenant: str) -> Path:
    """Make the tenant's own folder. No two names give the same one, even on a disk that ignores case."""
    name = re.sub("[^a-z0-9_-]", "_", tenant.lower())[:64]
    if name != tenant or not name:
        name += "." + hashlib.sha256(tenant.encode()).hexdigest()[:32]
    folder = workspace / "tenants" / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"A tenant's folder {folder} cannot be made: {error.strerror}. "
            "Give the server a workspace that it may write, with -w, or give the tenant's token one."
        ) from None
    return folder


@frozen
class Tenancy:
    """A caller's view of the store. With no tenant it sees everything, under the stored ids."""

    tenant: str | None

    def choose(self, wanted: str | None) -> str | None:
        """The tenant to act for, given the one that the request names."""
        if self.tenant is None:
            return wanted
        if wanted not in (None, self.tenant):
            raise Refusal(403, f"This token is bound to the tenant {self.tenant!r}. Leave `tenant` out.")
        return self.tenant

    async def stored_id(self, runtime: Runtime, name: str) -> str:
        """A session that the host made for this tenant, outside the tenant's space, is reached by its own id."""
        if self.tenant is None:
            return name
        own = self._prefix + name
        if len(own) <= _MAX_ID_CHARS and (found := await runtime.session_info(own)):
            if found.tenant != self.tenant:  # only the operator can have put it there
                raise Refusal(400, f"The session id {name!r} cannot be used. Choose another.")
            return own
        if (found := await runtime.session_info(name)) and found.tenant == self.tenant:
            return name
        if len(own) > _MAX_ID_CHARS:
            raise Refusal(
                400, f"With this token a session id has at most {_MAX_ID_CHARS - len(self._prefix)} characters."
            )
        return own

    def has_named(self, stored_id: str) -> bool:
        """Whether the session is in the tenant's own space of names."""
        return stored_id.startswith(self._prefix)

    def name_of(self, stored_id: str) -> str:
        return stored_id.removeprefix(self._prefix)

    def shown(self, event: Event) -> Event:
        """A notice that is not for the user may name the operator's addresses and paths, or quote a provider."""
        if self.tenant is None:
            return event
        if isinstance(event, Notice) and event.audience != "user":
            event = evolve(event, message="The operator's log has this notice.")
        return evolve(event, session=self.name_of(event.session))

    @property
    def _prefix(self) -> str:
        """The tenant is quoted so that no prefix is the start of another."""
        return "" if self.tenant is None else f"tenant:{quote(self.tenant, safe='')}:"
