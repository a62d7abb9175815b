"""The ways in which a turn ends without completing, and how its end is recorded."""

import logging
import traceback
from collections.abc import Iterable, Sequence
from functools import reduce

from attrs import evolve

from ...errors import Cause, EthosError, Halt, describe, public_reason
from ...eventlog.journal import Journal
from ...eventlog.turns import usage_of
from ...events import Event, Notice, Status, TurnEnd, UsageEvent
from ...masking import Masker
from ...providers import Usage
from ...store import StoreError
from ...tools.held_calls import Pending
from ...tools.turn_result import TurnResult

# The kind of notice that has what a turn's public reason leaves out, and the logger that gets the same.
FAILURE = "failure"
log = logging.getLogger("ethos_runtime.failures")


class Cancelled(EthosError):
    """Ends the turn with the status `cancelled`."""

    def __init__(self, reason: str = "The turn was cancelled.", cause: Cause = "cancelled") -> None:
        super().__init__(reason)
        self.cause = cause


class Paused(EthosError):
    """Ends the turn with the status `paused`."""

    def __init__(self, reason: str, pending: Sequence[Pending] = (), cause: Cause = "held_calls") -> None:
        super().__init__(reason)
        self.pending, self.cause = pending, cause


class Repeated(Exception):
    """Ends a turn whose key has been seen before, with the result that the earlier turn had."""

    def __init__(self, result: TurnResult, end: TurnEnd) -> None:
        self.result, self.end = result, end


_STATUSES: dict[type, Status] = {Cancelled: "cancelled", Paused: "paused", Halt: "halted"}


def ended_by(error: BaseException, result: TurnResult, masker: Masker) -> TurnResult:
    """The result of a turn that this error has ended."""
    if not isinstance(error, EthosError):
        logging.getLogger("ethos_runtime").debug(
            "The turn failed:\n%s", masker.mask("".join(traceback.format_exception(error)))
        )
    return evolve(
        result,
        status=next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "failed"),
        cause=error.cause if isinstance(error, EthosError) else "error",
        reason=masker.mask(public_reason(error)),
        detail=masker.mask(describe(error)),
        pending=error.pending if isinstance(error, Paused) else (),
    )


def not_stored(error: BaseException) -> StoreError:
    return StoreError(f"The turn could not be stored: {describe(error)}")


async def record_end(journal: Journal, result: TurnResult, masker: Masker) -> TurnResult:
    """`turn_end` is shown only once it is stored. One that could not be stored has no `seq`."""
    if result.detail != result.reason:
        log.warning("The turn %s ended: %s", result.turn, result.detail)
        if journal.is_open:
            journal.emit(Notice, kind=FAILURE, message=result.detail or "", audience="dashboard")
    if journal.is_open:
        end = journal.record(TurnEnd, status=result.status, cause=result.cause, text=result.text, reason=result.reason)
        try:
            await journal.close()
        except Exception as error:
            if result.cause != "store":
                log.warning("The turn %s could not be stored: %s", result.turn, masker.mask(describe(error)))
            result = ended_by(not_stored(error), result, masker)
        else:
            journal.feed.publish(end)
            return result
    journal.show(TurnEnd, status=result.status, cause=result.cause, text=result.text, reason=result.reason)
    return result


def usage_in(events: Iterable[Event]) -> Usage:
    """The total of the `usage` events."""
    used = [usage_of(event) for event in events if isinstance(event, UsageEvent)]
    return reduce(Usage.__add__, used) if used else Usage()
