"""Tells a limit that was misspelt from a key or a file that is simply not ours. The first must stop the load."""

import re
from difflib import get_close_matches

# Each key that sets a limit, with the names that it has in `Personality` and in ethos.toml.
_LIMITS = {
    "fs_reach.read": ("read_roots",),
    "fs_reach.write": ("write_roots",),
    "fs_reach.workdir": ("workdir",),
    "budgetCapUsd": ("max_cost_usd", "budget", "budget_cap", "cost_cap"),
    "maxToolCallsPerTurn": ("max_tool_calls",),
    "safety.approvalMode": ("approval_mode",),
    "safety.denyRules": ("deny_rules",),
    "safety.network.allow": ("network_allow",),
    "safety.network.deny": ("network_deny",),
}
_TABLES_OF_LIMITS = ("safety", "fsreach", "limits")
# The TypeScript Ethos has these among its limits.
_OTHERS = (
    "safety.allowed_skill_permissions",
    "safety.injectionDefense",
    "safety.network.allow_private_urls",
    "safety.observability",
    "safety.piiRedaction",
)
_CLOSE = 0.82


def fault_in_key(key: str) -> str | None:
    """What is wrong with an unknown key, if it looks meant as a limit."""
    if any(key == other or key.startswith(f"{other}.") for other in _OTHERS):
        return None
    spellings = {_plain(name): right for right, names in _LIMITS.items() for name in (right, *names)}
    table, _, rest = key.partition(".")
    is_among_limits = bool(get_close_matches(_plain(table), _TABLES_OF_LIMITS, cutoff=_CLOSE))
    for guess in (key, rest) if is_among_limits else (key,):
        if close := get_close_matches(_plain(guess), spellings, n=1, cutoff=_CLOSE):
            return f"there is no key {key:.80}, so it would limit nothing. Write {spellings[close[0]]}."
    if is_among_limits:
        return f"there is no key {key:.80}, so it would limit nothing. Take it out, or use one of {', '.join(_LIMITS)}."
    return None


def is_misnamed_config(name: str, *, has_config: bool) -> bool:
    """Such as config.yml, or the config.yaml.txt that Notepad makes. A backup beside the real one is no slip."""
    if name == "config.yaml":
        return False
    stem, _, ending = name.lower().removesuffix(".txt").partition(".")
    if has_config:
        return stem == "config" and ending in ("yaml", "yml")
    is_named_alike = get_close_matches(stem, ("config", "configuration", "personality", "settings"), cutoff=0.8)
    return stem == "config" or (bool(is_named_alike) and ending in ("yaml", "yml"))


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key[:200].lower())
