"""Runs the held calls of a pause that have been answered: in order, at most once, and through the one dispatch path.

The turn holds the session's lease, so no other resume runs meanwhile. That a call has started is committed before it
runs, and its outcome goes with the next commit. A call that a later resume finds started has an unknown outcome.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from attrs import evolve

from ...errors import EthosError, Mistake
from ...providers import Image
from ...script import RUN_CODE
from ...store import RecordKind
from ...text import clip
from ...tools import Approval, ToolError, ToolResult
from ...tools.approval import edit_note, filtered_answer
from ...tools.dispatch.dispatcher import NEVER_RAN
from ...tools.dispatch.guards import FromScript
from ...tools.held_calls import PENDING, HeldCall, HeldCalls, Released, json_to_hold
from ...tools.preview import preview_args
from ...tools.scope import Scope
from ..rights import Rights, RightsRefused
from ..turn.state import RunningTurn
from .answers import Matched
from .pause import digests_for, entries_for, expiry, paths_changed_by
from .record import DENIED, HeldOutcome, Pause, PauseEntry
from .report import EXPIRED, HELD_AGAIN, NOT_RUN, UNKNOWN, settle

_SCRIPT_RESULT_CHARS = 4_000
_DENIAL_CHARS = 2_000


class Release:
    """One resume's pass over a pause."""

    def __init__(self, turn: RunningTurn, scope: Scope, pause: Pause, answers: Matched) -> None:
        self._turn, self._scope, self._pause, self._answers = turn, scope, pause, answers
        self._expired = pause.is_expired
        # The files that have changed since the calls which would change them were held.
        self._conflicts: set[str] = set()
        # The images in the results, which the store's record does not keep.
        self.images: list[Image] = []
        # What the calls that ran have held in their turn.
        self.newly_held: list[PauseEntry] = []
        # How far each entry had come when it was last stored.
        self._stored: list[object] = []

    async def check(self) -> None:
        """Raises if this runtime could not run what is approved, so that no approval is used up by such a mistake."""
        for entry in () if self._expired else self._pause.unsettled:
            call, approval = entry.call, self._answers.approvals.get(entry.call.call_id)
            if entry.started or not (approval.approved if approval else entry.approved):
                continue
            scope = await self._scope_for(call)
            if call.files is not None:
                continue
            if (tool := scope.policy.tools.get(call.tool)) is None:
                if call.tool in (*self._turn.services.policies.catalog.tools, RUN_CODE):
                    continue  # it has been taken from the personality on purpose, and the call is refused
                raise RightsRefused(
                    f"This runtime has no tool {call.tool}, so nothing was run. "
                    "Answer from one that has it, or deny the call."
                )
            if self._pause.had_deps and scope.deps is None and tool.takes_context:
                raise Mistake(f"The paused turn had `deps`, which {call.tool} may need. Give them again, as `deps=`.")
            if approval and approval.args is not None:
                try:
                    json_to_hold(tool.check(dict(approval.args))[0], scope.masker)
                except ToolError as error:
                    raise Mistake(f"The approval's args cannot be used, so nothing was run. {error.message}") from None

    async def run(self, answered_by: str | None) -> None:
        for entry in self._pause.unsettled:
            if entry.started:
                settle(self._turn, entry, UNKNOWN)
            elif self._expired:
                settle(self._turn, entry, EXPIRED)
            elif approval := self._answers.approvals.get(entry.call.call_id):
                by, entry.approved_for = approval.by or answered_by, approval.scope
                entry.approved, entry.by = approval.approved, by and self._scope.masker.mask(str(by))
                if approval.args is not None:
                    await self._edit(entry, approval.args)

        before = self._pause.digests
        self._conflicts = {path for path, now in (await self._digests()).items() if before.get(path, now) != now}

        stopped = blocked = False
        for entry in self._pause.entries:  # which may grow on the way
            if entry.outcome is None:
                await self._advance(entry, stopped=stopped, blocked=blocked)
            if entry.outcome:
                stopped |= entry.outcome.kind != "ran" and entry.outcome != HELD_AGAIN
            else:
                blocked |= entry.call.kind == "approval" or entry.call.in_line
        # What the calls that ran have changed is no conflict for those that are left.
        before |= {path: now for path, now in (await self._digests()).items() if path not in self._conflicts}
        self._scope.raise_if_stopped()

    async def _edit(self, entry: PauseEntry, given: Mapping[str, Any]) -> None:
        scope = await self._scope_for(entry.call)
        tool = scope.policy.tools.get(entry.call.tool)
        if tool and (args := tool.check(dict(given))[0]) != entry.call.args:
            entry.edit = edit_note(entry.call.args, args, scope.masker)
            entry.edited_args = preview_args(args, scope.masker)
            entry.call = evolve(entry.call, args_json=json_to_hold(args, scope.masker))

    def _store_progress(self) -> None:
        pause, journal = self._pause, self._turn.journal
        now: list[object] = [(entry.started, entry.outcome, entry.call.kind) for entry in pause.entries]
        changed = [place for place, (old, new) in enumerate(zip(self._stored, now, strict=False)) if old != new]
        # An approver's words go only into the pause's own record, where they are erased when that person is forgotten.
        if pause.steps is None or not self._stored or any(pause.entries[place].quotes_approver for place in changed):
            pause.save(journal, steps_follow=True)
        else:
            pause.save_step(journal, changed)
        self._stored = now

    async def _digests(self) -> dict[str, str | None]:
        return await digests_for((entry.call for entry in self._pause.unsettled), self._scope.policy)

    async def _advance(self, entry: PauseEntry, *, stopped: bool, blocked: bool) -> None:
        """`stopped`: an earlier call has ended without running well. `blocked`: an earlier one is still to come."""
        call_id = entry.call.call_id
        approval = self._answers.approvals.get(call_id)
        if entry.call.kind == "result":  # it has run already, so the order has no say
            if result := self._answers.results.get(call_id):
                await self._dispatch(entry, Released(result))
        elif stopped:
            settle(self._turn, entry, NOT_RUN)
        elif approval and not approval.approved:
            settle(self._turn, entry, await self._denial(approval))
        elif blocked or not entry.approved:
            return
        elif changed := self._conflicts.intersection(paths_changed_by(entry.call, self._scope.policy)):
            name = self._scope.policy.files.display(min(changed))
            conflict = ToolResult.failure("conflict", f"{name} changed while this call was held, so it was not run.")
            settle(self._turn, entry, HeldOutcome(kind="failed", text=conflict.text))
        else:
            released = Released(reason=entry.call.reason, scope=entry.approved_for, is_edited=bool(entry.edit))
            await self._dispatch(entry, released)

    async def _denial(self, approval: Approval) -> HeldOutcome:
        words = approval.message and await filtered_answer(self._scope, str(approval.message))
        return evolve(DENIED, text=clip(self._scope.masker.mask(words), _DENIAL_CHARS)) if words else DENIED

    async def _dispatch(self, entry: PauseEntry, released: Released) -> None:
        turn, call, held_calls = self._turn, entry.call, HeldCalls()
        ended: list[ToolResult] = []

        def keep(result: ToolResult) -> None:
            ended.append(result)
            turn.released[call.call_id] = result.text

        try:
            scope = evolve(await self._scope_for(call), held=held_calls)
        except EthosError as error:
            return settle(turn, entry, HeldOutcome(kind="failed", text=str(error)))
        try:
            entry.started = released.result is None
            self._store_progress()
            await turn.journal.commit()
        except BaseException:
            entry.started = False
            raise

        origin = None
        if call.number is not None and call.parent_id:
            origin = FromScript(parent_id=call.parent_id, waiting=nullcontext, number=call.number)
        try:
            if origin and call.files is not None:
                ended.append(await self._apply_files(scope, entry, evolve(origin, approved=True)))
            else:
                dispatch = turn.services.dispatcher.dispatch
                await dispatch(scope, call.tool, call.args, call.call_id, origin, released=released, on_end=keep)
            held_calls.put_in_order([call.call_id])
            held_again = await entries_for(turn, held_calls, self._pause.turn)
        except BaseException:
            if ended and ended[0] is NEVER_RAN:  # it stays approved, for the next resume
                entry.started = False
            elif entry.started:
                settle(turn, entry, self._outcome_of(call, ended[0]) if ended and not held_calls.calls else UNKNOWN)
            raise

        self.newly_held += held_again
        if held_again and held_again[0].call.call_id == call.call_id:  # it has raised Deferred
            entry.call, entry.started = evolve(call, kind="result", reason=held_again[0].call.reason), False
            entry.approved, self.newly_held[-1] = False, entry
            return None
        waits_itself = held_again and ended[0].code == PENDING
        settle(turn, entry, HELD_AGAIN if waits_itself else self._outcome_of(call, ended[0]))
        if held_again:
            self._insert_after(entry, held_again, call.rights)
        return None

    def _insert_after(self, entry: PauseEntry, held: list[PauseEntry], rights: dict[str, Any] | None) -> None:
        """An approved script or delegation has held calls that nobody has seen, which makes this a new pause.

        It takes this turn's id, so that an answer which is sent twice cannot approve them.
        """
        pause = self._pause
        for new in held:
            new.call = evolve(new.call, rights=new.call.rights or rights)
        place = next(index for index, other in enumerate(pause.entries) if other is entry) + 1
        pause.entries[place:place] = held
        pause.drop_steps(self._turn.journal)
        self._turn.journal.delete_record(RecordKind.PAUSE, pause.turn)
        pause.turn, pause.resumed_in, pause.expires = self._turn.id, [], expiry(self._turn)
        pause.save(self._turn.journal)

    def _outcome_of(self, call: HeldCall, result: ToolResult) -> HeldOutcome:
        text = result.text.replace("\0", "\ufffd")
        if call.number is None:
            self.images += result.images
        else:
            text = clip(text, _SCRIPT_RESULT_CHARS)
        if result.code == "interrupted":
            return UNKNOWN
        if result.code == "timeout":  # it may have done its work before it was stopped
            return HeldOutcome(kind="unknown", text=text)
        return HeldOutcome(kind="failed" if result.is_error and result.code != PENDING else "ran", text=text)

    async def _scope_for(self, call: HeldCall) -> Scope:
        """A delegated turn's call runs under that turn's rights and this one's, as it would have then."""
        scope, services = self._scope, self._turn.services
        if call.rights is None:
            return scope
        rights = Rights.from_json(call.rights)
        personality = rights.find_personality(services, self._turn.binding)
        lost = set(self._pause.rights.rules.tools).difference(scope.policy.tools)
        ceiling = evolve(scope.policy.rules, tools=tuple(set(rights.rules.tools) - lost)) & rights.rules
        policy = await services.policies.derive(
            personality, self._turn.binding.workspace, ceiling, self._turn.attachments
        )
        return evolve(scope, policy=policy, personality=personality, depth=scope.depth + 1)

    async def _apply_files(self, scope: Scope, entry: PauseEntry, origin: FromScript) -> ToolResult:
        from ...workspace.view.held_changes import apply_held  # a runtime that runs no script never loads it

        content = b""
        if entry.files_key:
            record = await self._turn.services.store.record(scope.session, RecordKind.PAUSE_FILES, entry.files_key)
            content = (record and record.blob) or b""
        try:
            return await apply_held(scope, self._turn.services.dispatcher.guards, origin, entry.call, content)
        except ToolError as error:
            return ToolResult.failure(error.code, scope.masker.mask(f"{error.message} No file was changed."))
