"""ethos pending"""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from textwrap import indent
from typing import Any

import attrs
import click

from ..errors import ConfigError, EthosError
from ..events import Handoff, TurnStart
from ..runtime import Runtime
from ..session.open_calls import OpenCall, open_calls
from ..session.pauses.record import Pause, read_pauses
from ..text import printable
from ..tools import Approval
from ..tools.held_calls import defer
from .answerer import missing_tools, other_answerer
from .options import ListsByDefault, options, reading_store, with_runtime
from .output import note, say, say_json
from .phrases import count, local_time, one_line
from .preview import preview
from .progress import Progress, follow

_STATES = {"approved": "is approved, and waits for an earlier call", "started": "has begun to run"}


@click.group(cls=ListsByDefault)
def command() -> None:
    """List the calls that wait for an answer, and approve or deny them. With no command, list them."""


@command.command("list")
@click.option("-s", "--session", metavar="ID", help="Only this session's.")
@click.option("--tenant", help="Only this tenant's. Default: every tenant's.")
@options("config json")
async def list_(session: str | None, tenant: str | None, config: str | None, as_json: bool) -> None:
    """Show each call with its arguments, and how to answer it."""
    async with reading_store(config) as runtime:
        calls = await open_calls(runtime.store, session=session, tenant=tenant)
        pauses = await read_pauses(runtime.store, session=session, tenant=tenant)
        others = {pause.turn: await other_answerer(runtime, pause) for pause in pauses if not pause.is_expired}
    if as_json:
        say_json([_facts(call) | {"answer_in": others.get(call.turn)} for call in calls])
    elif not calls:
        note("No call waits for an answer.")
    else:
        say("\n\n".join("\n".join(_lines(theirs, others.get(theirs[0].turn), config)) for theirs in _by_turn(calls)))


def _answering(function: Callable[..., Any]) -> Callable[..., Any]:
    ids = click.argument("ids", nargs=-1, required=True, metavar="ID...")
    session = click.option("-s", "--session", metavar="ID", help="Needed if several sessions have a call with that id.")
    by = click.option("--by", metavar="NAME", default="terminal", help="Who answers, for the log.")
    model = click.option("-m", "--model", "chosen_model", metavar="PROVIDER:NAME", help="Default: the paused turn's.")
    return ids(session(by(model(with_runtime("sandbox config")(function)))))


@command.command()
@_answering
async def approve(runtime: Runtime, by: str, **given: Any) -> int:
    """Approve each ID, which is a call or a paused turn with all its calls. A paused turn goes on here."""
    return await _answer(runtime, Approval(True, by=by), **given)


@command.command()
@click.option("--message", metavar="TEXT", help="What the model is told.")
@_answering
async def deny(runtime: Runtime, by: str, message: str | None, **given: Any) -> int:
    """Deny each ID, which is a call or a paused turn. That turn's later calls are not run either."""
    return await _answer(runtime, Approval(False, by=by, message=message), **given)


async def _answer(
    runtime: Runtime, approval: Approval, *, ids: Sequence[str], session: str | None, chosen_model: str | None
) -> int:
    """Everything is checked first, so that a mistake answers nothing."""
    calls = await open_calls(runtime.store, session=session, tenant=None)
    named = [call for id in ids for call in _named(id, calls)]
    turns = _by_turn([call for call in calls if call in named])
    pauses = {pause.turn: pause for pause in await read_pauses(runtime.store, session=session, tenant=None)}
    models: dict[str, str | None] = {}
    for first, *_ in turns:
        if pause := pauses.get(first.turn):
            if other := await other_answerer(runtime, pause) or await missing_tools(runtime, pause):
                raise EthosError(f"Nothing was answered. {pause.turn} must be answered in {other}.")
            models[pause.turn] = await _model_for(runtime, pause, chosen_model)
    went_well = [
        await _answer_live(runtime, theirs[0], approval)
        if theirs[0].live
        else await _resume(runtime, theirs, approval, models.get(theirs[0].turn))
        for theirs in turns
    ]
    return 0 if all(went_well) else 1


