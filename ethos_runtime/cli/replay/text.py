"""A replay's report as text. Users' words never start a line, so they cannot pass for ours."""

import shutil
from collections.abc import Iterator
from itertools import zip_longest

from ...replay import Call, Case, Run
from ...text import to_json
from ..phrases import count, local_time, one_line
from .tally import Tally, in_words

_MOST_CALLS, _MOST_DIFFERENCES = 20, 10
_NARROWEST, _WIDEST = 80, 200


def case_lines(case: Case) -> Iterator[str]:
    width = min(max(shutil.get_terminal_size((120, 0)).columns, _NARROWEST), _WIDEST)
    yield f"{one_line(case.turn)} in {one_line(case.session)}, {local_time(case.started)}"
    if case.message:
        yield f"  > {one_line(case.message, width - 4)}"
    yield from (f"  * {one_line(sentence, 600)}" for sentence in case.differences[:_MOST_DIFFERENCES])
    if more := len(case.differences[_MOST_DIFFERENCES:]):
        yield f"  * and {more:,} more"
    half = (width - 7) // 2
    for left, right in zip_longest(_side("Before", case.before), _side("After", case.after), fillvalue=""):
        yield f"    {one_line(left, half):<{half}} | {one_line(right, half)}".rstrip()


def summary_lines(tally: Tally) -> Iterator[str]:
    if not tally.is_whole:
        yield "The replay was stopped before its end."
    elif not tally.cases:
        yield "No stored turn that asked a model or made a call meets the filters."
        return
    counts = f"{tally.changed:,} changed, {tally.unchanged:,} unchanged, {tally.skipped:,} could not be replayed"
    yield f"{count(tally.cases, 'turn')}: {counts}."
    for why, reason in tally.reasons.items():
        more = ", …" if reason.count > len(reason.turns) else ""
        yield f"  {reason.count:,}: {one_line(why, 600)} ({', '.join(reason.turns)}{more})"
    if tally.finished:
        change, amounts = tally.cost_change
        yield f"Cost of the {count(tally.finished, 'turn')} that ran to an end: {amounts} ({change})."
    yield "The replay cost nothing." if tally.is_recorded else f"The replay used {tally.spent_in_words}."
    if tally.saved:
        yield f"{count(tally.saved, 'turn')} saved for pytest. Saving never overwrites a file."
    yield from tally.notes


def fate(call: Call) -> str:
    """Nothing for a call that simply ran."""
    words = {"ran": "", "new": "would run", "failed": f"failed: {call.code}"}.get(call.outcome, call.outcome)
    return ", ".join(filter(None, ["asked" if call.asked and call.outcome != "held" else "", words]))


def ending(run: Run) -> str:
    return f"{run.status} ({run.cause})" if run.cause else run.status or "stopped where the record ends"


def _side(title: str, run: Run) -> Iterator[str]:
    yield f"{title}: {ending(run)}" + (f", {in_words(run.usage)}" if run.usage.input_tokens else "")
    for call in run.calls[:_MOST_CALLS]:
        remark = f" [{fate(call)}]" if fate(call) else ""
        yield f"{'↳' if call.parent_id else '-'} {call.tool}{remark} {to_json(call.args)}"
    if more := len(run.calls[_MOST_CALLS:]):
        yield f"and {count(more, 'more call')}"
    if run.text:
        yield f"“{run.text}”"
