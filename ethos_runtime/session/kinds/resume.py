"""The turn that answers a pause: it takes on the pause's rights, runs what was approved, and lets the model go on."""

from collections.abc import Mapping
from typing import cast

import msgspec
from attrs import evolve

from ...agent.history import History
from ...errors import EthosError
from ...events import TurnStart
from ...providers import Message, Text
from ...store import RecordKind, StoredRecord
from ...tools.held_calls import defer
from ..options import TurnOptions
from ..pauses.answers import Answers, Matched, choose_pause, fingerprint_of, match
from ..pauses.pause import announce, paused
from ..pauses.record import Pause, read_pauses
from ..pauses.release import Release
from ..pauses.report import HEADING, report, warn_of_shortfalls
from ..turn.handoff import hand_off, keep_limits_of
from ..turn.state import RunningTurn
from .ask import assemble_loop, run_loop
from .carry_on import CutOff, read_cut_off
from .steps import keep_key, take_session_again, working


class NoPause(EthosError):
    """A resume has found nothing to answer."""

    cause = "no_pause"


async def resume(answers: Answers, paused_turn: str | None, turn: RunningTurn) -> None:
    """`paused_turn` is needed when several pauses are open. The `sender` that it was given only names who answered."""
    given, store = turn.options, turn.services.store
    if key := given.get("key"):
        turn.fingerprint = fingerprint_of(answers, paused_turn)
    # Which pause is meant is settled first, since one that is made while this turn waits has been seen by nobody.
    is_repeat = key and await store.turn_for_key(turn.binding.session, key)
    if not is_repeat and (meant := await _find(turn, answers, paused_turn)):
        match(meant, answers)
        paused_turn = meant.turn
        turn.go_on_with(_options_after(meant, given))
    elif paused_turn is None and not isinstance(answers, Mapping):
        paused_turn = turn.id  # which names no pause

    cut_off = None
    if repeated := await take_session_again(turn):
        cut_off = await read_cut_off(turn, repeated)
        paused_turn = cut_off.of_type(TurnStart)[0].resumes or turn.id  # the same answers must not reach any other
    if pause := await _find(turn, answers, paused_turn):  # again, now that no other process can change it
        matched = match(pause, answers)
    elif cut_off and (pause := await cut_off.own_pause(turn) or await _closed_by(turn, cut_off)):
        matched = Matched()
    else:
        raise repeated or NoPause(
            "There is no open pause with these calls in this session, so nothing was run. "
            "Check the ids with `runtime.pending()`. It may also have been answered, expired, rewound or erased."
        )
    turn.go_on_with(_options_after(pause, given))
    turn.opens_with(resumes=pause.turn)
    turn.open_log(steerable=pause.has_model)
    turn.go_on_with(turn.options, await pause.rights.restore(turn.services, turn.binding))
    if cut_off:
        await keep_limits_of(turn, cut_off.handed_on_by)

    async with working(turn, asks_model=pause.has_model, keeps_key=False) as scope:
        # First, so that no call runs for a turn that could not go on to tell of it.
        loop = await assemble_loop(turn, scope) if pause.has_model else None
        release = Release(turn, scope, pause, matched)
        await release.check()
        keep_key(turn)
        try:
            await release.run(answered_by=given.get("sender"))
        finally:
            _conclude(turn, pause, release, loop.history if loop else None)
        if pause.unsettled:
            raise paused([entry.call for entry in pause.unsettled], pause.pending())
        if loop:
            # The calls had to run as the personality that made them, which has since handed the conversation on.
            to = (cut_off and cut_off.handed_to) or pause.hands_off_to
            if to and to != scope.policy.personality and not scope.handoffs:
                await hand_off(turn, scope, to, note="")
            await run_loop(turn, loop, cut_off)


async def _find(turn: RunningTurn, answers: Answers, paused_turn: str | None) -> Pause | None:
    binding = turn.binding
    pauses = await read_pauses(turn.services.store, session=binding.session, tenant=binding.tenant)
    return choose_pause(pauses, answers, paused_turn)


async def _closed_by(turn: RunningTurn, cut_off: CutOff) -> Pause | None:
    """What is left of a pause whose calls had all ended when its resume was cut off: its rights and its options."""
    for earlier in reversed(cut_off.turns):
        if record := await turn.services.store.record(turn.binding.session, RecordKind.RESUMED, earlier):
            return Pause.of(record)
    return None


def _options_after(pause: Pause, given: TurnOptions) -> TurnOptions:
    """The turn is the original sender's, and whoever answers cannot open it to others' steers."""
    options = {**pause.options, **({"approve": defer} if pause.defers else {}), **given, "sender": pause.rights.sender}
    if pause.options.get("steerable_by") == "sender":
        options["steerable_by"] = "sender"
    return cast(TurnOptions, options)


def _conclude(turn: RunningTurn, pause: Pause, release: Release, history: History | None) -> None:
    """With no await in it, so that the outcomes join the history in the batch that closes or updates the pause."""
    if ended := [entry for entry in pause.entries if entry.outcome and not entry.told]:
        warn_of_shortfalls(turn, ended)
        text = report(ended, still_held=len(pause.unsettled))
        if history:
            note = Text(text=f"{HEADING}\n{text}")
            history.add(Message(role="user", origin="runtime", parts=(note, *release.images), turn=turn.id))
        else:
            turn.give(text)
        for entry in ended:
            entry.told = True
            if entry.by and entry.quotes_approver:
                turn.journal.note_speaker(entry.by)
    if pause.unsettled:
        pause.resumed_in.append(turn.id)
        pause.save(turn.journal)
        announce(turn, pause, [entry for entry in release.newly_held if entry.outcome is None])
    else:
        pause.delete(turn.journal)
        if pause.has_model and turn.options.get("key"):
            left = msgspec.to_builtins(evolve(pause, entries=[], digests={}))
            turn.journal.put_record(
                StoredRecord(session=pause.session, kind=RecordKind.RESUMED, key=turn.id, turn=turn.id, data=left)
            )
