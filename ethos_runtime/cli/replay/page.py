"""A replay's report as one HTML page, with no script and nothing to fetch."""

import os
from collections.abc import Collection
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from ...errors import ConfigError
from ...replay import Call, Case, Run
from ...text import clip, to_json
from ..log.markup import Content, Html, figure, page_head, tag
from ..output import private_file
from ..phrases import count, local_time
from .tally import Tally, in_words
from .text import ending, fate

_MOST_CASES, _MOST_CHARS = 500, 10_000_000
_MOST_CALLS, _MOST_DIFFERENCES, _TEXT_CHARS, _ARGS_CHARS = 100, 20, 4000, 2000


class Page:
    """It holds the first changed turns, and says how many it leaves out."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._cases: list[Html] = []
        self._chars = 0
        if path == "-" or Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK):  # before anything is paid
            raise ConfigError(f"Cannot write the page to {path}. Name a file in a folder that you can write to.")

    def add(self, case: Case) -> None:
        if case.differences and len(self._cases) < _MOST_CASES and self._chars < _MOST_CHARS:
            self._cases.append(_case(case))
            self._chars += len(self._cases[-1])

    def write(self, tally: Tally) -> None:
        sheets = files("ethos_runtime.cli.log").joinpath("page.css"), files(__package__).joinpath("page.css")
        style = Html("".join(sheet.read_text(encoding="utf-8") for sheet in sheets))
        about = f"{'recorded' if tally.is_recorded else 'live'} replies · made {local_time(datetime.now())}"
        left_out = tally.changed - len(self._cases)
        warnings = [
            *([] if tally.is_whole else ["The replay was stopped before its end."]),
            *tally.notes,
            *([f"{count(left_out, 'more changed turn')} did not fit on this page. --json gives all."] * bool(left_out)),
        ]
        body = [
            tag("header", tag("h1", tag("span.brand", "ethos replay")), tag("p.meta", about)),
            _figures(tally),
            (tag("p.warning", warning) for warning in warnings),
            _reasons(tally),
            [tag("h2", "Changed turns"), self._cases] if self._cases else None,
        ]
        head = page_head(f"ethos replay: {tally.changed:,} changed", style)
        text = "<!doctype html>\n" + tag("html", head, tag("body", tag("main", body)), lang="en")
        try:
            with private_file(self.path) as file:
                file.write(text.encode())
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}. Name another file.") from None


def _figures(tally: Tally) -> Html:
    share = f"{tally.changed / tally.compared:.0%} of those replayed" if tally.compared else ""
    change, amounts = tally.cost_change
    cost = f"{amounts}, over the {count(tally.finished, 'turn')} that ran to an end"
    return tag(
        "dl.figures",
        figure("Changed", f"{tally.changed:,}", share, alarming=tally.changed > 0),
        figure("Unchanged", f"{tally.unchanged:,}"),
        figure("Not replayed", f"{tally.skipped:,}"),
        figure("Spent", tally.spent_in_words, "on this replay"),
        figure("Change in cost", change, cost) if tally.finished else None,
    )


def _reasons(tally: Tally) -> Content:
    rows = [
        tag("li", tag("strong", count(reason.count, "turn")), f": {why} ", tag("span.meta", ", ".join(reason.turns)))
        for why, reason in tally.reasons.items()
    ]
    return [tag("h2", "Not replayed"), tag("ul.turn.reasons", rows)] if rows else None


def _case(case: Case) -> Html:
    labels = (f"{name}={value if isinstance(value, str) else to_json(value)}" for name, value in case.metadata.items())
    facts = [case.session, case.tenant, case.turn, local_time(case.started), *labels]
    more = len(case.differences[_MOST_DIFFERENCES:])
    differences = [*case.differences[:_MOST_DIFFERENCES], *[f"and {more:,} more"] * bool(more)]
    before, after = [{_look(call) for call in run.calls} for run in (case.before, case.after)]
    return tag(
        "article.turn.case",
        tag("p.meta", clip(" · ".join(filter(None, facts)), _ARGS_CHARS)),
        tag("p.words.asked", clip(case.message, _TEXT_CHARS)) if case.message else None,
        tag("ul.differences", (tag("li", sentence) for sentence in differences)),
        tag("div.sides", _side("Before", case.before, after), _side("After", case.after, before)),
    )


def _side(title: str, run: Run, others: Collection[object]) -> Html:
    facts = [ending(run), run.personality, run.model, in_words(run.usage) if run.usage.input_tokens else None]
    more = len(run.calls[_MOST_CALLS:])
    return tag(
        "section.side",
        tag("h3", title, " ", tag("span.meta", " · ".join(filter(None, facts)))),
        tag("ol", (_call(call, differs=_look(call) not in others) for call in run.calls[:_MOST_CALLS])),
        tag("p.meta", f"and {count(more, 'more call')}") if more else None,
        tag("p.words", clip(run.text, _TEXT_CHARS)) if run.text else None,
    )


def _call(call: Call, *, differs: bool) -> Html:
    return tag(
        "li" + ".differs" * differs + ".inner" * bool(call.parent_id),
        tag("strong", call.tool),
        tag("span.fate", fate(call)) if fate(call) else None,
        tag("code", clip(to_json(call.args), _ARGS_CHARS)),
    )


def _look(call: Call) -> object:
    return call.tool, to_json(call.args), fate(call)
