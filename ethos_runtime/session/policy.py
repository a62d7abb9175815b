"""Derives a turn's policy from a personality and the operator's settings, which it can only tighten."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from attrs import define, evolve, field
from cachetools import LRUCache

from ..config import Config
from ..config.files import lookalike_in
from ..errors import ConfigError, did_you_mean
from ..personality.loader import Personalities, PersonalityRef
from ..personality.model import Personality
from ..plugin_host import Plugin
from ..script import RUN_CODE
from ..script.surface import excluded_category
from ..tools import Tool, handoff
from ..tools.catalog import ALIASES, Catalog, Origin, Selection
from ..tools.files.attachments import AttachmentCopy
from ..tools.files.confinement import Workspace, real_path, within
from ..tools.files.sensitive import CREDENTIALS
from ..tools.policy import Policy
from ..tools.rules import DEFAULT_MAX_TOOL_CALLS, Rules, lowest

if TYPE_CHECKING:
    from ..script.run_code import Scripts

_MOST_WARNINGS = 1000
_REMEMBERED_POLICIES = 64
log = logging.getLogger("ethos_runtime")


@define(kw_only=True, eq=False, repr=False)
class PolicyMaker:
    """Gives each turn its Policy, from the tools that the runtime knows and the personality as it then stands."""

    config: Config
    # What no file tool may read or write, with links resolved.
    private: tuple[str, ...]
    home: Path
    catalog: Catalog
    personalities: Personalities
    plugins: Mapping[str, Plugin]
    make_scripts: "Callable[[], Scripts]"
    mask: Callable[[str], str]
    # False for a replay, which has only the tools that its turn had.
    checks_toolsets: bool = True
    _warned: set[str] = field(factory=set, init=False)
    _derived: LRUCache[object, Policy] = field(factory=lambda: LRUCache(_REMEMBERED_POLICIES), init=False)

    @cached_property
    def scripts(self) -> "Scripts":
        return self.make_scripts()

    @cached_property
    def spare_state(self) -> str:
        return str(self.home / "changes")

    async def derive(
        self,
        personality: Personality,
        workspace: Path,
        ceiling: Rules | None = None,
        attachments: AttachmentCopy | None = None,
    ) -> Policy:
        """`ceiling` is for work under stored rights or for another turn, which gets only what both allow."""
        selection, files = await self._select(personality), self._workspace(personality, workspace)
        if ceiling:  # narrowing by it looks at the disk, so the result cannot be remembered
            policy = await self._derive(personality, selection, files, ceiling)
        else:
            policy = await self._remembered(personality, selection, files)
        # A Workspace remembers what it has found on the disk, so each turn has its own.
        return evolve(policy, files=evolve(policy.files, attachments=attachments))

    async def _remembered(self, personality: Personality, selection: Selection, files: Workspace) -> Policy:
        """The policy under no ceiling. The key must have all that `_derive` goes by and that can change."""
        sandbox = self.scripts.sandbox.name if RUN_CODE in personality.toolset else None
        key = personality, selection, files, files.real_root, sandbox
        if (policy := self._derived.get(key)) is None:
            policy = self._derived[key] = await self._derive(personality, selection, files, None)
        return policy

    async def _select(self, personality: Personality) -> Selection:
        self.check_plugins(personality)
        listed = [name for name in personality.toolset if name != RUN_CODE]
        if personality.handoffs and handoff.NAME in listed:
            raise ConfigError(f"{personality.id} has `handoffs`, which give it handoff. Take that out of its toolset.")
        selection = await self.catalog.select(listed, personality.plugins, personality.mcp_servers)
        if self.checks_toolsets:
            self._check_toolset(personality, selection)
        if personality.handoffs:
            entry = self._handoff_tool(personality), Origin(plugin="handoffs", builtin=True)
            selection = evolve(selection, tools={**selection.tools, handoff.NAME: entry})
        return selection

    async def _derive(
        self, personality: Personality, selection: Selection, files: Workspace, ceiling: Rules | None
    ) -> Policy:
        limits, safety = self.config.limits, self.config.safety
        notes = [*personality.not_in_effect, *self.check_plugins(personality)]
        tools = {name: tool for name, (tool, _) in selection.tools.items()}
        excluded = {
            name: category
            for name, (tool, origin) in selection.tools.items()
            if (category := excluded_category(tool, builtin=origin.builtin))
        }
        notes += [
            f"script_only {name}: a script cannot call it" for name in personality.script_only if name in excluded
        ]
        for root in dict.fromkeys((*(files.read_roots or ()), *(files.write_roots or ()), files.real_root)):
            if any(within(root, closed) for closed in files.unreadable):
                notes.append(f"reach {root}: it is in the home folder, which file tools cannot enter")
        deny_rules = (*safety.deny_rules, *personality.deny_rules)
        for rule in deny_rules:
            if lookalike := lookalike_in(rule):
                notes.append(f"deny rule {rule!r}: it has {lookalike}, so it matches no call with the plain character")
        modes = (safety.approval_mode, personality.approval_mode)
        max_calls = lowest(limits.max_tool_calls_per_turn, personality.max_tool_calls_per_turn)
        rules = Rules.of(
            [*tools, RUN_CODE] if RUN_CODE in personality.toolset else tools,
            files,
            deny_rules=deny_rules,
            approvals="manual" in modes or "off" not in modes,
            asks_after_untrusted=safety.after_untrusted == "ask",
            network_allow=tuple(
                hosts for hosts in (safety.network_allow, personality.network_allow) if hosts is not None
            ),
            network_deny=(*safety.network_deny, *personality.network_deny),
            max_tool_calls=DEFAULT_MAX_TOOL_CALLS if max_calls is None else max_calls,
            max_calls_per_script=limits.max_calls_per_script,
            max_model_calls=limits.max_model_calls_per_turn,
            max_steps=limits.max_steps,
            max_cost_usd=lowest(limits.max_cost_usd, personality.max_cost_usd),
        )
        policy = Policy(
            personality=personality.id,
            tools=MappingProxyType(tools),
            script_excluded=MappingProxyType(excluded),
            files=files,
            builtin_tools=frozenset(name for name, (_, origin) in selection.tools.items() if origin.builtin),
            rules=rules,
            approval_timeout_s=limits.approval_timeout_s,
            timezone=self.config.schedules.timezone,
            personality_folder=personality.directory,
            project_context=personality.project_context,
            tells_date=personality.tells_date,
            not_in_effect=(*notes, *selection.missing),
        )
        if ceiling:  # before run_code is added, so that it describes only what is left
            policy = policy.under(ceiling)
        if RUN_CODE not in policy.rules.tools:
            return policy
        script_only = frozenset(personality.script_only).intersection(policy.script_tools)
        policy = await self.scripts.add_to(evolve(policy, script_only=script_only))
        names = map(ALIASES.get, personality.toolset, personality.toolset)
        as_listed = {name: policy.tools[name] for name in names if name in policy.tools}
        return evolve(policy, tools=MappingProxyType({**as_listed, **policy.tools}))

    def _check_toolset(self, personality: Personality, selection: Selection) -> None:
        """A folder may be shared with programs that have other tools. One that is made in code is this program's."""
        is_in_code = personality.directory is None
        for fault in (*selection.misspelt, *(selection.unknown if is_in_code else ())):
            raise ConfigError(
                f"The personality {personality.id} lists a tool that this runtime does not have: {fault} "
                "Correct its toolset, or add the tool."
            )
        for note in selection.missing if is_in_code else ():
            if note not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(note)
                log.warning("Not in effect for the personality %s: %s", personality.id, self.mask(note))

    def _handoff_tool(self, personality: Personality) -> Tool:
        targets = []
        for id in dict.fromkeys(personality.handoffs):
            if not self.personalities.has(target := PersonalityRef(id=id)):
                raise ConfigError(
                    f"The personality {personality.id} hands off to {id!r}, which this runtime does not have."
                    f"{did_you_mean(id, self.personalities.ids())} "
                    "Install it, or give it in Runtime(personalities=[...])."
                )
            targets.append((id, self.personalities.get(target).description))
        return handoff.handoff_tool(tuple(targets))

    def check_plugins(self, personality: Personality) -> list[str]:
        """A plugin that is absent gets a note; one that is broken is an error."""
        for name in personality.plugins:
            if name in self.plugins and (error := self.plugins[name].error):
                raise ConfigError(
                    f"The personality {personality.id} needs the plugin {name!r}, which cannot be loaded: {error}. "
                    "Fix the plugin, or take it out of the personality's `plugins`."
                )
        absent = [name for name in personality.plugins if name not in self.plugins or self.plugins[name].disabled]
        return [f"plugin {name}: {'disabled' if name in self.plugins else 'not installed'}" for name in absent]

    def _workspace(self, personality: Personality, given: Path) -> Workspace:
        variables = {"${CWD}": str(given), "${ETHOS_HOME}": str(self.home), "${self}": personality.id}

        def expand(path: str) -> str:
            for variable, value in variables.items():
                path = path.replace(variable, value)
            return os.path.normpath(given / os.path.expanduser(path))

        def roots(paths: Sequence[str] | None) -> tuple[str, ...] | None:
            if paths is None:
                return None
            workdir = [personality.workdir] if personality.workdir else []
            return tuple(real_path(expand(path)) for path in (*paths, *workdir))

        root = Path(expand(personality.workdir)) if personality.workdir else given
        # A personality's own folder is made on first use, unless its name holds a variable that we do not know.
        if personality.workdir and given.is_dir() and not root.exists() and "${" not in str(root):
            try:
                root.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ConfigError(f"The workdir {root} cannot be made: {error.strerror}. Name another.") from None
        if not root.is_dir():
            raise ConfigError(f"The workspace {root} is not a directory. Create it, or name another.")
        return Workspace(
            root=root,
            options=self.config.workspace,
            read_roots=roots(personality.read_roots),
            write_roots=roots(personality.write_roots),
            unreadable=self.private,
            credentials=(*CREDENTIALS, *self.config.plugins.get("watchers", {}).get("credential_files", ())),
            spare_state=self.spare_state,
            unwritable=(os.path.realpath(personality.directory),) if personality.directory else (),
        )
