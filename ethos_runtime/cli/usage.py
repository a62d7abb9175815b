"""ethos usage"""

from collections.abc import Sequence
from typing import Any

import click

from ..eventlog.usage import GROUPINGS, UsageSum, as_rows, groupings, usage_by
from ..store import TurnFilter
from ..text import printable
from .options import options, reading_store
from .output import note, say, say_json
from .phrases import cost_of, count
from .times import moment
from .turn_filters import turn_filters

_HEADINGS = ["requests", "tokens in", "cached", "tokens out", "cost"]


@click.command()
@click.option("--by", metavar="|".join(GROUPINGS), multiple=True, help="A row for each. Repeat, or use commas.")
@click.option("--since", metavar="TIME", type=moment, help="Only from this time on: 2h, 7d, or a date and time.")
@click.option("--tenant", help="Only this tenant's. Default: every tenant's.")
@click.option("-p", "--personality", metavar="ID", help="Only this personality's turns.")
@turn_filters
@options("config json")
async def command(by: tuple[str, ...], config: str | None, as_json: bool, **filters: Any) -> None:
    """Sum the tokens and the cost of model requests. Days are local, so set TZ for those of another zone."""
    names, chosen = groupings(",".join(by)) if by else (), TurnFilter(**filters)
    async with reading_store(config) as runtime:
        groups, total = await usage_by(runtime.store, chosen, names, zone=None)
    if as_json:
        say_json(as_rows(names, groups) if names else total.to_json())
        return
    if not total.requests:
        note("No model request matches." if any(filters.values()) else "No model request is stored.")
        return

    table = [[*names, *_HEADINGS]]
    table += [[*map(_label, group), *_figures(used)] for group, used in groups.items()]
    if len(groups) > 1:
        table.append(["total", *[""] * (len(names) - 1), *_figures(total)])
    _say_table(table, labels=len(names))
    if total.unpriced_requests:
        note(
            f"The cost leaves out {count(total.unpriced_requests, 'request')} with no price. "
            "`--by model` shows which models need a `price` under [models]."
        )


def _label(value: str | None) -> str:
    """A client of the server may have chosen a tenant's name, and it must not pass for a row of its own."""
    return "(none)" if value is None else printable(" ".join(value.splitlines()))


def _figures(used: UsageSum) -> list[str]:
    numbers = used.requests, used.input_tokens, used.cache_read_tokens, used.output_tokens
    return [*(f"{number:,}" for number in numbers), cost_of(used, "${:,.4f}".format)]


def _say_table(rows: Sequence[Sequence[str]], *, labels: int) -> None:
    """The first `labels` columns are text, and the others figures."""
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [(str.ljust if place < labels else str.rjust)(cell, widths[place]) for place, cell in enumerate(row)]
        say("  ".join(cells))
