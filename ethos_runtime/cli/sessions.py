"""ethos sessions"""

import shlex
import sys
from collections import Counter
from datetime import timedelta
from typing import Any

import attrs
import click

from ..errors import EthosError
from ..providers import Image, Message, Text, ToolReply, ToolUse, message_to_dict
from ..runtime import Runtime
from ..session.turn.end import usage_in
from ..store import SessionInfo
from ..text import clip, printable, to_json
from .options import chosen_session, with_runtime
from .output import note, say, say_json
from .phrases import count, local_time, no_changes, one_line, speaker_of
from .times import age, moment
from .transfer import export, import_

_SHOWN_CHARS = 300
_WHY_SPARED = {
    "in_turn": "in a turn",
    "records": "with an open pause or a job",
    "sink": "whose events a sink has not had",
}


@click.group()
def command() -> None:
    """List, show, undo, delete, prune and move sessions."""


@command.command("list")
@click.option("--tenant", help="Only this tenant's. Default: every tenant's.")
@click.option("-p", "--personality", "personality_id", metavar="ID", help="Only those of this personality.")
@click.option("--sender", metavar="ID", help="Only those that this person has written in.")
@click.option("--since", metavar="TIME", type=moment, help="Only those in use since: 2h, 7d, or a date and time.")
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), help="Only the latest few.")
@with_runtime("config json")
async def list_(runtime: Runtime, personality_id: str | None, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List sessions, latest first."""
    found = await runtime.sessions(personality=personality_id, limit=limit, **filters)
    if as_json:
        say_json([_facts(info) for info in found])
        return
    if not found and (personality_id or any(filters.values())):
        note("No session matches.")
    elif not found:
        note("There are no sessions. Start one with `ethos chat` or `ethos run`.")
    width = min(max((len(info.id) for info in found), default=0), 48)
    for info in found:
        named = [f"{name} {value}" for name in ("personality", "tenant", "parent") if (value := getattr(info, name))]
        when, size = local_time(info.updated), f"{info.message_count:>5} messages"
        say("  ".join([info.id.ljust(width), when, size, *(one_line(fact, 600) for fact in named)]))


@command.command()
@click.argument("id")
@click.option("--full", is_flag=True, help="Do not shorten tool calls and results.")
@with_runtime("config json")
async def show(runtime: Runtime, id: str, full: bool, as_json: bool) -> None:
    """Print the transcript of session ID, and what it has used."""
    if (info := await runtime.session_info(id)) is None:
        raise _no_such(id)
    messages = await runtime.session(id).messages()
    usage = usage_in([event async for event in runtime.events(session=id, types=["usage"])])
    if as_json:
        say_json(_facts(info) | {"usage": attrs.asdict(usage), "messages": list(map(message_to_dict, messages))})
        return
    for message in messages:
        for line in _lines(message, full):
            say(line.replace("\n", "\n    "))
    cost = "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    note(f"{len(messages)} messages, {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}")


@command.command()
@click.argument("id")
@click.argument("path", required=False)
@with_runtime("workspace config")
async def diff(runtime: Runtime, id: str, path: str | None) -> None:
    """Show what the latest turn of session ID that changed files did to them, or to those at or below PATH."""
    if await runtime.session_info(id) is None:
        raise _no_such(id)
    if not (changes := await chosen_session(runtime, id).changes(path)):
        note(no_changes(path))
    elif sys.stdout.isatty():
        click.echo_via_pager(printable(changes))
    else:
        say(changes, end="")


@command.command()
@click.argument("id")
@with_runtime("personality workspace config")
async def undo(runtime: Runtime, id: str) -> None:
    """Take back what `ethos sessions diff ID` shows. Each further undo goes one turn further back."""
    if await runtime.session_info(id) is None:
        raise _no_such(id)
    result = await chosen_session(runtime, id).undo()
    if result.status != "completed":
        raise EthosError(result.detail)
    say(result.text)


@command.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@with_runtime("config")
async def delete(runtime: Runtime, ids: tuple[str, ...]) -> None:
    """Erase each session's content for good, with its children and the notes written from it. Usage stays."""
    missing = []
    for id in dict.fromkeys(ids):
        if await runtime.delete_session(id):
            note(f"Deleted {id}.")
        else:
            missing.append(id)
    if missing:
        raise _no_such(*missing)


@command.command()
@click.argument("sender")
@click.option("--tenant", help="The sender's tenant, if they have one.")
@with_runtime("config")
async def forget(runtime: Runtime, sender: str, tenant: str | None) -> None:
    """Erase SENDER's notes, every turn that holds their words, and their name on approvals, for good."""
    sessions = await runtime.forget_sender(sender, tenant=tenant)
    if sessions:
        note(f"Forgot {sender} in {', '.join(sessions)}.")
    elif tenant is not None and (others := await runtime.store.tenants_of(sender)):
        places = ", ".join(sorted(one or "no tenant" for one in others))
        raise EthosError(f"{sender} has written in no session of the tenant {tenant}. Their words remain in: {places}.")
    else:
        note(f"{sender} has written in no session. Any notes of theirs are gone.")


@command.command()
@click.option("--older-than", metavar="AGE", type=age, help="Such as 90d or 12h. Default: [sessions] retain_days.")
@click.option("--ignore-sink", "ignore_sinks", metavar="NAME", multiple=True, help="Do not wait for this retired sink.")
@with_runtime("config json")
async def prune(runtime: Runtime, older_than: timedelta | None, ignore_sinks: tuple[str, ...], as_json: bool) -> None:
    """Remove old turns' events and requests for good, and the sessions that have nothing newer."""
    if older_than is None:
        if (days := runtime.config.sessions.retain_days) is None:
            raise click.UsageError("Give an age, such as --older-than 90d, or set retain_days under [sessions].")
        older_than = timedelta(days=days)
    report = await runtime.prune(older_than, ignore_sinks=ignore_sinks)
    if as_json:
        say_json(attrs.asdict(report))
        return
    note(f"Removed {count(report.sessions, 'session')} and {count(report.events, 'event')}.")
    for reason, sessions in Counter(report.spared.values()).items():
        note(f"Spared {count(sessions, 'session')} {_WHY_SPARED[reason]}.")
    for name in report.sinks_behind:
        note(f"The sink {name} is behind. If it is retired, run this again with --ignore-sink {shlex.quote(name)}.")


command.add_command(export)
command.add_command(import_)


def _no_such(*ids: str) -> EthosError:
    return EthosError(f"There is no session {' or '.join(map(repr, ids))}. See `ethos sessions list`.")


def _facts(info: SessionInfo) -> dict[str, Any]:
    return attrs.asdict(info) | {"created": info.created.isoformat(), "updated": info.updated.isoformat()}


def _lines(message: Message, full: bool) -> list[str]:
    who = speaker_of(message)
    lines = []
    for part in message.parts:
        if isinstance(part, Text):
            lines.append(f"{who}: {part.text}")
        elif isinstance(part, Image) and not message.files:
            lines.append(f"{who}: [{part.media_type}, {len(part.data):,} bytes]")
        elif isinstance(part, ToolUse | ToolReply):
            line = f"  call {part.name} {to_json(part.args)}" if isinstance(part, ToolUse) else f"  result {part.text}"
            lines.append(line if full else clip(line, _SHOWN_CHARS))
    return lines + [f"{who}: [{file.media_type}, {file.size:,} bytes] {file.path}" for file in message.files]
