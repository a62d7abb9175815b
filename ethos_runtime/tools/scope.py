"""Everything that the calls of one turn share. No per-turn state lives anywhere else."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Unpack

from attrs import field, frozen
from msgspec import Struct

from ..errors import Halt
from .held_calls import HeldCalls
from .middleware import MiddlewareChain, TurnContext
from .notes import NoteReach

if TYPE_CHECKING:
    from pathlib import Path

    from ..eventlog.labels import Labels
    from ..events import Event
    from ..masking import Masker
    from ..personality.model import Personality
    from ..store import Store
    from ..store.kinds import SessionState
    from .approval import Approver, Clarifier
    from .dispatch.counts import Stretch
    from .dispatch.guards import Guards
    from .files.change_log import ChangeLog
    from .policy import Policy
    from .result import Attachment, ToolResult
    from .stopwatch import Stopwatch
    from .turn_result import TurnResult

Fields = ParamSpec("Fields")


class Recorder(Protocol):
    """Where a turn's events go, and the session's stored state."""

    @property
    def state(self) -> SessionState: ...

    def remember(self, **changes: Unpack[SessionState]) -> None: ...

    def keep_for_rewind(self, key: str) -> None: ...

    def note_speaker(self, person: str) -> None: ...

    def emit(self, kind: Callable[Fields, Event], /, *args: Fields.args, **fields: Fields.kwargs) -> None: ...

    async def commit(self) -> None:
        """Return once all that was emitted is stored."""


class Budget(Struct):
    """Tool calls attempted so far."""

    limit: int
    used: int = 0

    @property
    def spent(self) -> bool:
        return self.used > self.limit

    @property
    def reason(self) -> str:
        return f"Stopped: hit {self.limit}-tool-call budget for this turn"


@frozen(kw_only=True, eq=False, repr=False)
class SharedState:
    """The limits of a turn, and all that its calls change. A child turn is given its parent's, whole."""

    budget: Budget
    # The recorder of the outermost turn, whose session keeps what concerns its child turns too.
    session: Recorder
    labels: Labels
    watcher_state: dict[Any, Any] = field(factory=dict)
    # Goes up by one whenever the watchers are shown a call, or come back to one after a wait.
    consults: Iterator[int] = field(factory=count)
    # What they have seen since the last thing that cannot be taken back.
    stretches: list[Stretch] = field(factory=list)
    # Everyone who has written in this session, this turn's sender included.
    senders: set[str] = field(factory=set)
    notes: NoteReach = NoteReach()
    # Resolves to the reason when a guard halts the turn.
    halted: asyncio.Future[str] = field(factory=lambda: asyncio.get_running_loop().create_future())
    # Held while a person is being asked something, so that they get one question at a time.
    asking: asyncio.Lock = field(factory=asyncio.Lock)
    # Approvals and questions that wait for `session.answer`, by call id.
    waiting: dict[str, asyncio.Future[Any]] = field(factory=dict)
    # Pairs of tool and asker that were approved for the rest of the turn.
    granted: set[tuple[str, str]] = field(factory=set)
    # The prompts that tools have put to a model, and the places for those that are under way.
    model_calls: Budget = field(factory=lambda: Budget(0))
    model_slots: asyncio.Semaphore = field(factory=asyncio.Semaphore)
    # In a turn that carries on one which was cut off, the changing calls that may have taken effect there.
    in_doubt: set[str] = field(factory=set)
    attachments: list[Attachment] = field(factory=list)
    # None where changes to files cannot be kept for an undo.
    changes: ChangeLog | None = None
    # What scripts have made where they may not write, by real path. `send_file` can still send those that fitted.
    scratch_files: dict[str, bytes | None] = field(factory=dict)


class ChildTask(Struct, frozen=True, kw_only=True):
    """What a call asks of a child turn."""

    call_id: str
    stopwatch: Stopwatch
    session: str
    prompt: str
    personality: Personality | str | None
    extra_tools: Collection[str]


class Prompts(Struct, frozen=True, kw_only=True):
    """What a call asks of a model."""

    texts: Sequence[str]
    schema: dict[str, Any] | None
    instructions: str
    model: str | None


@frozen(kw_only=True, eq=False, repr=False)
class Scope:
    """The facts of a turn, which every call of it is given. What changes during the turn is in `shared`."""

    policy: Policy
    shared: SharedState
    guards: Guards
    recorder: Recorder
    masker: Masker
    session: str
    turn: str
    sender: str | None = None
    tenant: str | None = None
    deps: Any = None
    approve: Approver | None = None
    clarify: Clarifier | None = None
    # What the policy was derived from. Tools that work alone have neither.
    personality: Personality | None = None
    workspace: Path | None = None
    store: Store | None = None
    middleware: MiddlewareChain = MiddlewareChain()
    # The calls that this turn holds for a pause.
    held: HeldCalls = field(factory=HeldCalls)
    # How many turns this one works for.
    depth: int = 0
    run_child: Callable[[Scope, ChildTask], Awaitable[TurnResult]] | None = None
    ask_model: Callable[[Scope, Prompts], Awaitable[list[Any]]] | None = None
    # Is given a personality's id and a note. That id then waits in `handoffs` until the reply's calls have ended.
    hand_off: Callable[[Scope, str, str], Awaitable[None]] | None = None
    handoffs: list[str] = field(factory=list)
    # Is given the id, the checked arguments and the result of each call of a script's, if those are recorded.
    on_script_result: Callable[[str, dict[str, Any], ToolResult], None] | None = None
    # In a child turn, that of the call which it works for.
    outer_stopwatch: Stopwatch | None = None

    @property
    def context(self) -> TurnContext:
        return TurnContext(session=self.session, turn=self.turn, sender=self.sender, tenant=self.tenant, deps=self.deps)

    @property
    def budget(self) -> Budget:
        return self.shared.budget

    @property
    def labels(self) -> Labels:
        return self.shared.labels

    @property
    def halted(self) -> asyncio.Future[str]:
        return self.shared.halted

    def halt(self, reason: str) -> None:
        """End the turn, once the calls that are running have ended."""
        if not self.halted.done():
            self.halted.set_result(reason)

    def raise_if_stopped(self) -> None:
        """Raises Halt if a guard or the budget has ended the turn."""
        if self.halted.done():
            raise Halt(self.halted.result())
        if self.budget.spent:
            raise Halt(self.budget.reason, "call_limit")
