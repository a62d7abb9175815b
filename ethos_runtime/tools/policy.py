"""What one turn may do. It is derived once, before the turn, and the character sheet prints the same value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from attrs import evolve, field, frozen

from ..text import to_json
from .result import ToolError
from .rules import Rules

if TYPE_CHECKING:
    from .definition import Tool
    from .files.confinement import Workspace
    from .skills import SkillLibrary


@frozen(kw_only=True)
class NetworkRules:
    """Host patterns. A host must match something in each of `allow`, and nothing in `deny`."""

    allow: tuple[tuple[str, ...], ...] = ()
    deny: tuple[str, ...] = ()

    def permits(self, host: str) -> bool:
        from fnmatch import fnmatchcase

        def listed(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(host.lower().rstrip("."), pattern.lower()) for pattern in patterns)

        return all(map(listed, self.allow)) and not listed(self.deny)


@frozen(kw_only=True)
class Policy:
    """The tools, files, hosts and limits of one turn, from its personality and the operator's settings."""

    personality: str
    tools: Mapping[str, Tool]
    files: Workspace
    # `tools` and `files` are what these rules allow, in the form that a call uses.
    rules: Rules
    # The tools that scripts may not call, each with its excluded category.
    script_excluded: Mapping[str, str] = field(factory=dict)
    # The names in `tools` that are the runtime's own. Only these give a script's view any right to files.
    builtin_tools: frozenset[str] = frozenset()
    # The tools that the model is told of only as functions of a script.
    script_only: frozenset[str] = frozenset()
    approval_timeout_s: float = 300
    # The IANA name of the zone of scripts' clocks and of the date that a model is told. None is the host's.
    timezone: str | None = None
    # These three are the personality's own: its folder, and whether the model is told of the project and the date.
    personality_folder: Path | None = None
    project_context: bool = True
    tells_date: bool = False
    # What the personality asks for that has no effect, one sentence each.
    not_in_effect: tuple[str, ...] = ()

    def under(self, ceiling: Rules) -> Policy:
        """Less whatever the ceiling does not allow, and in the ceiling's root."""
        rules = ceiling & self.rules
        files = evolve(
            self.files,
            root=Path(rules.root),
            options=evolve(self.files.options, confine_to_workspace=rules.confined),
            read_roots=rules.read_roots,
            write_roots=rules.write_roots,
            unwritable=rules.unwritable,
        )
        allowed = set(rules.tools)
        tools = MappingProxyType({name: tool for name, tool in self.tools.items() if name in allowed})
        return evolve(self, rules=rules, files=files, tools=tools, builtin_tools=self.builtin_tools & allowed)

    @property
    def network(self) -> NetworkRules:
        return NetworkRules(allow=self.rules.network_allow, deny=self.rules.network_deny)

    @property
    def script_tools(self) -> dict[str, Tool]:
        return {name: tool for name, tool in self.tools.items() if name not in self.script_excluded}

    def is_listed(self, tool: Tool) -> bool:
        """Whether it is in the list of tools that a turn's model is sent."""
        return tool.advertised and tool.name not in self.script_only

    @cached_property
    def has_outward_tools(self) -> bool:
        return any(tool.outward for tool in self.tools.values())

    @property
    def skills(self) -> SkillLibrary | None:
        return next((tool.skills for tool in self.tools.values() if tool.skills), None)

    def denying_rule(self, tools: Iterable[str], args: Mapping[str, object]) -> str | None:
        """The first deny rule that matches a call with these arguments, under any of these names."""
        encoded = to_json(args)
        spelled = "\n".join(f"{name} {encoded}" for name in tools)
        # A rule with a quote or a backslash appears in JSON in its escaped form.
        return next((rule for rule in self.rules.deny_rules if rule in spelled or to_json(rule)[1:-1] in spelled), None)

    def readable(self, path: str) -> str:
        """For a plugin that reads a file unasked: its absolute path, under read_file's reach and deny rules.

        The rules are put to the target of a link as well. A file with credentials is refused. For the watchers, ask
        `ctx.refused_reads` too. Raises ToolError.
        """
        absolute = self.files.confine(path, from_script=True)
        for name in dict.fromkeys((absolute, self.files.real(absolute))):
            if self.files.is_credential(name):
                raise ToolError("tool_blocked", f"{self.files.display(absolute)} may hold credentials.")
            if (rule := self.denying_rule(["read_file"], {"path": self.files.display(name)})) is not None:
                raise ToolError("tool_blocked", f"{self.files.display(absolute)} is blocked by the deny rule {rule!r}.")
        return absolute
