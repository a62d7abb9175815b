"""The end of a turn that has held calls: they become a pause if its work ended well, and are dropped if not."""

from __future__ import annotations

import math
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from attrs import evolve

from ...events import Notice, PendingEvent
from ...store import RecordKind, StoredRecord
from ...threads import in_thread
from ...tools import Policy, ToolError
from ...tools.held_calls import HeldCall, HeldCalls, Pending, defer
from ...tools.preview import preview_args
from ...tools.scope import Scope
from ..options import for_storing
from ..rights import Rights
from ..turn.end import Paused
from ..turn.state import RunningTurn
from .record import Pause, PauseEntry


def paused(calls: Sequence[HeldCall], pending: Sequence[Pending]) -> Paused:
    return Paused(f"Waiting for an answer to {_counted(calls)}.", pending)


@asynccontextmanager
async def pausing(turn: RunningTurn) -> AsyncIterator[None]:
    """Around a turn's work. Raises Paused if that returns with calls held."""
    assert turn.scope
    scope = turn.scope
    try:
        yield
        if not scope.held.calls:
            return
        if turn.parent:
            _hand_to_parent(scope, turn.parent.scope.held, turn.parent.call_id)
            pending = []
        else:
            pending = (await _store(turn, turn.scope)).pending()
    except BaseException:
        if scope.held.calls:
            _tell_of_dropped(turn, scope.held.calls)
        raise
    raise paused(scope.held.calls, pending)


async def entries_for(turn: RunningTurn, held_calls: HeldCalls, paused_turn: str) -> list[PauseEntry]:
    """Stores the bytes of the held calls' files ahead of the pause, since a large batch holds up other sessions."""
    entries = [PauseEntry(call=call) for call in held_calls.calls]
    for entry in entries:
        if content := held_calls.contents.get(entry.call.call_id):
            entry.files_key = secrets.token_hex(8)
            record = StoredRecord(
                session=turn.binding.session,
                kind=RecordKind.PAUSE_FILES,
                key=entry.files_key,
                tenant=turn.binding.tenant,
                turn=paused_turn,
                sender=turn.context.sender,
                blob=content,
            )
            await turn.services.store.put_record(record)
    return entries


def expiry(turn: RunningTurn) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=turn.services.config.limits.pause_timeout_s)


def announce(turn: RunningTurn, pause: Pause, entries: Sequence[PauseEntry]) -> None:
    for call in (entry.call for entry in entries):
        turn.journal.emit(
            PendingEvent,
            call_id=call.call_id,
            parent_id=call.parent_id,
            tool=call.tool,
            args=preview_args(call.args, turn.masker),
            reason=call.reason,
            kind=call.kind,
            grounds=list(call.grounds),
            expires=pause.expires.isoformat(timespec="seconds").replace("+00:00", "Z"),
        )


async def _store(turn: RunningTurn, scope: Scope) -> Pause:
    program = turn.services.program
    given_in_code = [f"the turn's `{name}`" for name in ("deps", "output") if turn.options.get(name) is not None]
    pause = Pause(
        session=scope.session,
        turn=turn.id,
        entries=await entries_for(turn, scope.held, turn.id),
        digests=await digests_for(scope.held.calls, scope.policy),
        expires=expiry(turn),
        rights=Rights.of(scope),
        has_model=turn.hold.history is not None,
        defers=scope.approve is defer,
        hands_off_to=next(iter(scope.handoffs), None),
        had_deps=scope.deps is not None,
        options=for_storing(turn.options, turn.masker),
        program=evolve(program, own_parts=(*program.own_parts, *given_in_code)),
    )
    pause.save(turn.journal)
    due = pause.expires.timestamp()
    turn.journal.remember(pause_due=min(due, turn.journal.state.get("pause_due") or due))
    announce(turn, pause, pause.entries)
    return pause


def _hand_to_parent(child: Scope, held_calls: HeldCalls, parent_id: str) -> None:
    """A person answers the outermost turn, so a child's calls join its own. They keep the child's rights."""
    rights = Rights.of(child).to_json()
    for call in child.held.calls:
        call_id = f"{child.session.rpartition('/')[2]}/{call.call_id}"  # a child's ids are unique only in its session
        held_calls.add(evolve(call, call_id=call_id, parent_id=parent_id, rights=call.rights or rights))
        if call.call_id in child.held.contents:
            held_calls.contents[call_id] = child.held.contents[call.call_id]


def _tell_of_dropped(turn: RunningTurn, calls: Sequence[HeldCall]) -> None:
    message = f"The turn ended before it could pause, so nothing is held. Dropped: {_counted(calls)}."
    turn.journal.emit(Notice, kind="pause", message=message)
    if turn.hold.history:
        turn.hold.history.tell_model(f"{message} Whatever it reported as pending will have no outcome.")


def _counted(calls: Sequence[HeldCall]) -> str:
    tools = Counter(call.tool for call in calls)
    named = ", ".join(tool if len(calls) == 1 else f"{number} {tool}" for tool, number in tools.most_common(8))
    return f"{len(calls)} held call{'' if len(calls) == 1 else 's'} ({named}{', …' if len(tools) > 8 else ''})"


def paths_changed_by(call: HeldCall, policy: Policy) -> list[str]:
    """Absolute paths. Nothing is known of what other tools change, the shell among them."""
    tool = policy.tools.get(call.tool)
    if tool is None or tool.effect.on != "files" or tool.read_only:
        return []
    paths = []
    for path, _ in tool.paths_in(call.args):
        with suppress(ToolError):  # the tool will refuse it
            paths.append(policy.files.confine(path, write=True))
    return paths


async def digests_for(calls: Iterable[HeldCall], policy: Policy) -> dict[str, str | None]:
    """What is now at each path that these calls would change."""
    paths = {path for call in calls for path in paths_changed_by(call, policy)}
    return await in_thread(partial(_digests, paths)) if paths else {}


def _digests(paths: Iterable[str]) -> dict[str, str | None]:
    from ...workspace.changes.change import hashed_version_at

    found: dict[str, str | None] = {}
    for path in paths:
        try:
            version = hashed_version_at(path, math.inf)
            found[path] = version and (version.digest or version.kind)
        except OSError:
            found[path] = "unreadable"
    return found
