"""The log as one HTML page with nothing to fetch: one session's timeline, or an overview and an index of many."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from importlib.resources import files

from ...events import Event, MessageEvent, Notice, Steer, ToolProgress, UsageEvent
from ...session.open_calls import OpenCall
from ...text import to_json
from ...tools.result import failure_message
from ..phrases import cost_of, count, dollars, duration, has_failed, local_time, subject
from .lines import summary
from .markup import SLOT, Content, Html, figure, filled, markdown, page_head, source, tag
from .overview import Overview
from .overview_cards import overview_cards
from .requests import step_of
from .session_index import session_index, session_rows
from .timeline import LoggedCall, LoggedTurn, Timeline, began
from .totals import Totals


def page(
    timeline: Timeline,
    overview: Overview,
    *,
    left_out: int = 0,
    filters: str = "",
    waiting: Sequence[OpenCall] | None = None,
) -> Iterator[str]:
    """The page, in pieces. The `overview` has had every event, and the `timeline` all but the `left_out` earliest."""
    totals, sessions = overview.totals, timeline.sessions
    cut = f"{count(left_out, 'earlier event')} did not fit on this page." if left_out else None
    content: Content
    if not overview.has_many_sessions:
        title, style, script = next(iter(sessions), "no events"), _asset("page.css"), None
        content = [
            tag("p.warning", cut, " The totals include them.") if cut else None,
            [_figures(totals), _kept_out(totals)] if sessions else tag("p.empty", "No events match."),
            SLOT,
        ]
        parts: Iterator[Html] = (_turn(turn) for turns in sessions.values() for turn in turns)
    else:
        title, style, script = "overview", _asset("page.css", "overview.css"), _asset("session_index.js")
        if cut:
            first = local_time(min(turn.began for turn in timeline.turns.values()))
            cut += f" This list and its figures begin at {first}, but all that is above covers the whole period."
        content = [
            _figures(totals, always_failures=True),
            overview_cards(overview, waiting, timeline.turns),
            _kept_out(totals),
            session_index(sessions, cut),
        ]
        parts = session_rows(sessions, _turn)
    period = " to ".join(dict.fromkeys(map(str, (min(overview.days), max(overview.days))))) if overview.days else None
    about = " · ".join(filter(None, [period, filters, f"made {_moment(datetime.now())}"]))
    header = tag("header", tag("h1", tag("span.brand", "ethos log"), " ", title), tag("p.meta", about))
    head = page_head(f"ethos log: {title}", style, script)
    body = tag("body", tag("main", header, content), script and tag("script", script))
    yield "<!doctype html>\n"
    yield from filled(tag("html", head, body, lang="en"), parts)


def _asset(*names: str) -> Html:
    return Html("".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names))


def _figures(totals: Totals, *, always_failures: bool = False) -> Html:
    used = totals.usage
    delegated = f", {count(totals.delegated_turns, 'delegated turn')}" if totals.delegated_turns else ""
    upkeep = f", and {totals.upkeep:,} for upkeep, such as annotations" if totals.upkeep else ""
    failed_turns = tag("span.bad", f"{totals.failed_turns:,}") if totals.failed_turns else "0"
    failed_calls = f", {totals.failed_calls:,} failed" if totals.failed_calls else ""
    unpriced = f"{count(used.unpriced_requests, 'request')} with no price" if used.unpriced_requests else "USD"
    shows_failures = always_failures or totals.failed_turns or totals.halted_turns
    return tag(
        "dl.figures",
        figure("Turns", f"{totals.turns:,}", count(used.requests, "model request") + delegated + upkeep),
        figure("Failed turns", failed_turns, f"and {totals.halted_turns:,} halted") if shows_failures else None,
        figure("Tool calls", f"{totals.calls:,}", f"{totals.inner_calls:,} in scripts{failed_calls}"),
        figure("Tokens in", _amount(used.input_tokens), f"{_amount(used.cache_read_tokens)} cached"),
        figure("Tokens out", _amount(used.output_tokens)),
        figure("Cost", cost_of(used), unpriced),
    )


def _amount(tokens: int) -> str:
    return f"{tokens:,}" if tokens < 10**6 else f"{tokens / 10**6:,.1f}M"


def _kept_out(totals: Totals) -> Html | None:
    if not totals.inner_chars:
        return None
    # Rounded down, so that it says 100% only when nothing at all got through.
    share = totals.kept_out_chars * 1000 // totals.inner_chars / 10
    kept = tag("strong", f"{totals.kept_out_chars:,} of {totals.inner_chars:,} characters")
    return tag(
        "section.kept",
        tag("p", "Scripts kept ", kept, " of their tools' output out of the conversation."),
        tag("span.share", f"{share:g}%"),
        tag("div.meter", tag("div", style=f"width:{share}%")),
    )


def _turn(turn: LoggedTurn) -> Html:
    start, end, status = turn.start, turn.end, turn.status
    about = [start.personality, start.model, start.resumes and f"resumes {start.resumes}"] if start else []
    about += [f"carries on {start.continues}"] if start and start.continues else []
    about += [f"{key}={_plain(value)}" for key, value in start.metadata.items()] if start else []
    facts = " · ".join(filter(None, [*about, _moment(turn.began), duration(turn.duration_ms), turn.id]))
    asker = "task" if turn.depth else (start and start.sender) or "user"
    answer = end.text if end and status == "completed" else None
    return tag(
        "article.turn",
        tag("div.heading", tag("span.meta", facts), tag(f"span.status.{status}", status)),
        _said(asker, tag("div.prompt", start.text)) if start and start.text else None,
        tag("div.steps", (_step(step, turn) for step in turn.steps)) if turn.steps else None,
        _said(turn.answerer, tag("div.answer", markdown(answer))) if answer else None,
        tag("p.reason", end.reason) if end and end.reason else None,
        id=f"at-{turn.id}",
    )


def _plain(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _said(who: str, what: Html) -> Html:
    return tag("div.said", tag("span.who", who), what)


def _step(step: LoggedCall | Event, turn: LoggedTurn) -> Html:
    match step:
        case LoggedCall():
            return _call(step, turn.began, turn.duration_ms)
        case UsageEvent():
            return _model_row(step, turn)
        case Notice(step=int(number)) if number in turn.requests and _last_mention(number, turn) is step:
            label = [tag("b", "notice"), " ", summary(step)]
            return _fold("remark.model", label, tag("div.inside", turn.requests[number]), unfolded=False)
        case MessageEvent():
            return tag("div.remark.answer", markdown(step.text))
        case Steer():
            return tag("p.remark.prompt", tag("b", step.sender or "user"), " ", step.text)
    return _remark(step)


def _model_row(usage: UsageEvent, turn: LoggedTurn) -> Html:
    cost = "" if usage.cost_usd is None else f" · {dollars(usage.cost_usd)}"
    ending = "" if usage.finish_reason in (None, "stop") else f" · {usage.finish_reason}"
    tokens = f"{usage.input_tokens:,} in · {usage.output_tokens:,} out{cost}{ending}"
    bar = _bar(began(usage) - turn.began, usage.duration_ms, turn.duration_ms)
    cells = _cells("model", tokens, bar, duration(usage.duration_ms))
    if usage.step is None or usage.step not in turn.requests or _last_mention(usage.step, turn) is not usage:
        return tag("div.row.model", cells, title=usage.model)
    inside = tag("div.inside", turn.requests[usage.step])
    return tag("details.model", tag("summary.row", cells, title=usage.model), inside)


def _last_mention(step: int, turn: LoggedTurn) -> Event | None:
    """The tries of a step share one request. It opens from the last: the answer's row, or the notice of a failure."""
    return next((one for one in reversed(turn.steps) if isinstance(one, Event) and step_of(one) == step), None)


