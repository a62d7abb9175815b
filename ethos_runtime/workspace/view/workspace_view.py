"""One script's view, from its first question to the changes that it leaves."""

import errno
import os
import time
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import msgspec
from attrs import evolve

from ...concurrency import settle
from ...errors import describe
from ...sandbox import SandboxError
from ...script.view import ViewRequest
from ...threads import in_thread
from ...tools import ToolCall, ToolContext, ToolError
from ...tools.files.confinement import within
from ...tools.scope import Scope
from ..changes.draft import Draft
from ..phrases import counted, first_few
from ..search.globs import is_literal
from ..search.list_tools import glob
from . import entries, limits
from .ahead import Ahead, Kind
from .guard import LISTING_TOOLS, WRITING_TOOLS, FileGuard
from .known_files import KnownFiles, Send
from .reports import Query, Reported
from .settlement import Settlement

_REFUSALS = ("not_available", "tool_blocked", "path_escape")
_NAMES_PER_QUERY = 5_000
_FAILURES_KEPT = 1_000


class MirrorQuestion(msgspec.Struct):
    """What the mirror asks. With `quiet`, it has another way to go on after a refusal."""

    op: Literal["stat", "list", "read", "claim", "ahead", "used", "forgotten", "failed", "withheld", "changed"]
    path: str = ""
    kind: Kind = "read"
    # What the script has used, since the last question, of what was sent ahead.
    listed: list[str] = []
    read: list[str] = []
    quiet: bool = False
    look: bool = False
    follow: bool = True
    count: int = 0
    cause: str = ""
    changes: Annotated[list[Reported], msgspec.Meta(max_length=1_000)] = []


