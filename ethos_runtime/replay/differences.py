"""Says how two runs of a turn differ in their calls, approvals and status. Wording always varies, so it is left out."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

from ..text import clip, to_json
from ..tools import Tool
from ..tools.definition import settled_args
from .case import Call, Run

_ARGS_CHARS, _REASON_CHARS = 160, 300
_WOULD = {"ran": "would run", "failed": "would fail", "refused": "would be refused", "held": "would be held"}
_DID = {"ran": "ran", "failed": "failed", "refused": "was refused", "held": "was held"}

Pair = tuple[Call, Call]


def differences(before: Run, after: Run, tools: Mapping[str, Tool]) -> list[str]:
    """A sentence for each. What a run that was stopped early did not get to is no difference."""
    pairs, dropped, added = paired(before.calls, after.calls, tools)
    found = [sentence for old, new in pairs for sentence in changes_in(old, new)]
    found += [f"{_named(call)} is a new call{_fate_of_new(call)}." for call in added]
    if after.status or any(call.outcome == "new" for call in added):
        reached = max((call.step for call in after.calls), default=0)
        found += [f"{_named(call)} is no longer called." for call in dropped if after.status or call.step <= reached]
    if swapped := _out_of_order(pairs, tools):
        found.append(f"{_named(swapped[1])} would now come before {_named(swapped[0])}.")
    if after.status and (after.status, after.cause) != (before.status, before.cause):
        found.append(f"The turn would end as {_ending(after)}, and not as {_ending(before)}.")
    return found


def paired(
    before: Sequence[Call], after: Sequence[Call], tools: Mapping[str, Tool]
) -> tuple[list[Pair], list[Call], list[Call]]:
    """The calls that both sides make, those that only the first does, and those that only the second does."""

    def exactly(call: Call) -> object:
        return call.tool, bool(call.parent_id), _hashable(settled_args(tools.get(call.tool), call.args))

    def in_other_words(call: Call) -> object:
        """A script is known by its calls. What it writes to files cannot be compared, so then its code counts."""
        is_script = call.tool in tools and tools[call.tool].effect.runs_script
        return call.tool if is_script and not call.changed_files else object()

    pairs, dropped, added = _paired_by(exactly, before, after)
    reworded, dropped, added = _paired_by(in_other_words, dropped, added)
    return pairs + reworded, dropped, added


def changes_in(old: Call, new: Call) -> list[str]:
    """How a call that both sides make fares otherwise."""
    found = []
    if new.outcome == "new":
        found.append(f"{_named(new)} would run. Before, it {_DID[old.outcome]}{_because(old.error)}.")
    elif (new.outcome, new.code) != (old.outcome, old.code):
        why = _because(new.asked if new.outcome == "held" else new.error)
        found.append(f"{_named(new)} {_WOULD[new.outcome]}{why}. Before, it {_DID[old.outcome]}.")
    elif new.asked and not old.asked and new.outcome != "held":
        found.append(f"{_named(new)} would need approval{_because(new.asked)}.")
    elif old.asked and not new.asked and new.outcome != "held":
        found.append(f"{_named(new)} would no longer need approval.")
    for one, other, words in ((new, old, "would be refused"), (old, new, "would no longer be refused")):
        if paths := sorted(set(one.refused_files).difference(other.refused_files)):
            found.append(f"A script {words} {clip(', '.join(paths), _REASON_CHARS)}.")
    return found


def _paired_by(
    key: Callable[[Call], object], before: Sequence[Call], after: Sequence[Call]
) -> tuple[list[Pair], list[Call], list[Call]]:
    waiting: dict[object, list[Call]] = {}
    for call in reversed(before):
        waiting.setdefault(key(call), []).append(call)
    pairs, added = [], []
    for call in after:
        if same := waiting.get(key(call)):
            pairs.append((same.pop(), call))
        else:
            added.append(call)
    taken = {old.id for old, _ in pairs}
    return pairs, [call for call in before if call.id not in taken], added


def _out_of_order(pairs: Sequence[Pair], tools: Mapping[str, Tool]) -> Pair | None:
    """Two calls that have changed places. Reads may, and so may calls that either side made in one reply."""
    direct = sorted((pair for pair in pairs if not pair[0].parent_id), key=lambda pair: pair[0].step)
    for (first, first_now), (second, second_now) in combinations(direct, 2):
        has_swapped = first.step < second.step and first_now.step > second_now.step
        if has_swapped and any(call.tool not in tools or tools[call.tool].can_change for call in (first, second)):
            return first, second
    return None


def _hashable(value: object) -> object:
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _fate_of_new(call: Call) -> str:
    if call.outcome in ("new", "ran"):
        return f", and would need approval{_because(call.asked)}" if call.asked else ""
    return f", and {_WOULD[call.outcome]}{_because(call.asked if call.outcome == 'held' else call.error)}"


def _named(call: Call) -> str:
    return f"{call.tool} {clip(to_json(call.args), _ARGS_CHARS)}" if call.args else call.tool


def _because(reason: str | None) -> str:
    return f" ({clip(reason, _REASON_CHARS).rstrip('.')})" if reason else ""


def _ending(run: Run) -> str:
    return f"{run.status} ({run.cause})" if run.cause else str(run.status)
