"""The index of a page's sessions: a row for each, which opens to its turns. `session_index.js` filters the rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ...text import printable, to_json
from ..phrases import cost_of, count, local_time, one_line
from .markup import SLOT, Content, Html, tag
from .timeline import LoggedTurn

# What the rows can be filtered by, and the label of the choice that keeps them all.
_FACETS = {"status": "Any status", "cause": "Any cause", "tenant": "Any tenant", "personality": "Any personality"}
_HEADINGS = ("Session", "Turns", "Cost", "Last used")


def session_index(sessions: Mapping[str, Sequence[LoggedTurn]], remark: str | None) -> Html:
    """It has a `SLOT` for the `session_rows`."""
    return tag(
        "section.card.index",
        tag("div.title", tag("h2", "Sessions"), tag("span.meta", count(len(sessions), "session"), role="status")),
        tag("p.warning", remark) if remark else None,
        _controls(list(map(_facets_of, sessions.values()))),
        tag("div.columns", (tag("span", heading) for heading in _HEADINGS)),
        SLOT,
        tag("button", "Show more", type="button", hidden=""),
    )


def session_rows(
    sessions: Mapping[str, Sequence[LoggedTurn]], show_turn: Callable[[LoggedTurn], Html]
) -> Iterator[Html]:
    for turns in sorted(sessions.values(), key=lambda turns: turns[-1].latest, reverse=True):
        facets = _facets_of(turns)
        yield tag("details.session", _row(turns, facets), map(show_turn, turns), data_facets=to_json(facets))


def _facets_of(turns: Sequence[LoggedTurn]) -> dict[str, list[str]]:
    """The values are spelled as the page will show them, since the script compares them with its choices."""
    values: dict[str, Iterable[str | None]] = {
        "status": (turn.status for turn in turns),
        "cause": (turn.end.cause for turn in turns if turn.end),
        "tenant": (turn.tenant for turn in turns),
        "personality": (turn.start.personality for turn in turns if turn.start),
    }
    return {name: sorted({printable(value) for value in values[name] if value}) for name in _FACETS}


def _controls(facets: Sequence[Mapping[str, Sequence[str]]]) -> Html:
    """They stay hidden in a viewer that runs no script."""
    selects = []
    for name, anything in _FACETS.items():
        counts = Counter(value for theirs in facets for value in theirs[name])
        if any(number < len(facets) for number in counts.values()):  # or else no choice would narrow the list
            options = [
                tag("option", f"{one_line(value, 40)} ({counts[value]:,})", value=value) for value in sorted(counts)
            ]
            selects.append(tag("select", tag("option", anything, value=""), options, name=name, aria_label=name))
    search = Html('<input type="search" aria-label="Search" placeholder="Search messages, ids, tools">')
    return tag("div.controls", search, selects, hidden="")


def _row(turns: Sequence[LoggedTurn], facets: Mapping[str, Sequence[str]]) -> Html:
    opening = next((turn.start.text for turn in turns if turn.start and turn.start.text), "")
    statuses = Counter(turn.status for turn in turns if turn.status != "completed")
    badges: Content = [
        [tag("span.badge", value) for value in (*facets["tenant"], *facets["personality"])],
        [tag("span.badge", f"{n:,} {status}", data_status=status) for status, n in sorted(statuses.items())],
    ]
    return tag(
        "summary.columns",
        tag(
            "span.subject",
            tag("span.labels", tag("h3", turns[0].session), badges),
            tag("span.opening", one_line(opening, 160)),
        ),
        tag("span.number.of-turns", f"{sum(not turn.is_upkeep for turn in turns):,}"),
        tag("span.number.of-cost", cost_of(turns[0].session_usage)),
        tag("span.number", local_time(turns[-1].latest)),
    )
