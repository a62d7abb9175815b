"""ethos replay"""

import os
import sys
import time
from contextlib import aclosing
from typing import Any

import click
import msgspec

from ...errors import ConfigError
from ...eventlog.turns import read_turns
from ...program import load_runtime, opened_apart
from ...replay import Case
from ...replay.allowance import DEFAULT_CAP_USD
from ...replay.replay import Replay
from ...runtime import Runtime
from ...store import Store, TurnFilter
from ...text import as_one_line, printable, to_json, valid_unicode
from ..options import options
from ..output import note, say
from ..times import moment
from ..turn_filters import turn_filters
from .page import Page
from .tally import Tally
from .text import case_lines, summary_lines

_FILTERS = ("since", "tenant", "session", "turn", "status", "cause", "metadata")
# A line of progress is rewritten in a terminal, and added to a log.
_SECONDS_IN_A_TERMINAL, _SECONDS_IN_A_LOG = 0.1, 10


@click.command()
@click.option("--since", metavar="TIME", type=moment, help="Only from this time on: 2h, 7d, or a date and time.")
@click.option("--tenant", help="Only this tenant's. Default: every tenant's.")
@click.option("-s", "--session", metavar="ID", help="Only this session.")
@click.option("--turn", metavar="ID", help="Only this turn.")
@click.option("--ran-as", metavar="ID", help="Only the turns that had this personality.")
@turn_filters
@click.option(
    "-p", "--personality", metavar="ID|DIR", help="Replay under this. Default: each turn's own, as it is now."
)
@click.option("-m", "--model", metavar="PROVIDER:NAME", help="Ask this. Default: the settings', or each turn's own.")
@click.option(
    "--recorded", is_flag=True, help="Play the recorded replies back. It costs nothing, and tests the guards."
)
@click.option("--runtime", "maker", metavar="MODULE:FUNCTION", help="Makes your program's Runtime, with its guards.")
@click.option("-w", "--workspace", metavar="DIR", help="What scripts read. Default: each turn's own.")
@click.option(
    "--max-cost", "max_cost_usd", metavar="USD", type=float, help=f"Spend no more. Default: {DEFAULT_CAP_USD:g}."
)
@click.option("--at-once", metavar="N", type=click.IntRange(1), default=1, help="Replay this many turns at a time.")
@click.option("--html", metavar="FILE", help="Also write the report as one self-contained page.")
@click.option("--save", metavar="DIR", help="Write each turn as a file that pytest runs. They hold users' words.")
@click.option("--allow-skipped", is_flag=True, help="Exit with 0 although some turns could not be replayed.")
@options("sandbox config json")
async def command(
    maker: str | None,
    config: str | None,
    sandbox: str | None,
    recorded: bool,
    html: str | None,
    as_json: bool,
    allow_skipped: bool,
    ran_as: str | None,
    **how: Any,
) -> int:
    """Run recorded turns again, and show which would change. No tool runs, and nothing is stored.

    Exit status: 0 if none has changed, 1 if any has, if any could not be replayed or if there was none, 2 usage.
    """
    if maker and (config or sandbox):
        raise click.UsageError(
            "The function that --runtime names has its own settings. Leave out --config and --sandbox."
        )
    chosen = TurnFilter(personality=ran_as, **{name: how.pop(name) for name in _FILTERS})
    runtime = load_runtime(maker, os.getcwd()) if maker else Runtime(config=config, sandbox=sandbox)
    tally, page = Tally(is_recorded=recorded), Page(html) if html else None
    async with opened_apart(runtime) as services:
        replay = Replay(services, runtime.workspace, replies="recorded" if recorded else "live", **how)
        await services.store.open()
        try:
            progress = _Progress(await _count(services.store, chosen))
            await _report(replay, chosen, tally, progress, page, as_json)
        finally:
            await services.store.aclose()
    return int(bool(tally.changed or (tally.skipped and not allow_skipped) or not tally.compared))


async def _count(store: Store, chosen: TurnFilter) -> int:
    total = 0
    async for _ in read_turns(store, chosen):
        total += 1
    if chosen.turn and not total:
        raise ConfigError(f"No stored turn {chosen.turn!r:.80} meets the filters. It may have been pruned.")
    return total


async def _report(
    replay: Replay, chosen: TurnFilter, tally: Tally, progress: "_Progress", page: Page | None, as_json: bool
) -> None:
    """Each case is printed as it comes. A replay that is stopped still sums up what it has been paid for."""
    if as_json:
        say('{"cases": [', end="")
    try:
        async with aclosing(replay.cases(chosen)) as cases:
            async for case in cases:
                if as_json:
                    progress.clear()
                    say(f"{',' * bool(tally.cases)}\n{_as_json(case)}", end="")
                elif case.differences:
                    progress.clear()
                    say(printable("\n".join(case_lines(case))) + "\n")
                tally.add(case)
                if page:
                    page.add(case)
                progress.show(replay.turns_done, tally)
        tally.is_whole = True
    finally:
        progress.clear()
        if as_json:
            say(f'\n], "summary": {_as_json(tally.to_json())}}}')
        else:
            say(printable("\n".join(summary_lines(tally))))
        if page:
            page.write(tally)
            note(f"Wrote {page.path}.")


def _as_json(value: Case | dict[str, Any]) -> str:
    return as_one_line(valid_unicode(to_json(msgspec.to_builtins(value))))


class _Progress:
    """Says on stderr how far the replay is."""

    def __init__(self, total: int) -> None:
        self._total, self._is_terminal = total, sys.stderr.isatty()
        self._interval = _SECONDS_IN_A_TERMINAL if self._is_terminal else _SECONDS_IN_A_LOG
        self._due, self._is_shown = time.monotonic() + self._interval, False

    def show(self, done: int, tally: Tally) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due, self._is_shown = now + self._interval, self._is_terminal
            line = f"{done:,} of {self._total:,} turns: {tally.changed:,} changed, {tally.spent_in_words} spent"
            click.echo(f"\r{line}\x1b[K" if self._is_terminal else line, err=True, nl=not self._is_terminal)

    def clear(self) -> None:
        if self._is_shown:
            self._is_shown = False
            click.echo("\r\x1b[K", err=True, nl=False)
