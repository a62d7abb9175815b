"""How a turn's result is recorded, and read back when its message is delivered again."""

import logging
import traceback
from collections.abc import Iterable
from functools import reduce

import attrs
from attrs import evolve

from ...errors import EthosError, Halt, describe
from ...eventlog.journal import Journal
from ...events import Event, Status, TurnEnd, UsageEvent
from ...masking import Masker
from ...providers import Usage
from ...store import Store
from ...tools.turn_result import TurnResult
from ..pauses.record import read_pauses

log = logging.getLogger("ethos_runtime")


def explain(error: BaseException, masker: Masker) -> tuple[Status, str]:
    """The status and the reason of a turn whose work raised this error."""
    if not isinstance(error, EthosError):
        log.debug("The turn failed:\n%s", masker.mask("".join(traceback.format_exception(error))))
    return "halted" if isinstance(error, Halt) else "failed", describe(error)


def not_stored(error: BaseException) -> str:
    return f"The turn could not be stored: {describe(error)}"


async def record_end(journal: Journal, result: TurnResult, masker: Masker) -> TurnResult:
    """`turn_end` is shown only once it is stored. One that could not be stored has no `seq`."""
    if journal.is_open:
        end = journal.record(TurnEnd, status=result.status, text=result.text, reason=result.reason)
        try:
            await journal.close()
        except Exception as error:
            reason = masker.mask(not_stored(error))
            result = evolve(result, status="failed", reason=reason, pending=(), store_failed=True)
        else:
            journal.feed.publish(end)
            return result
    journal.show(TurnEnd, status=result.status, text=result.text, reason=result.reason)
    return result


async def recall(store: Store, session: str, key: str) -> tuple[TurnEnd, TurnResult] | None:
    if (turn := await store.turn_for_key(session, key)) is None:
        return None
    events = await store.events(session=session, turn=turn, types=("usage", "turn_end"), limit=100_000)
    if not events or not isinstance(end := events[-1], TurnEnd):
        return None
    result = TurnResult(turn=turn, status=end.status, text=end.text, reason=end.reason, usage=usage_in(events))
    if end.status == "paused":
        pauses = await read_pauses(store, session=session, tenant=None)
        still_open = [pause for pause in pauses if pause.is_named(turn) and not pause.is_expired]
        result = evolve(result, pending=[call for pause in still_open for call in pause.pending()])
    return end, result


def usage_in(events: Iterable[Event]) -> Usage:
    """The total of the `usage` events."""
    names = attrs.fields_dict(Usage)
    used = [Usage(**{name: getattr(one, name) for name in names}) for one in events if isinstance(one, UsageEvent)]
    return reduce(Usage.__add__, used) if used else Usage()