class WorkspaceView:
    """The implementation of `script.view.ScriptView`, where each method is described.

    Its parts are made at first use, so that a script which touches no file and calls no tool pays for none.
    """

    def __init__(self, request: ViewRequest) -> None:
        self._request, self._started_ns, self._is_used = request, time.time_ns(), False
        tools = request.scope.policy.builtin_tools
        self.write = not tools.isdisjoint(WRITING_TOOLS)
        self.blind = "read_file" not in tools and tools.isdisjoint(LISTING_TOOLS)
        self.looks_ahead = not self.blind and request.guards.may_pass_unseen(request.scope)
        self._questions = limits.Allowance(limits.MAX_QUESTIONS, "ask about files {} times")
        self._query: Query | None = None
        self._failures: dict[str, str] = {}
        # Why the script's changes could not be taken from the sandbox.
        self._uncollected: ToolError | None = None
        self._remarks: list[str] = []
        self._ahead: Ahead | None = None
        self._told_withheld: set[str] = set()
        self.files: Sequence[str] = []

    @cached_property
    def _draft(self) -> Draft:
        self._is_used = True  # every other part needs this one
        return Draft(self._request.scope.policy.files, self._request.source)

    @cached_property
    def scope(self) -> Scope:
        policy = self._request.scope.policy
        return evolve(self._request.scope, policy=evolve(policy, files=evolve(policy.files, overlay=self._draft)))

    @cached_property
    def _ctx(self) -> ToolContext[Any]:
        parent = self._request.origin.parent_id
        return ToolContext(self.scope, tool="run_code", call_id=parent, parent_id=parent)

    @cached_property
    def _guard(self) -> FileGuard:
        return FileGuard(self.scope, self._request.guards, self._request.origin)

    @cached_property
    def _known(self) -> KnownFiles:
        return KnownFiles(self._ctx, self._guard, self._draft, self._started_ns)

    @cached_property
    def _settlement(self) -> Settlement:
        return Settlement(self._request, self._ctx, self._guard, self._known, self._draft)

    async def choose_files(self, patterns: Sequence[str]) -> None:
        files = self._ctx.files
        chosen: dict[str, None] = {}
        for pattern in patterns:
            absolute = files.confine(pattern, from_script=True) if is_literal(pattern) else ""
            if absolute and not os.path.isdir(absolute):  # one file needs no right to list
                await self._guard.admit("read_file", path=pattern)
                found = [self._name_of(absolute)] if os.path.exists(absolute) else []
            else:
                await self._guard.admit_listing("")
                found = await in_thread(partial(self._names_matching, pattern))
            if not found:
                raise ToolError("not_found", f"No file matches {pattern!r} in `files`. Patterns start at the root.")
            chosen.update(dict.fromkeys(found))
        limits.Allowance(limits.MAX_FILES, "read {} files").spend(len(chosen))
        self.files = list(chosen)

    def connect(self, query: Query) -> None:
        self._query = query

    async def answer(self, question: object, send: Send) -> dict[str, Any]:
        asked = MirrorQuestion("stat", quiet=True)
        try:
            asked = msgspec.convert(question, MirrorQuestion)
            self._questions.spend(1 + len(asked.path) // limits.CHARS_PER_QUESTION)
            if self._ahead:
                self._ahead.note_used(asked.listed, asked.read)
            return await self._answer(asked, entries.check_name(asked.path), send) | self._newly_withheld()
        except ToolError as error:
            code = "EACCES" if error.code in _REFUSALS else "EFBIG" if error.code == "too_large" else "EIO"
            message = error.message
        except OSError as error:
            code, message = errno.errorcode.get(error.errno or 0, "EIO"), error.strerror or describe(error)
        except (msgspec.ValidationError, SandboxError, UnicodeError) as error:
            code, message = "EIO", str(error)[:300]
        message = self._ctx.mask(message).rstrip(".")
        path = asked.path[:4096] or "."
        if asked.op == "changed":
            self._uncollected = ToolError("too_large" if code == "EFBIG" else "io_error", f"{message}.")
        elif not asked.quiet:
            self._note_failure(path, message)
        return {"errno": code, "error": message}

    async def unapplied_change(self, call: ToolCall) -> str | None:
        if not (names := self._names_in(call)):
            self._settlement.note_other_call(call)
            return None
        if call.effect.sends_file:
            self._settlement.wanted.update(names)
            if drafted := [name for name in names if entries.absolute(self._ctx.files, name) in self._draft.changes]:
                return drafted[0]
        elif not self.write:
            return None
        changed = self._query and await self._query({"op": "first_change", "paths": names})
        return None if changed is None else str(changed)[:300]

    def waits_instead(self, call: ToolCall, reason: str) -> bool:
        if is_drafted := self._is_file_tool(call) and not call.read_only:
            self._settlement.reasons_to_wait[reason] = None
        return is_drafted

    async def check_again(self, call: ToolCall) -> None:
        self._known.in_step_since = time.time_ns()
        if self._query is None:
            return
        if self._ahead:
            await self._query({"op": "forget_ahead"})
        if self._known.is_untouched:
            return
        names = self._names_in(call) or [""]
        stale, relist = await in_thread(partial(self._known.outdated, names))
        while stale or relist:
            batch, stale = stale[-_NAMES_PER_QUERY:], stale[:-_NAMES_PER_QUERY]
            forgotten = self._known.forget(batch)
            kept = await self._query({"op": "forget", "stale": batch, "relist": relist[:_NAMES_PER_QUERY]})
            relist = relist[_NAMES_PER_QUERY:]
            # What the script has changed too stays as it was shown, and so ends as a conflict.
            stay = set(map(str, kept)) if isinstance(kept, list) else set()
            self._known.shown.update({name: before for name, before in forgotten.items() if name in stay})

    async def finish(self, damaged: Collection[str]) -> dict[str, Any] | None:
        if self._uncollected:
            raise self._uncollected
        return await self._settlement.finish(damaged) if self._is_used or self._request.write is not None else None

    def notes(self) -> list[str]:
        if not self._is_used:
            return []
        remarks = self._remarks + self._settlement.remarks
        if withheld := sorted(map(self._ctx.files.display, self._draft.withheld.copy())):
            advice = "A script that names such a file is put to the user."
            remarks.append(f"Left out of its listings, as they may hold credentials: {first_few(withheld)}. {advice}")
        if not self._failures:
            return remarks
        name, message = next(iter(self._failures.items()))
        first = f"{name[:200]}: {message}."
        many = counted(len(self._failures), "path") + (" or more" if len(self._failures) >= _FAILURES_KEPT else "")
        return [f"{many} could not be read or listed. The first was {first}", *remarks]

    @property
    def summary(self) -> str | None:
        return self._settlement.summary if self._is_used else None

    @property
    def may_have_changes(self) -> bool:
        return bool(self._draft) or (self.write and not self._known.is_untouched) or self._request.write is True

    def stop(self) -> None:
        self._query = None

    async def aclose(self) -> None:
        if not self._is_used:
            return
        self._ctx.cancelled = True
        self._guard.flush_log()
        if not self._draft.close_if_unused():
            await settle([in_thread(self._draft.close)])

    async def _answer(self, asked: MirrorQuestion, name: str, send: Send) -> dict[str, Any]:
        self._request.on_use()
        match asked.op:
            case "ahead" if self._draft:  # changes through tools are rare, and not worth following there
                return {"no_more": True}
            case "ahead":
                self._ahead = self._ahead or Ahead(self._ctx, self._guard, self._known, self._request.listings)
                return await self._ahead.send(asked.kind, name, send)
            case "stat":
                return await self._known.stat(name, follow=asked.follow)
            case "list":
                return await self._known.list_folder(name, send)
            case "claim":
                return await self._known.claim(name, look=asked.look, follow=asked.follow)
            case "read":
                return await self._known.read(name, send)
            case "forgotten":
                self._ahead = None
            case "failed":
                self._note_failure(name or ".", asked.cause)
            case "withheld":
                self._remarks[:] = [
                    f"Some files or folders ({asked.count:,}), such as {name[:200]}, were not copied in, so bash, js "
                    "and other programs could not read or change them. Name those that are needed in `files`."
                ]
            case "changed":
                self._request.on_end()
                if self._query:
                    await self._settlement.take(asked.changes, self._query)
        return {}

    def _names_matching(self, pattern: str) -> list[str]:
        """The files that a glob matches, less those with credentials. It blocks."""
        files, names = self._ctx.files, []
        for absolute in map(files.absolute, glob(self._ctx, pattern, respect_gitignore=False).data["paths"]):
            if files.is_credential(files.real(absolute)):
                self._draft.withheld.add(absolute)
            else:
                names.append(self._name_of(absolute))
        return names

    def _name_of(self, absolute: str) -> str:
        return entries.check_name(self._ctx.files.display(absolute).removeprefix("./"))

    def _newly_withheld(self) -> dict[str, list[str]]:
        """What listings have left out is still there for a program that looks by name, or git would call it deleted."""
        if len(self._draft.withheld) == len(self._told_withheld):
            return {}
        new = self._draft.withheld - self._told_withheld
        self._told_withheld |= new
        return {"not_listed": [os.path.basename(path).lower() for path in new]}

    def _note_failure(self, path: str, message: str) -> None:
        if path not in self._failures and len(self._failures) < _FAILURES_KEPT:
            self._failures[path] = message[:300]
            self._guard.log("refused", path)

    def _names_in(self, call: ToolCall) -> list[str]:
        """The names in the view that a workspace tool's call is about. Other tools have none."""
        if not self._is_file_tool(call):
            return []
        files, names = self._ctx.files, set()
        for path in [named.path for named in call.named_paths] or ["."]:
            absolute = files.absolute(path)
            for form, root in ((absolute, str(files.root)), (files.real(absolute), files.real_root)):
                if within(form, root) or within(root, form):
                    names.add(form[len(root) :].lstrip("/"))
        return sorted(names)

    def _is_file_tool(self, call: ToolCall) -> bool:
        return call.effect.on == "files" and self._guard.has(call.tool)
