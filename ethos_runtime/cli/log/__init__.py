"""ethos log"""

import asyncio
import heapq
import json
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import click

from ...errors import ConfigError
from ...eventlog.reader import check_types
from ...events import Audience, Event, audiences_within, event_to_dict
from ...events.jsonl import read_jsonl
from ...events.schema import event_schema
from ...masking import Masker
from ...plugin_host import secrets_in
from ...runtime import Runtime
from ...store import StoreError
from ..options import options
from ..output import note, say, say_json
from ..times import moment
from ..turn_filters import turn_filters
from .lines import readable
from .requests import LAST_STEP, print_request
from .timeline import Timeline, family_events

_MAX_PAGE_EVENTS = 50_000


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing events as they are stored.")
@click.option("-s", "--session", metavar="ID", help="Only this session.")
@click.option("--turn", metavar="ID", help="Only this turn.")
@click.option("--tenant", help="Only this tenant's.")
@click.option("--since", metavar="TIME", type=moment, help="Only from this time on: 2h, 7d, or a date and time.")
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
@click.option("--html", metavar="FILE", help="Write a timeline as one self-contained page (- for stdout).")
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
    facts = {name: value for name in ("status", "cause", "metadata") if (value := filters.pop(name))}
    if facts and (file or step is not None):
        raise click.UsageError("--status, --cause and --metadata choose stored turns. Leave out --from and --request.")
    filters |= facts
    if step is not None:
        others = [file, html, follow, types, filters["after"], filters["since"], filters["audience"] != "internal"]
        if any(others):
            raise click.UsageError("--request prints one request from the store. Name it with --turn and --session.")
    filters["types"] = [name.strip() for group in types for name in group.split(",")] or None
    check_types(filters["types"] or (), stored=not file)
    if file:
        events = _from_file(file, family=bool(html), **filters)
        return await (_write_page(events, html) if html else _print(events, as_json))

    # Only the store is opened, so a reader starts no sink and no plugin's connections.
    runtime = Runtime(config=config)
    await runtime.store.open()
    try:
        await _check_cursor(runtime, filters["after"])
        if step is not None:
            await print_request(runtime, step, as_json, filters["session"], filters["turn"], filters["tenant"])
        elif html:
            # A request holds instructions and notes, which no narrower audience may see.
            requests_from = runtime if filters["audience"] == "internal" else None
            await _write_page(family_events(runtime, **filters), html, requests_from)
        else:
            await _print(runtime.events(follow=follow, **filters), as_json)
    except asyncio.CancelledError:
        if not follow:  # Ctrl-C is how following ends
            raise
    finally:
        await runtime.store.aclose()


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


async def _write_page(events: AsyncIterator[Event], path: str, requests_from: Runtime | None = None) -> None:
    from .page import page
    from .request_panels import request_panels

    # By time, since a session's delegated turns are read after all of its own.
    latest: list[tuple[datetime, int, Event]] = []
    total = 0
    async for event in events:
        keep = heapq.heappush if total < _MAX_PAGE_EVENTS else heapq.heappushpop
        keep(latest, (event.time, total, event))
        total += 1
    shown = [event for _, _, event in sorted(latest, key=lambda kept: kept[1])]
    timeline = Timeline(shown)
    if requests_from:
        panels = await request_panels(requests_from.store, Masker(secrets_in(requests_from.config)), shown)
        for (turn, step), panel in panels.items():
            timeline.add_request(turn, step, panel)
    text = page(timeline, left_out=total - len(latest))
    if path == "-":
        say(text)
        return
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    cut = f" It has the latest {len(latest):,} of {total:,} events: narrow it with --session or --since."
    note(f"Wrote {path}.{cut if total > len(latest) else '' if total else ' No events match, so it is empty.'}")
