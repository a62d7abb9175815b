"""A turn's rights, stored for work that runs later: it gets what both they and that day's policy allow, and no more."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from attrs import evolve
from msgspec import Struct

from ..errors import ConfigError, EthosError
from ..personality.loader import PersonalityRef
from ..personality.model import Personality
from ..tools import Policy
from ..tools.rules import Rules
from ..tools.scope import Scope
from .binding import SessionBinding
from .turn.services import Services


class RightsRefused(EthosError):
    """Stored rights cannot be honoured here, so the work that they belong to must not run."""

    cause = "rights"
    public = "This cannot run under the rights that it was given. The operator's log has the cause."


class Rights(Struct, frozen=True, kw_only=True):
    """Whose a turn was, and what it could do."""

    personality: str
    # Finds a personality that was given as a path, and so is not known by its id.
    personality_folder: str | None
    workspace: str
    tenant: str | None
    sender: str | None
    rules: Rules

    @classmethod
    def of(cls, scope: Scope) -> Self:
        """The rights of a turn of a Runtime."""
        if scope.personality is None or scope.workspace is None:
            raise RightsRefused("Only a Runtime's turn has rights that can be stored. Call the tool through a Runtime.")
        return cls.under(scope.policy, scope.personality, scope.workspace, tenant=scope.tenant, sender=scope.sender)

    @classmethod
    def under(
        cls, policy: Policy, personality: Personality, workspace: Path, *, tenant: str | None, sender: str | None
    ) -> Self:
        """The rights of a policy that was derived from this personality and workspace."""
        return cls(
            personality=personality.id,
            personality_folder=str(personality.directory) if personality.directory else None,
            workspace=str(workspace),
            tenant=tenant,
            sender=sender,
            rules=policy.rules,
        )

    def to_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return msgspec.convert(data, cls)

    async def restore(self, services: Services, binding: SessionBinding) -> SessionBinding:
        """The binding of the same session whose turns run under these rights. Raises RightsRefused."""
        if binding.tenant not in (None, self.tenant):
            raise RightsRefused(f"The stored rights are not those of the tenant {binding.tenant!r}.")
        personality = self.find_personality(services, binding)
        try:
            today = await services.policies.derive(personality, Path(self.workspace))
        except ConfigError as error:
            raise RightsRefused(f"The stored rights cannot be restored. {error}") from None
        if str(today.files.root) != self.rules.root:
            raise RightsRefused(
                f"The personality {self.personality} worked in {self.rules.root} and now works in {today.files.root}, "
                "so a stored path would mean another file. Put its workdir back, or ask again in a new turn."
            )
        return evolve(
            binding,
            personality=personality,
            workspace=Path(self.workspace),
            tenant=self.tenant,
            ceiling=self.rules,
        )

    def find_personality(self, services: Services, binding: SessionBinding) -> Personality:
        """The stored personality as it stands today. The handle may have brought one that was made in code."""
        personalities = services.personalities
        refs = PersonalityRef(id=self.personality), PersonalityRef(id=self.personality, folder=self.personality_folder)
        try:
            is_here = not isinstance(binding.personality, PersonalityRef) or personalities.has(binding.personality)
            if is_here and (bound := personalities.get(binding.personality)).id == self.personality:
                return bound
            if found := next(filter(personalities.has, refs), None):
                return personalities.get(found)
        except ConfigError as error:
            raise RightsRefused(f"The stored rights cannot be restored. {error}") from None
        raise RightsRefused(
            f"The stored rights are those of the personality {self.personality!r}, which this runtime does not have. "
            "Install it, or give it in Runtime(personalities=[...])."
        )
