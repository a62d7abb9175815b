"""The cards of the overview: charts, open approvals, failures, tools and models."""

import shlex
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import date, timedelta
from itertools import groupby

from ...eventlog.usage import UsageSum
from ...events import TurnEnd
from ...masking import Masker
from ...session.open_calls import OpenCall
from ...text import to_json
from ...tools.preview import preview_args
from ..phrases import cost_of, count, duration, local_time, one_line
from .charts import Bar, bar_chart
from .markup import Content, Html, tag
from .overview import Day, Failures, Overview, ToolTimes

_MOST_DAYS = 120
_MOST_ROWS = 8


def overview_cards(overview: Overview, waiting: Sequence[OpenCall] | None, on_page: Container[str]) -> Html:
    """`waiting` is None when there is no store to ask. `on_page` has the turns that can be linked to."""
    return tag(
        "div.cards",
        _charts(overview.days),
        _failures(overview.failures, on_page),
        _approvals(waiting, on_page),
        _tools(overview.tools, on_page),
        _models(overview.models),
        _days(overview.days),
    )


def _charts(days: Mapping[date, Day]) -> Content:
    if not days:
        return None
    last, span = max(days), (max(days) - min(days)).days + 1
    dates = [last - timedelta(days=back) for back in reversed(range(min(span, _MOST_DAYS)))]
    shown = {day: days.get(day) or Day() for day in dates}
    costs = [Bar(day=day, value=of.usage.priced_cost_usd, words=cost_of(of.usage)) for day, of in shown.items()]
    turns = [
        Bar(
            day=day,
            value=of.turns,
            flagged=of.stopped_turns,
            words=f"{count(of.turns, 'turn')}, {of.stopped_turns:,} failed or halted",
        )
        for day, of in shown.items()
    ]
    cut = f"The last {_MOST_DAYS} days" if span > _MOST_DAYS else None
    unpriced = sum(of.usage.unpriced_requests for of in shown.values())
    return [
        _card(
            "costs",
            "Cost by day",
            [cut, f"Without {count(unpriced, 'request')} with no price" if unpriced else "USD"],
            bar_chart("Cost by day", costs, _round_dollars, least_top=0.002),
        ),
        _card(
            "turns",
            "Turns by day",
            [cut, tag("span.key", "failed or halted")],
            bar_chart("Turns by day", turns, lambda level: f"{level:,.0f}", least_top=2),
        ),
    ]


def _round_dollars(level: float) -> str:
    return f"${level:,.0f}" if level == int(level) else f"${level:.2f}" if level >= 0.01 else f"${level:g}"


def _failures(failures: Mapping[tuple[str, str], Failures], on_page: Container[str]) -> Html:
    most = max((one.count for one in failures.values()), default=0)
    rows = [
        tag(
            "details.cause",
            tag(
                "summary",
                tag("span.name", cause),
                tag("span.meta", status),
                tag("span.meter", tag("span", style=f"width:{one.count / most:.1%}")),
                tag("span.number", f"{one.count:,}"),
                data_status=status,
            ),
            tag("ul.entries", (_failure(end, on_page) for end in reversed(one.latest))),
        )
        for (status, cause), one in sorted(
            failures.items(), key=lambda item: (item[0][0] == "cancelled", -item[1].count)
        )
    ]
    if not rows:
        return _card("failures", "Failures by cause", [], tag("p.empty", "No turn failed, or was halted or cancelled."))
    return _card("failures", "Failures by cause", ["Open one for its latest turns"], rows)


def _failure(end: TurnEnd, on_page: Container[str]) -> Html:
    where = _to_turn(one_line(end.session), end.turn, on_page)
    command = None if end.turn in on_page else tag("code", _command_for(end.turn))
    return tag(
        "li", tag("p", one_line(end.reason or "", 300)), tag("p.meta", where, f" · {local_time(end.time)} ", command)
    )


