"""The calls that wait for an answer now: those that pauses hold, and those for which a running turn has stopped."""

from datetime import datetime
from typing import Any, Literal

from attrs import asdict, frozen

from ..eventlog.reader import read_events
from ..events import ApprovalRequest, TurnStart
from ..events.types import PendingKind
from ..store import Store
from .pauses.record import list_pending


@frozen(kw_only=True)
class OpenCall:
    """As a `Pending`, but one that is `live` has no `expires`, and only a preview of its `args`."""

    session: str
    tenant: str | None
    turn: str
    sender: str | None
    call_id: str
    parent_id: str | None = None
    tool: str
    args: dict[str, Any]
    reason: str
    kind: PendingKind = "approval"
    state: Literal["waiting", "approved", "started"] = "waiting"
    expires: datetime | None = None
    grounds: tuple[str, ...] = ()
    live: bool = False


async def open_calls(store: Store, *, session: str | None, tenant: str | None) -> list[OpenCall]:
    """The live ones come first, since they have only minutes. Each pause's calls stand together, in their order."""
    held = await list_pending(store, session=session, tenant=tenant)
    abandoned = await store.abandoned()
    running = [info.id for info in await store.sessions(id=session, tenant=tenant, in_turn=True)]
    live = [call for id in running if id not in abandoned and (call := await _asked_in(store, id))]
    return live + [OpenCall(**asdict(call, recurse=False)) for call in held]


async def _asked_in(store: Store, session: str) -> OpenCall | None:
    """A turn asks one question at a time, and each gets an `approval_result`."""
    latest = None
    async for event in read_events(store, session=session, types=("approval_request", "approval_result")):
        latest = event
    if not isinstance(latest, ApprovalRequest):
        return None
    starts = await store.events(session=session, turn=latest.turn, types=("turn_start",))
    return OpenCall(
        session=session,
        tenant=latest.tenant,
        turn=latest.turn,
        sender=next((start.sender for start in starts if isinstance(start, TurnStart)), None),
        call_id=latest.call_id,
        tool=latest.tool,
        args=latest.args,
        reason=latest.reason,
        grounds=tuple(latest.grounds or ()),
        live=True,
    )
