"""Sums the `usage` events in groups. Together the groups hold exactly what `runtime.usage` sums."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal, cast, get_args

from attrs import asdict, define
from cachetools import LRUCache

from ..errors import ConfigError, did_you_mean
from ..events import Event, Handoff, TurnStart, UsageEvent
from ..store import Store, TurnFilter
from .reader import read_events
from .turns import read_turn_events

Grouping = Literal["tenant", "model", "day", "personality"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
# A value for each grouping. None stands for no tenant, or no personality.
Group = tuple[str | None, ...]

_TURNS_REMEMBERED = 10_000


@define
class UsageSum:
    """What some model requests used. Those with no price are counted, and add nothing to `priced_cost_usd`."""

    requests: int = 0
    unpriced_requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    priced_cost_usd: float = 0

    def add(self, usage: UsageEvent) -> None:
        self.requests += 1
        self.unpriced_requests += usage.cost_usd is None
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cache_read_tokens += usage.cache_read_tokens
        self.cache_write_tokens += usage.cache_write_tokens
        self.priced_cost_usd += usage.cost_usd or 0

    def to_json(self) -> dict[str, Any]:
        """As in a `Usage`, one unknown price makes `cost_usd` unknown."""
        cost = round(self.priced_cost_usd, 10)
        return asdict(self) | {"priced_cost_usd": cost, "cost_usd": None if self.unpriced_requests else cost}


def groupings(names: str) -> tuple[Grouping, ...]:
    """Those of a text such as `tenant,day`."""
    given = tuple(dict.fromkeys(name.strip() for name in names.split(",")))
    for name in given:
        if name not in GROUPINGS:
            hint = did_you_mean(name, GROUPINGS) or f" Use {', '.join(GROUPINGS)}."
            raise ConfigError(f"Usage cannot be summed by {name!r:.80}.{hint}")
    return cast(tuple[Grouping, ...], given)


async def usage_by(
    store: Store, chosen: TurnFilter, by: Sequence[Grouping], zone: tzinfo | None
) -> tuple[dict[Group, UsageSum], UsageSum]:
    """The groups, by day and then costliest first, and their total. With no `zone`, days are those of the host."""
    groups: dict[Group, UsageSum] = defaultdict(UsageSum)
    total = UsageSum()
    personalities: LRUCache[str, str | None] = LRUCache(_TURNS_REMEMBERED)
    types = ("usage", "turn_start", "handoff") if "personality" in by else ("usage",)
    async for event in _events(store, chosen, types):
        if isinstance(event, TurnStart):
            personalities[event.turn] = event.personality
        elif isinstance(event, Handoff):
            personalities[event.turn] = event.to
        elif isinstance(event, UsageEvent):
            if "personality" in by and event.turn not in personalities:  # it began before `since`
                found = await store.turns(TurnFilter(session=event.session, turn=event.turn))
                personalities[event.turn] = found[0].personality if found else None
            facts = {
                "tenant": event.tenant,
                "model": event.model,
                "day": event.time.astimezone(zone).date().isoformat(),
                "personality": personalities.get(event.turn),
            }
            groups[tuple(facts[name] for name in by)].add(event)
            total.add(event)

    def place(group: Group) -> tuple[str | None, float, int]:
        return group[by.index("day")] if "day" in by else "", -groups[group].priced_cost_usd, -groups[group].requests

    return {group: groups[group] for group in sorted(groups, key=place)}, total


def as_rows(by: Sequence[Grouping], groups: Mapping[Group, UsageSum]) -> list[dict[str, Any]]:
    return [dict(zip(by, group, strict=True)) | used.to_json() for group, used in groups.items()]


def _events(store: Store, chosen: TurnFilter, types: Sequence[str]) -> AsyncIterator[Event]:
    if chosen == TurnFilter(since=chosen.since, tenant=chosen.tenant):
        return read_events(store, types=types, since=chosen.since, tenant=chosen.tenant)
    return read_turn_events(store, chosen, types=types)
