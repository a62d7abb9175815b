"""Bar charts by day. Only the bars are SVG, so the labels keep their size at any width."""

import math
from collections.abc import Callable, Sequence
from datetime import date

from attrs import frozen

from .markup import Html, tag

_MOST_LABELS = 6


@frozen(kw_only=True)
class Bar:
    """`flagged` is the part of `value` that is drawn in the colour of failure. `words` appear under the pointer."""

    day: date
    value: float
    flagged: float = 0
    words: str


def bar_chart(name: str, bars: Sequence[Bar], spell: Callable[[float], str], *, least_top: float) -> Html:
    """The axis ends at a round number, and at `least_top` if no bar is higher."""
    top = _round_top(max(least_top, *(bar.value for bar in bars)))
    width = min(0.76, len(bars) / 8)  # of a day's slot, so that a single day is a bar and not a wall
    plot = tag(
        "svg",
        (_column(place, bar, top, width) for place, bar in enumerate(bars)),
        viewBox=f"0 0 {len(bars)} 100",
        preserveAspectRatio="none",
        role="img",
        aria_label=name,
    )
    labelled = bars if len(bars) <= _MOST_LABELS else (bars[0], bars[-1])
    return tag(
        "div.chart",
        tag("div.levels", (tag("span", spell(level)) for level in (top, top / 2, 0))),
        plot,
        tag(
            "div.dates.each" if labelled is bars else "div.dates",
            (tag("span", f"{bar.day:%b} {bar.day.day}") for bar in labelled),
        ),
    )


def _column(place: int, bar: Bar, top: float, width: float) -> Html:
    def block(kind: str, value: float) -> Html | None:
        height = max(value / top * 100, 1)  # so that a small value does not look like none
        box = {"y": f"{100 - height:.2f}", "height": f"{height:.2f}"}
        return tag(f"rect.{kind}", x=f"{place + (1 - width) / 2:g}", width=f"{width:g}", **box) if value > 0 else None

    return tag(
        "g",
        tag("title", f"{bar.day:%a} {bar.day}: {bar.words}"),
        tag("rect.slot", x=str(place), width="1", y="0", height="100"),
        block("whole", bar.value),
        block("flagged", min(bar.flagged, bar.value)),
    )


def _round_top(highest: float) -> float:
    """A round number that is no lower, and whose half is round too."""
    unit: float = 10 ** math.floor(math.log10(highest))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= highest)
