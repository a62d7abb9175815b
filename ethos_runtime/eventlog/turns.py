"""Reads the turns that a `TurnFilter` chooses, and their events. The work follows their number, and memory is flat."""

from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing
from functools import partial

import attrs
from attrs import evolve
from cachetools import LRUCache

from ..events import Annotation, Audience, Event, audiences_within
from ..providers import Usage
from ..store import Store, TurnFilter, TurnInfo, position_of
from .reader import pages, read_events, warn_if_pruned

_PAGE_TURNS = 100
# A follower gives a turn once, though its end and an annotation soon after it may both choose it.
_TURNS_REMEMBERED = 1000


async def read_turns(store: Store, chosen: TurnFilter) -> AsyncGenerator[TurnInfo]:
    """In the order in which they began."""
    async for page in _pages_of_turns(store, chosen):
        for turn in page:
            yield turn


async def read_turn_events(
    store: Store,
    chosen: TurnFilter,
    *,
    after: str | None = None,
    audience: Audience = "internal",
    types: Collection[str] | None = None,
    follow: bool = False,
) -> AsyncGenerator[Event]:
    """The chosen turns' events, in commit order.

    A follower cannot know earlier whether a turn is chosen, so it gets each new one whole, once it has ended or has
    been annotated.
    """
    read = partial(store.events_of, audiences=audiences_within(audience), types=types)
    if after:
        await warn_if_pruned(store, after, None, chosen.session)
    head = await store.head() if follow else None
    given: LRUCache[str, bool] = LRUCache(_TURNS_REMEMBERED)
    unfinished: list[TurnInfo] = []
    async for page in _pages_of_turns(store, chosen):
        # Turns that are not known yet begin after this, so all that comes up to it can be given.
        horizon = page[-1].cursor if len(page) == _PAGE_TURNS else None
        if follow:
            page = [turn for turn in page if _has_ended_by(turn, head)]
            given.update((turn.id, True) for turn in page)
        if not (unfinished := [turn for turn in (*unfinished, *page) if not _has_ended_by(turn, after)]):
            continue
        async with aclosing(pages(partial(read, unfinished), after)) as events:
            async for event in events:
                if horizon and position_of(event.cursor) > position_of(horizon):
                    break
                yield event
        after = max(after, horizon, key=position_of)
    if not follow:
        return

    deciding = ("turn_end", "annotation")
    news = read_events(store, after=head, session=chosen.session, tenant=chosen.tenant, types=deciding, follow=True)
    async with aclosing(news):
        async for event in news:
            id = event.target if isinstance(event, Annotation) else event.turn
            if isinstance(event, Annotation) and event.metadata.keys().isdisjoint(chosen.metadata or ()):
                continue
            if id in given or chosen.turn not in (None, id):
                continue
            if turns := await store.turns(evolve(chosen, session=event.session, turn=id)):
                given[id] = True
                async for one in pages(partial(read, turns), None):
                    yield one


async def usage_of_turns(store: Store, chosen: TurnFilter) -> Usage:
    total = Usage(cost_usd=0)
    async for event in read_turn_events(store, chosen, types=("usage",)):
        total += usage_of(event)
    return total


def usage_of(event: Event) -> Usage:
    """The figures of a `usage` event."""
    return Usage(**{name: getattr(event, name) for name in attrs.fields_dict(Usage)})


async def _pages_of_turns(store: Store, chosen: TurnFilter) -> AsyncGenerator[Sequence[TurnInfo]]:
    """The last page is not full, and may be empty."""
    page = await store.turns(chosen, limit=_PAGE_TURNS)
    yield page
    while len(page) == _PAGE_TURNS:
        yield (page := await store.turns(chosen, after=page[-1].cursor, limit=_PAGE_TURNS))


def _has_ended_by(turn: TurnInfo, cursor: str | None) -> bool:
    return turn.end_cursor is not None and position_of(turn.end_cursor) <= position_of(cursor)
