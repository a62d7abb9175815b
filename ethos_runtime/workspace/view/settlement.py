"""What becomes of a script's changes once it has succeeded: they are applied, held, only listed, or scratch."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...script.view import ViewRequest
from ...threads import in_thread
from ...tools import ToolCall, ToolContext, ToolError
from ...tools.dispatch.guards import describe_call
from ...tools.files.confinement import os_errors
from ...tools.held_calls import MustWait
from ...tools.stopwatch import Stopwatch
from ..arguments import Context
from ..changes.change import Change, Conflict
from ..changes.draft import Draft
from ..phrases import first_few
from . import entries
from .change_lists import listed, log_steps, steps_for, summary
from .guard import WRITING_TOOLS, FileGuard
from .known_files import KnownFiles
from .reports import Query, Reported, Reports
from .translation import Translation

_LISTED_FOR_APPROVAL = 100


class Settlement:
    """`summary` tells of changes that were applied, and `remarks` of whatever fell short."""

    def __init__(self, request: ViewRequest, ctx: Context, guard: FileGuard, known: KnownFiles, draft: Draft) -> None:
        self._request, self._ctx, self._guard, self._draft = request, ctx, guard, draft
        self._known, self._reports = known, Reports(draft)
        self.may_write = any(map(guard.has, WRITING_TOOLS))
        # Why the changes must wait for a pause to be answered, if they must.
        self.reasons_to_wait: dict[str, None] = {}
        # The names that the script has asked to send.
        self.wanted: set[str] = set()
        self._scratch: dict[str, bytes | None] = {}
        self._room = ctx.files.options.max_attachment_bytes
        self._other_calls: dict[str, None] = {}
        self.summary: str | None = None
        self.remarks: list[str] = []

    def note_other_call(self, call: ToolCall) -> None:
        """For a call of a tool that knows nothing of the draft."""
        if not call.read_only:
            self._other_calls[call.tool] = None
        for value in call.args.values() if self._draft and len(self.remarks) < 3 else ():
            with suppress(ToolError):  # it is no path
                if isinstance(value, str) and self._ctx.files.absolute(value) in self._draft.changes:
                    cause = "A script's changes reach the disk only when it ends"
                    self.remarks.append(f"{cause}, so {call.tool} may have seen {value} as it was before.")

    async def take(self, reported: Sequence[Reported], query: Query) -> None:
        """Some of what the script has changed, while the sandbox can still be asked for the contents."""
        self._reports.note(reported)
        files = [report for report in reported if report.kind == "file"]
        if self.may_write:
            await self._reports.stage(files, query)
        elif self._guard.has("send_file"):
            for file in files:
                await self._keep_for_sending(file, query)

    async def finish(self, damaged: Collection[str]) -> dict[str, Any] | None:
        """Gives the lists of what has changed, or of what would have. Raises ToolError, with nothing changed."""
        reported = self._reports.reported
        if unfetched := [report.path for report in reported if report.kind == "unfetched"]:
            message = f"A program moved or unlocked what was never copied in: {first_few(unfetched)}."
            raise ToolError("invalid_input", f"{message} Name it in `files`.")
        if reported and not self.may_write:
            self._tell_of_scratch(reported)
        elif folders := [report.path or "." for report in reported if report.kind == "folder_mode"]:
            self.remarks.append(f"A script cannot change a folder's permissions. Unchanged: {first_few(folders)}.")
        try:
            with os_errors("The workspace"):
                if reported and self.may_write:
                    await self._add_own_changes(damaged)
                return await (self._list_dry_run() if self._request.write is False else self._apply())
        except Conflict as conflict:
            message = f"{conflict.names} changed on the host while the script ran. Run the script again."
            raise ToolError("conflict", message) from None

    async def _add_own_changes(self, damaged: Collection[str]) -> None:
        from ..changes.turn_commit import refuse_harm, uninterrupted

        translation = Translation(self._ctx.files, self._known, self._draft, self._reports.staged, damaged)
        changes = await uninterrupted(self._ctx, partial(translation.changes, self._reports.reported))
        await uninterrupted(self._ctx, partial(refuse_harm, self._ctx, changes))
        if self._request.write is not False:
            changes, reasons, left = await self._guard.admit_changes(changes)
            self.reasons_to_wait |= dict.fromkeys(reasons)
            if left:
                self.remarks.append(f"An empty folder is made only with mkdir in the toolset: {first_few(left)}.")
        await uninterrupted(self._ctx, partial(self._draft.add, changes))

    async def _list_draft(self) -> dict[str, Any]:
        return await in_thread(lambda: listed(self._ctx.files, steps_for(self._draft.changes.values())))

    async def _list_dry_run(self) -> dict[str, Any]:
        lists = await self._list_draft()
        if would := summary(lists):
            self.remarks.append(f"This was a dry run, so no file has changed. It would have {would}.")
        if self._other_calls:
            self.remarks.append(f"A dry run covers only files, so these did run: {first_few(list(self._other_calls))}.")
        return lists | {"dry_run": True}

    async def _apply(self) -> dict[str, Any] | None:
        changes = list(self._draft.changes.values())
        if not changes:
            self.summary = "No file was changed." if self._request.write else None
            return listed(self._ctx.files, []) if self._request.write else None
        if self.reasons_to_wait:
            from ..changes.turn_commit import reasons_to_confirm

            # A resume asks nothing more, so whoever answers must hear these now.
            reasons = await in_thread(partial(reasons_to_confirm, self._ctx, changes))
        else:
            try:
                return await self._commit(changes)
            except MustWait as wait:
                reasons = [wait.reason]
        from .held_changes import hold_changes

        await hold_changes(self._ctx, self._draft, [*reasons, *self.reasons_to_wait])
        pending = summary(await self._list_draft())
        self.remarks.append(f"No file has changed yet. These changes are pending: {pending}.")
        self._draft.changes.clear()
        return None

    async def _commit(self, changes: list[Change]) -> dict[str, Any]:
        from ..changes.turn_commit import commit_in_turn, uninterrupted

        scope, origin = self._request.scope, self._request.origin
        shown = [
            {"path": self._ctx.files.display(one.path), "action": one.action} for one in changes[:_LISTED_FOR_APPROVAL]
        ]
        args = {"changes": shown, "count": len(changes)}
        call = describe_call(scope, "apply_changes", args, f"{origin.parent_id}#files", origin)
        confirm = partial(self._request.guards.confirm, scope, call, Stopwatch(origin.stopwatch))
        ctx: Context = ToolContext(scope, call_id=origin.parent_id, parent_id=origin.parent_id, confirm=confirm)
        committed = await uninterrupted(ctx, partial(commit_in_turn, ctx, changes, self._draft.stage))
        self._draft.changes.clear()
        lists = await log_steps(self._guard, ctx.files, committed.steps)
        self.summary = f"Files: {done}." if (done := summary(lists)) else "No file was changed."
        self.remarks += committed.remarks
        return lists

    async def _keep_for_sending(self, file: Reported, query: Query) -> None:
        files = self._ctx.files
        real = files.real(entries.absolute(files, entries.check_name(file.path)))
        is_wanted = file.path in self.wanted
        fits = file.size <= (files.options.max_attachment_bytes if is_wanted else self._room)
        self._scratch[real] = await self._reports.load(file, query) if fits else None
        self._room -= file.size if fits and not is_wanted else 0

    def _tell_of_scratch(self, reported: Sequence[Reported]) -> None:
        names = [report.path for report in reported if report.kind != "folder"] or [reported[0].path]
        advice = " send_file can still send what it made, until this turn ends." if self._scratch else ""
        cause = "This personality may not write files"
        self.remarks.append(f"{cause}, so the script's changes were only scratch: {first_few(names)}.{advice}")
        kept = self._request.scope.shared.scratch_files
        kept |= self._scratch
        # The newest stay, within the memory that two attachments may take.
        room = 2 * self._ctx.files.options.max_attachment_bytes
        for path in reversed(kept):
            if (room := room - len(kept[path] or b"")) < 0 and path not in self._scratch:
                kept[path] = None
