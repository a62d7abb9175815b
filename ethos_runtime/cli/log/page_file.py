"""Reads the chosen events once, and writes their page. Only the latest are kept, so memory stays flat."""

import heapq
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any

from ...errors import ConfigError
from ...eventlog.turns import read_turn_events
from ...events import Event
from ...masking import Masker, secrets_in
from ...runtime import Runtime
from ...session.open_calls import open_calls
from ...store import TurnFilter
from ..output import note, private_file
from ..phrases import local_time
from .overview import Overview
from .page import page
from .request_panels import request_panels
from .timeline import Timeline, family_events

_MAX_PAGE_EVENTS = 50_000


async def write_stored_page(runtime: Runtime, path: str, filters: Mapping[str, Any]) -> None:
    of_events = {name: filters[name] for name in ("after", "audience", "types")}
    chosen = TurnFilter(**{name: value for name, value in filters.items() if name not in of_events})
    if chosen.session is not None:
        events = family_events(runtime, **filters)
    elif chosen == TurnFilter():
        events = runtime.events(**of_events)
    else:  # through the index of turns, so that the others cost nothing
        events = read_turn_events(runtime.store, chosen, **of_events)
    await write_page(events, path, filters, runtime)


async def write_page(
    events: AsyncIterator[Event], path: str, filters: Mapping[str, Any], runtime: Runtime | None = None
) -> None:
    """With the `runtime` whose store they come from, the page also has requests and open approvals."""
    overview = Overview()
    # By time, since a session's delegated turns are read after all of its own.
    latest: list[tuple[datetime, int, Event]] = []
    total = 0
    async for event in events:
        overview.add(event)
        keep = heapq.heappush if total < _MAX_PAGE_EVENTS else heapq.heappushpop
        keep(latest, (event.time, total, event))
        total += 1
    shown = [event for _, _, event in sorted(latest, key=lambda kept: kept[1])]
    timeline, waiting = Timeline(shown), None
    # A request holds instructions and notes, which no narrower audience may see.
    if runtime and filters["audience"] == "internal":
        panels = await request_panels(runtime.store, Masker(secrets_in(runtime.config)), shown)
        for (turn, step), panel in panels.items():
            timeline.add_request(turn, step, panel)
    if runtime and overview.has_many_sessions:
        waiting = await open_calls(runtime.store, session=filters["session"], tenant=filters["tenant"])
    pieces = page(timeline, overview, left_out=total - len(shown), filters=_in_words(filters), waiting=waiting)
    try:
        with private_file(path) as file:
            file.writelines(piece.encode() for piece in pieces)
    except BrokenPipeError:  # click ends quietly on this one
        raise
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    cut = f" Its turns are those of the latest {len(shown):,} of {total:,} events. For others, add filters."
    if path != "-":
        note(f"Wrote {path}.{cut if total > len(shown) else '' if total else ' No events match, so it is empty.'}")


def _in_words(filters: Mapping[str, Any]) -> str:
    """So that a page which is passed on does not look like the whole log."""

    def spelled(value: object) -> str:
        match value:
            case datetime():
                return local_time(value)
            case dict():
                return ", ".join(f"{key}={text}" for key, text in value.items())
            case list():
                return ", ".join(value)
        return str(value)

    narrowing = {name: value for name, value in filters.items() if value and (name, value) != ("audience", "internal")}
    return " · ".join(f"{name} {spelled(value)}" for name, value in narrowing.items())
