"""The view of a script that is being replayed: a dry run whose changes still meet the guards."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from attrs import evolve

from ...script.view import ViewRequest
from ...tools.held_calls import HeldCall
from ..changes.change import Change
from .change_lists import log_changes
from .held_changes import TOOL
from .workspace_view import WorkspaceView


class RehearsedView(WorkspaceView):
    """`changed_before` are the files that the script changed when it ran for real.

    Writing them again changes nothing if they are still as it left them, and the guards must see them all the same.
    """

    def __init__(self, request: ViewRequest, changed_before: Sequence[str]) -> None:
        super().__init__(evolve(request, write=False))
        self._is_dry_run, self._changed_before = request.write is False, changed_before

    async def finish(self, damaged: Collection[str]) -> dict[str, Any] | None:
        remarks = self._settlement.remarks.copy()
        lists = await super().finish(damaged)
        if self._is_dry_run or not lists:
            return lists
        self._settlement.remarks = remarks  # the model did not ask for a dry run
        paths = [self._ctx.files.confine(path, write=True, from_script=True) for path in self._changed_before]
        changes = {path: Change(path, "write", None, source=path) for path in map(self._ctx.files.real, paths)}
        admitted = await self._guard.admit_changes(list((changes | self._draft.changes).values()))
        log_changes(self._guard, lists)
        if reasons := [*admitted.reasons_to_wait, *self._settlement.reasons_to_wait]:
            parent = self._request.origin.parent_id
            args = json.dumps({"changes": []})
            held = HeldCall(
                call_id=f"{parent}#files", tool=TOOL, args_json=args, reason=reasons[0], parent_id=parent, in_line=True
            )
            self.scope.held.add(held)
        return None
