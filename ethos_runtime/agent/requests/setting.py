"""What a replay needs of a turn besides its requests: the setting that it ran in, and what its scripts were told."""

from collections.abc import Mapping
from typing import Any

import attrs
import msgspec
from msgspec import Struct

from ...masking import Masker
from ...personality.loader import PersonalityRef
from ...personality.model import Personality
from ...providers import encode_json
from ...text import map_strings
from ...tools import Policy, Tool, ToolResult
from ...tools.rules import Rules

# For all the scripts of a turn together.
MAX_SCRIPT_RESULT_BYTES = 4 * 2**20
# The keys of a session's state that a guard may go by. The large ones seldom change, so turns share them as a piece.
SMALL_STATE, LARGE_STATE = ("senders", "cost_usd", "labels", "approved"), ("plugins", "addresses")

# The request has the instructions, the list of tools has the toolset, and the others bear on no call.
_NOT_RIGHTS = ("instructions", "toolset", "directory", "name", "description", "not_in_effect")
_RIGHTS = {one.name: one.default for one in attrs.fields(Personality) if one.name not in _NOT_RIGHTS}


class ScriptResults(Struct):
    """The calls that a turn's scripts have made, each with all of its result that a script can be given."""

    _encoded: list[bytes] = []
    _room: int = MAX_SCRIPT_RESULT_BYTES

    def __bool__(self) -> bool:
        return bool(self._encoded)

    def add(self, call_id: str, args: Mapping[str, Any], result: ToolResult) -> None:
        """One that does not fit is left out, which a replay learns from the call's events."""
        if len(result.value) > self._room:
            return
        entry = {"id": call_id, "args": args, "value": result.value, "data": result.data}
        if result.text != result.value:
            entry["text"] = result.text
        if result.meta.get("is_none"):
            entry["is_none"] = True
        try:
            encoded = encode_json(entry)
        except (TypeError, ValueError, RecursionError):  # middleware can put anything in a call
            return
        if len(encoded) <= self._room:
            self._encoded.append(encoded)
            self._room -= len(encoded)

    def masked(self, masker: Masker) -> bytes:
        """All of them, as JSON. It takes a while."""
        return encode_json([map_strings(msgspec.json.decode(one), masker.mask_event) for one in self._encoded])


class Setting(Struct, frozen=True, kw_only=True):
    """How things stood when a turn began its work. Making one costs nothing, and it is encoded when it is stored."""

    personality: Personality
    known_as: PersonalityRef
    offers_tools: bool
    policy: Policy
    workspace: str
    ceiling: Rules | None
    # For a delegated turn, that of the session which it works for.
    state: Mapping[str, Any]
    output_schema: Mapping[str, Any] | None
    script_results: ScriptResults
    # The policies of the personalities that the turn has been handed to since.
    handed_to: list[Policy] = []

    @property
    def policies(self) -> tuple[Policy, ...]:
        return self.policy, *self.handed_to

    @property
    def tools(self) -> dict[str, tuple[Tool, Policy]]:
        """All that the turn has had, each with the first policy that had it."""
        found: dict[str, tuple[Tool, Policy]] = {}
        for policy in self.policies:
            found |= {name: (tool, policy) for name, tool in policy.tools.items() if name not in found}
        return found

    def plain_facts(self) -> dict[str, Any]:
        """Those that are small enough to stand in the turn's own record."""
        rights = {name: value for name, usual in _RIGHTS.items() if (value := getattr(self.personality, name)) != usual}
        facts: dict[str, Any] = {"personality": rights, "workspace": self.workspace}
        facts["state"] = self.part_of_state(SMALL_STATE)
        facts["known_as"] = attrs.asdict(self.known_as, filter=lambda _, value: bool(value))
        if not self.offers_tools:
            facts["offers_tools"] = False
        if self.ceiling:
            facts["ceiling"] = msgspec.to_builtins(self.ceiling)
        return facts

    def part_of_state(self, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: self.state[key] for key in keys if self.state.get(key)}

    def tool_facts(self) -> list[dict[str, Any]]:
        """Each tool's fields, but for its code. `decided` names those that a function decides call by call."""
        facts = []
        for name, (tool, policy) in self.tools.items():
            values = attrs.asdict(tool, recurse=False, filter=lambda one, _: one.name != "function")
            values["effect"] = _plain(attrs.asdict(tool.effect))
            facts.append(
                {
                    "fields": _plain(values),
                    "decided": [key for key, value in values.items() if callable(value)],
                    "builtin": name in policy.builtin_tools,
                    "listed": name in self.personality.toolset or policy is not self.policy,
                }
            )
        return facts


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, str | int | Mapping)}