def _named(id: str, calls: Sequence[OpenCall]) -> list[OpenCall]:
    """An id never stands for a call that came after the list was printed, as a session's or a running turn's would."""
    found = [call for call in calls if id == call.call_id or (id == call.turn and not call.live)]
    if len({call.turn for call in found}) > 1:
        raise ConfigError(f"Several sessions have a call {id!r}. Name one with --session.")
    if not found:
        if near := next((call for call in calls if id in (call.session, call.turn)), None):
            raise ConfigError(f"Name the call or the paused turn that you have read, such as {_ids_of(near)}.")
        raise EthosError(
            f"No open call or paused turn is named {id!r}. It may have been answered. See `ethos pending`."
        )
    if not (approvals := [call for call in found if call.kind == "approval"]):
        raise EthosError(
            f"{id} waits for a result and not an approval. Its program must give that to `session.resume`."
        )
    return approvals


async def _model_for(runtime: Runtime, pause: Pause, chosen: str | None) -> str | None:
    """The paused turn's own, so that a conversation with a local model does not go on with a hosted one."""
    if not pause.has_model:
        return None
    if chosen:
        return runtime.model(model=chosen)
    events = await runtime.store.events(session=pause.session, turn=pause.turn, types=("turn_start", "handoff"))
    own = next((event.model for event in reversed(events) if isinstance(event, TurnStart | Handoff)), None)
    with suppress(ConfigError):
        if runtime.model(pause.rights.personality_folder or pause.rights.personality) == own:
            return None  # to name it would take its own model from a personality that is handed to later
    try:
        return runtime.model(model=own)
    except ConfigError as error:
        if os.environ.get("ETHOS_MODEL"):
            note(f"ethos: {own} is not available here, so the turn goes on with {runtime.model()}.")
            return runtime.model()
        raise ConfigError(
            f"Nothing was answered. {pause.turn} ran on {own}. {error} Or name a model with -m."
        ) from None


async def _answer_live(runtime: Runtime, call: OpenCall, approval: Approval) -> bool:
    if taken := await runtime.session(call.session, tenant=call.tenant).answer(call.call_id, approval):
        note(f"{'Approved' if approval.approved else 'Denied'} {call.tool}. Its turn goes on in its own program.")
    else:
        note(f"ethos: {call.call_id} did not take the answer. It may have been answered, or have timed out.")
    return taken


async def _resume(runtime: Runtime, calls: Sequence[OpenCall], approval: Approval, model: str | None) -> bool:
    first = calls[0]
    session = runtime.session(first.session, tenant=first.tenant)
    answers = {call.call_id: approval for call in calls}
    async with session.turn(resume=answers, turn=first.turn, model=model, approve=defer) as turn:
        await follow(turn, Progress().show)
    result = turn.result
    if result.attachments:
        from ..server.sent_files import keep_files

        await keep_files(runtime.store, first.session, first.tenant, result)
        note(f"ethos: {result.turn} sent {count(len(result.attachments), 'file')}, which `ethos serve` can give out.")
    if result.status == "completed":
        say(result.text)
    else:
        note(f"ethos: {result.detail}{' See `ethos pending`.' if result.status == 'paused' else ''}")
    return result.status in ("completed", "paused")


def _by_turn(calls: Sequence[OpenCall]) -> list[list[OpenCall]]:
    return [list(theirs) for _, theirs in groupby(calls, key=lambda call: call.turn)]


def _facts(call: OpenCall) -> dict[str, Any]:
    return attrs.asdict(call) | {"expires": call.expires and call.expires.isoformat()}


def _lines(calls: Sequence[OpenCall], other: str | None, config: str | None) -> Iterator[str]:
    """What a user or a model wrote is on one line or behind a bar, so that it cannot pass for a line of the list."""
    first = calls[0]
    whose = [
        f"{name} {one_line(value, 512)}" for name in ("session", "tenant", "sender") if (value := getattr(first, name))
    ]
    yield "  ".join([first.turn, *whose, f"expires {local_time(first.expires)}" if first.expires else "waiting now"])
    for call in calls:
        state = "waits for its result" if call.kind == "result" else _STATES.get(call.state, "needs approval")
        yield f"  {one_line(call.tool, 100)} ({one_line(call.call_id, 512)}) {state}"
        for text in (f"Why: {printable(call.reason)}", *(part.text for part in preview(call))):
            yield indent(text, "  │ ", lambda _: True)
    if other:
        yield f"  Answer it in {one_line(other, 1000)}."
    elif any(call.kind == "approval" for call in calls):
        settings = f" --config {shlex.quote(config)}" if config else ""
        yield f"  To answer: ethos pending approve|deny {printable(_ids_of(first))}{settings}"
    else:
        yield "  Its program must give the result to `session.resume`."


def _ids_of(call: OpenCall) -> str:
    return shlex.join([f"--session={call.session}", call.call_id]) if call.live else call.turn