def _approvals(waiting: Sequence[OpenCall] | None, on_page: Container[str]) -> Html:
    if waiting is None:
        unknown = tag("p.empty", "A file cannot say which are open now. See ", tag("code", "ethos pending"), ".")
        return _card("approvals", "Open approvals", [], unknown)
    asked = [call for call in waiting if (call.kind, call.state) == ("approval", "waiting")]
    if not asked:
        return _card("approvals", "Open approvals", [], tag("p.empty", "No call waits for an approval."))
    turns = [list(calls) for _, calls in groupby(asked, key=lambda call: call.turn)]
    return _card(
        "approvals",
        "Open approvals",
        [count(len(asked), "call"), ["answer with ", tag("code", "ethos pending")]],
        tag("ul.entries", (_approval(calls, on_page) for calls in turns[:_MOST_ROWS])),
        _more(len(turns), "turn"),
    )


def _approval(calls: Sequence[OpenCall], on_page: Container[str]) -> Html:
    first = calls[0]
    others = f" and {count(len(calls) - 1, 'more call')}" if calls[1:] else None
    until = f"expires {local_time(first.expires)}" if first.expires else "its turn is waiting"
    args = one_line(to_json(preview_args(first.args, Masker())), 100)
    return tag(
        "li",
        tag("p", tag("b", first.tool), " ", tag("code", args), others),
        tag("p.meta", _to_turn(one_line(first.session), first.turn, on_page), f" · {until}"),
    )


def _tools(tools: Mapping[str, ToolTimes], on_page: Container[str]) -> Html:
    rows: list[Sequence[Content]] = [
        [
            name,
            f"{times.calls:,}",
            tag("span.bad", f"{times.failed:,}") if times.failed else "0",
            duration(times.mean_ms),
            _to_turn(duration(times.slowest.duration_ms), times.slowest.turn, on_page),
        ]
        for name, times in sorted(tools.items(), key=lambda item: -item[1].mean_ms)[:_MOST_ROWS]
    ]
    table = _table(["Tool", "Calls", "Failed", "Mean", "Longest"], rows) if rows else tag("p.empty", "No tool ran.")
    return _card("tools", "Slowest tools", ["Without waits for a person"], table, _more(len(tools), "tool"))


def _models(models: Mapping[str, UsageSum]) -> Html:
    costliest = sorted(models.items(), key=lambda item: (-item[1].priced_cost_usd, -item[1].requests))
    rows = [[name, f"{used.requests:,}", cost_of(used)] for name, used in costliest[:_MOST_ROWS]]
    table = _table(["Model", "Requests", "Cost"], rows) if rows else tag("p.empty", "No request was counted.")
    return _card("models", "Cost by model", [], table, _more(len(models), "model"))


def _days(days: Mapping[date, Day]) -> Html:
    """The charts' numbers, for a reader with no pointer."""
    rows = (
        [str(day), f"{of.turns:,}", f"{of.stopped_turns:,}", f"{of.usage.requests:,}", cost_of(of.usage)]
        for day, of in sorted(days.items(), reverse=True)
    )
    table = _table(["Day", "Turns", "Failed or halted", "Requests", "Cost"], rows)
    return tag("details.card.days", tag("summary", "Each day's figures"), table)


def _card(kind: str, title: str, remarks: Sequence[Content], *content: Content) -> Html:
    beside = [[" · " if place else None, remark] for place, remark in enumerate(filter(None, remarks))]
    return tag(f"section.card.{kind}", tag("div.title", tag("h2", title), tag("span.meta", beside)), content)


def _table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    return tag(
        "table",
        tag("thead", tag("tr", (tag("th", heading) for heading in headings))),
        tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows)),
    )


def _more(total: int, noun: str) -> Html | None:
    return tag("p.meta", f"And {count(total - _MOST_ROWS, f'more {noun}')}.") if total > _MOST_ROWS else None


def _to_turn(label: str, turn: str, on_page: Container[str]) -> Html:
    return tag("a", label, href=f"#at-{turn}") if turn in on_page else tag("span", label, title=_command_for(turn))


def _command_for(turn: str) -> str:
    return f"ethos log --turn {shlex.quote(turn)}"
