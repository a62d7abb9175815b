"""ethos log"""

import asyncio
import json
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import IO, Any

import click

from ...errors import ConfigError
from ...eventlog.reader import check_types
from ...events import Audience, Event, audiences_within, event_to_dict
from ...events.jsonl import read_jsonl
from ...events.schema import event_schema
from ...runtime import Runtime
from ...store import StoreError
from ..options import options, reading_store
from ..output import note, say, say_json
from ..times import moment
from ..turn_filters import turn_filters
from .lines import readable
from .requests import LAST_STEP, print_request


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing events as they are stored.")
@click.option("-s", "--session", metavar="ID", help="Only this session.")
@click.option("--turn", metavar="ID", help="Only this turn.")
@click.option("--tenant", help="Only this tenant's. Default: every tenant's.")
@click.option("--since", metavar="TIME", type=moment, help="Only from this time on: 2h, 7d, or a date and time.")
@click.option("-p", "--personality", metavar="ID", help="Only this personality's turns.")
@turn_filters
@click.option(
    "--audience",
    type=click.Choice(audiences_within("internal")),
    default="internal",
    help="Only what this audience sees. Default: internal, which sees everything.",
)
@click.option("-t", "--type", "types", metavar="TYPE", multiple=True, help="Only these types. Repeat, or use commas.")
@click.option("--after", metavar="CURSOR", help="Start after the event with this cursor.")
@click.option("--from", "file", type=click.File("rb"), help="Read JSON Lines (- for stdin) instead of the store.")
@click.option("--html", metavar="FILE", help="Write one page, with an overview if it has many sessions (- for stdout).")
@click.option(
    "--request",
    "step",
    metavar="[STEP]",
    is_flag=False,
    flag_value=LAST_STEP,
    help="Print what the model was sent at that step of --turn. Default: the last step, of --session's last turn.",
)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of events.")
@options("config json")
async def command(
    config: str | None,
    as_json: bool,
    file: IO[bytes] | None,
    html: str | None,
    step: str | None,
    schema: bool,
    types: tuple[str, ...],
    follow: bool,
    **filters: Any,
) -> None:
    """Print stored events in the order of their commits. Each line starts with its cursor, which --after takes."""
    if schema:
        return say(json.dumps(event_schema(), indent=2))
    if html and (follow or as_json):
        raise click.UsageError("--html writes one finished page. Leave out --follow and --json.")
    if file and (follow or filters["after"]):
        raise click.UsageError("--follow and --after read the store. To follow a file, pipe `tail -F` to `--from -`.")
    facts = {name: value for name in ("personality", "status", "cause", "metadata") if (value := filters.pop(name))}
    if facts and (file or step is not None):
        raise click.UsageError(
            "-p, --status, --cause and --metadata choose stored turns. Leave out --from and --request."
        )
    filters |= facts
    if step is not None:
        others = [file, html, follow, types, filters["after"], filters["since"], filters["audience"] != "internal"]
        if any(others):
            raise click.UsageError("--request prints one request from the store. Name it with --turn and --session.")
    filters["types"] = [name.strip() for group in types for name in group.split(",")] or None
    check_types(filters["types"] or (), stored=not file)
    if html:
        from .page_file import write_page, write_stored_page  # only a page needs the libraries for markup
    if file:
        events = _from_file(file, family=bool(html), **filters)
        return await (write_page(events, html, filters) if html else _print(events, as_json))

    try:
        async with reading_store(config) as runtime:
            await _check_cursor(runtime, filters["after"])
            if step is not None:
                await print_request(runtime, step, as_json, filters["session"], filters["turn"], filters["tenant"])
            elif html:
                await write_stored_page(runtime, html, filters)
            else:
                await _print(runtime.events(follow=follow, **filters), as_json)
    except asyncio.CancelledError:
        if not follow:  # Ctrl-C is how following ends
            raise


async def _check_cursor(runtime: Runtime, cursor: str | None) -> None:
    """A mistyped cursor is a usage error, which a consumer must be able to tell from a store that is down."""
    if cursor is not None:
        await runtime.store.head()
        try:
            await runtime.store.events(after=cursor, limit=1)
        except StoreError as error:
            raise ConfigError(str(error)) from None


async def _from_file(
    file: IO[bytes],
    *,
    family: bool,
    session: str | None,
    turn: str | None,
    tenant: str | None,
    since: datetime | None,
    audience: Audience,
    types: Collection[str] | None,
    after: None,
) -> AsyncIterator[Event]:
    audiences = audiences_within(audience)
    for event in read_jsonl(file):
        ours = session in (None, event.session) or (family and event.session.startswith(f"{session}/"))
        ours = ours and turn in (None, event.turn) and tenant in (None, event.tenant)
        if (
            ours
            and (since is None or event.time >= since)
            and event.audience in audiences
            and (types is None or event.type in types)
        ):
            yield event


async def _print(events: AsyncIterator[Event], as_json: bool) -> None:
    event = None
    async for event in events:
        if as_json:
            say_json(event_to_dict(event))
        else:
            say(readable(event))
    if event is None and not as_json:
        note("No events match. `ethos sessions list` shows what is stored.")
