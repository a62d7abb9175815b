"""A timeline as one HTML page, with no script and nothing to fetch."""

import json
from datetime import UTC, datetime, timedelta
from importlib.resources import files

from ...events import Event, MessageEvent, Notice, Steer, ToolProgress, UsageEvent
from ..phrases import count, dollars, duration, failure, has_failed, subject
from .lines import summary
from .markup import Content, Html, markdown, source, tag
from .requests import step_of
from .timeline import LoggedCall, LoggedTurn, Timeline, Totals, began

_HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">"""
_OPEN_SESSIONS = 5


def page(timeline: Timeline, *, left_out: int = 0) -> str:
    sessions = timeline.sessions
    title = next(iter(sessions)) if len(sessions) == 1 else count(len(sessions), "session")
    style = Html(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    body = [
        tag("header", tag("h1", tag("span.brand", "ethos log"), " ", title)),
        tag("p.warning", f"{count(left_out, 'earlier event')} did not fit on this page.") if left_out else None,
        [_figures(timeline.totals), _kept_out(timeline.totals)] if sessions else tag("p.empty", "No events match."),
        _sessions(sessions),
    ]
    head = tag("head", Html(_HEAD), tag("title", f"ethos log: {title}"), tag("style", style))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", body)), lang="en")


def _figures(totals: Totals) -> Html:
    def figure(label: str, value: str, detail: str) -> Html:
        return tag("div.figure", tag("dt", label), tag("dd.value", value), tag("dd", detail))

    failed = f", {totals.failed_calls:,} failed" if totals.failed_calls else ""
    cached = f"{totals.cached_tokens:,} of them cached"
    priced = totals.requests > totals.unpriced_requests or not totals.requests
    unpriced = f"{count(totals.unpriced_requests, 'request')} with no price" if totals.unpriced_requests else "USD"
    return tag(
        "dl.figures",
        figure("Turns", f"{totals.turns:,}", count(totals.requests, "model request")),
        figure("Tool calls", f"{totals.calls:,}", f"{totals.inner_calls:,} in scripts{failed}"),
        figure("Tokens in", f"{totals.input_tokens:,}", cached),
        figure("Tokens out", f"{totals.output_tokens:,}", ""),
        figure("Cost", dollars(totals.cost_usd) if priced else "unknown", unpriced),
    )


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


def _sessions(sessions: dict[str, list[LoggedTurn]]) -> Content:
    if len(sessions) == 1:
        return [map(_turn, turns) for turns in sessions.values()]
    latest_first = sorted(sessions.items(), key=lambda item: item[1][-1].latest, reverse=True)
    return [
        _fold(
            "session",
            [tag("h2", name), tag("span.meta", f"{count(len(turns), 'turn')} · {_moment(turns[-1].latest)}")],
            map(_turn, turns),
            unfolded=place < _OPEN_SESSIONS,
        )
        for place, (name, turns) in enumerate(latest_first)
    ]


def _turn(turn: LoggedTurn) -> Html:
    start, end = turn.start, turn.end
    status = end.status if end else "unfinished"
    about = [start.personality, start.model, start.resumes and f"resumes {start.resumes}"] if start else []
    facts = " · ".join(filter(None, [*about, _moment(turn.began), duration(turn.duration_ms)]))
    asker = "task" if turn.depth else (start and start.sender) or "user"
    return tag(
        "article.turn",
        tag("div.heading", tag("span.meta", facts), tag(f"span.status.{status}", status)),
        _said(asker, tag("div.prompt", start.text)) if start and start.text else None,
        tag("div.steps", (_step(step, turn) for step in turn.steps)) if turn.steps else None,
        _said("ethos", tag("div.answer", markdown(end.text))) if end and end.text and status == "completed" else None,
        tag("p.reason", end.reason) if end and end.reason else None,
    )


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
        tag("pre.result", end.result if end.ok else failure(end)),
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
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