def _remark(event: Event) -> Html:
    label = "progress" if isinstance(event, ToolProgress) else event.type.replace("_", " ")
    return tag("p.remark", tag("b", label), " ", summary(event))


def _call(call: LoggedCall, origin: datetime, span_ms: float) -> Html:
    end, code = call.end, call.args.get("code") if call.tool == "run_code" else None
    took = end.duration_ms if end else span_ms
    about = subject(call.tool, call.args, 120) if call.args else ""
    if not (end and end.ok):
        about = " · ".join(filter(None, [end.code if end else "no result", about]))
    cells = _cells(call.tool, about, _bar(call.began - origin, took, span_ms), duration(took) if end else "")
    if isinstance(code, str):
        given = source(code, subject(call.tool, call.args))
    else:
        given = source(json.dumps(call.args, indent=2, ensure_ascii=False), "json")
    inside = [
        given if call.args else None,
        _inner_calls(call, took),
        map(_turn, call.delegated),
        (_remark(event) for event in call.remarks if not (call.inner and isinstance(event, ToolProgress))),
        _result(call),
    ]
    kind = "failed" if end is None or has_failed(end) else "script" if code else "tool"
    return _fold(f"call.{kind}", cells, tag("div.inside", inside), unfolded=bool(code or call.delegated))


def _inner_calls(script: LoggedCall, span_ms: float) -> Html | None:
    if not script.inner:
        return None
    failed = sum(call.end is None or has_failed(call.end) for call in script.inner)
    facts = f" · {count(script.inner_chars, 'character')} returned, {script.kept_out_chars:,} kept out"
    label = [tag("b", count(len(script.inner), "inner call")), f", {failed:,} failed" if failed else None, facts]
    return _fold("inner", label, (_call(call, script.began, span_ms) for call in script.inner), unfolded=False)


def _result(call: LoggedCall) -> Content:
    if not (end := call.end):
        return None
    label = "Result" if end.ok else f"Blocked by {end.blocked_by}" if end.blocked_by else "Error"
    label = "Held" if end.code == "pending" else label
    return [
        tag("p.caption", f"{label} · {count(end.result_chars, 'character')}"),
        tag("pre.result", end.result if end.ok else failure_message(end.result)),
        [tag("p.remark", tag("b", "note"), " ", note) for note in end.notes],
    ]


def _fold(classes: str, label: Content, content: Content, *, unfolded: bool) -> Html:
    row = "summary.row" if classes.startswith("call") else "summary"
    return tag(f"details.{classes}", tag(row, label), content, **({"open": ""} if unfolded else {}))


def _cells(name: str, about: str, bar: Html, took: str) -> Content:
    return [tag("span.name", name), tag("span.about", about), bar, tag("span.took", took)]


def _bar(offset: timedelta, took_ms: float, span_ms: float) -> Html:
    scale = 100 / max(span_ms, 0.001)
    left = min(max(offset / timedelta(milliseconds=1) * scale, 0), 99)
    return tag("span.track", tag("span.bar", style=f"left:{left:.2f}%;width:{min(took_ms * scale, 100 - left):.2f}%"))


def _moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
