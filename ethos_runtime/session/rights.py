"""A turn's rights, stored for work that runs later: it gets what both they and that day's policy allow, and no more."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import msgspec
from attrs import evolve, frozen

from ..errors import ConfigError, EthosError
from ..personality.model import Personality
from ..tools import NetworkRules, Policy
from ..tools.confinement import Workspace, within
from ..tools.scope import Scope
from .binding import SessionBinding
from .policy import lowest
from .turn.services import Services


class RightsRefused(EthosError):
    """Stored rights cannot be honoured here, so the work that they belong to must not run."""


@frozen(kw_only=True)
class Rules:
    """What a Policy allows, without the tools' code. The fields are stored as JSON, so none can be renamed."""

    tools: tuple[str, ...]
    root: str
    confined: bool
    read_roots: tuple[str, ...] | None
    write_roots: tuple[str, ...] | None
    unwritable: tuple[str, ...]
    deny_rules: tuple[str, ...]
    approvals: bool
    network_allow: tuple[tuple[str, ...], ...]
    network_deny: tuple[str, ...]
    max_tool_calls: int
    max_calls_per_script: int | None
    max_steps: int
    max_cost_usd: float | None

    @classmethod
    def of(cls, policy: Policy) -> Self:
        files = policy.files
        return cls(
            tools=tuple(policy.tools),
            root=str(files.root),
            confined=files.options.confine_to_workspace,
            read_roots=files.read_roots,
            write_roots=files.write_roots,
            unwritable=files.unwritable,
            deny_rules=policy.deny_rules,
            approvals=policy.approvals,
            network_allow=policy.network.allow,
            network_deny=policy.network.deny,
            max_tool_calls=policy.max_tool_calls,
            max_calls_per_script=policy.max_calls_per_script,
            max_steps=policy.max_steps,
            max_cost_usd=policy.max_cost_usd,
        )

    def limit(self, today: Policy) -> Policy:
        """Today's policy, less whatever these rules do not allow."""
        if Rules.of(today) == self:
            return today  # as it is, so that a script's kept variables still match it
        stored = evolve(
            today,
            tools=MappingProxyType({name: tool for name, tool in today.tools.items() if name in self.tools}),
            builtin_tools=today.builtin_tools.intersection(self.tools),
            files=evolve(
                today.files,
                options=evolve(today.files.options, confine_to_workspace=self.confined),
                read_roots=self.read_roots,
                write_roots=self.write_roots,
                unwritable=self.unwritable,
            ),
            deny_rules=self.deny_rules,
            approvals=self.approvals,
            network=NetworkRules(allow=self.network_allow, deny=self.network_deny),
            max_tool_calls=min(today.max_tool_calls, self.max_tool_calls),
            max_calls_per_script=lowest(today.max_calls_per_script, self.max_calls_per_script),
            max_steps=min(today.max_steps, self.max_steps),
            max_cost_usd=lowest(today.max_cost_usd, self.max_cost_usd),
        )
        return stricter(today, stored)


@frozen(kw_only=True)
class Rights:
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
            rules=Rules.of(policy),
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
        allowed = [name for name in today.tools if name in self.rules.tools]
        if len(allowed) < len(today.tools):  # so that run_code describes only the tools that are left
            personality = evolve(personality, toolset=allowed, plugins=(), mcp_servers=())
        return evolve(
            binding,
            personality=personality,
            workspace=Path(self.workspace),
            tenant=self.tenant,
            ceiling=self.rules.limit,
        )

    def find_personality(self, services: Services, binding: SessionBinding) -> Personality:
        """The stored personality as it stands today. One that was made in code is known only to the binding."""
        personalities = services.personalities
        try:
            if (bound := personalities.get(binding.personality)).id == self.personality:
                return bound
            if self.personality in personalities.ids():
                return personalities.get(self.personality)
            if self.personality_folder and Path(self.personality_folder).is_dir():
                return personalities.get(Path(self.personality_folder))
        except ConfigError as error:
            raise RightsRefused(f"The stored rights cannot be restored. {error}") from None
        raise RightsRefused(
            f"The stored rights are those of the personality {self.personality!r}, which this runtime does not have. "
            "Install it, or pass it as runtime.session(id, personality=...)."
        )


def stricter(parent: Policy, child: Policy) -> Policy:
    """The child's tools and limits, in the parent's workspace, under the reach and the rules of both."""
    ours, theirs = parent.files, child.files
    return evolve(
        child,
        files=evolve(
            ours,
            read_roots=_overlap(_reach(ours, ours.read_roots), _reach(theirs, theirs.read_roots)),
            write_roots=_overlap(_reach(ours, ours.write_roots), _reach(theirs, theirs.write_roots)),
            unwritable=(*ours.unwritable, *theirs.unwritable),
        ),
        deny_rules=(*parent.deny_rules, *child.deny_rules),
        approvals=parent.approvals or child.approvals,
        network=NetworkRules(
            allow=(*parent.network.allow, *child.network.allow), deny=(*parent.network.deny, *child.network.deny)
        ),
    )


def _reach(files: Workspace, roots: tuple[str, ...] | None) -> tuple[str, ...]:
    if roots is not None:
        return roots
    return (files.real_root if files.options.confine_to_workspace else "/",)


def _overlap(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({max(a, b, key=len): None for a in first for b in second if within(a, b) or within(b, a)})
