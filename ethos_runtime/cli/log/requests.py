"""`ethos log --request`, and a request in words for people."""

from collections.abc import Iterator

import click

from ...agent.requests import request_to_dict
from ...agent.requests.layout import settings_to_dict
from ...agent.requests.reader import NoSuchRequest
from ...events import Event, Notice, UsageEvent
from ...providers import Document, Message, Part, Request, Text, Thinking, ToolReply, ToolUse
from ...runtime import Runtime
from ...text import printable, to_json
from ..output import say, say_json
from ..phrases import count, speaker_of

# What `--request` stands for when it is given no number.
LAST_STEP = "last"


def step_of(event: Event) -> int | None:
    """The step whose request this event tells of."""
    return event.step if isinstance(event, UsageEvent | Notice) else None


async def print_request(
    runtime: Runtime, step: str, as_json: bool, session: str | None, turn: str | None, tenant: str | None
) -> None:
    """With no turn, that of the session's latest request. The session is found from the turn, if need be."""
    if step != LAST_STEP and not (step.isascii() and step.isdigit() and len(step) < 10 and int(step) > 0):
        raise click.UsageError(f"--request takes a step, from 1, not {step!r}. Name the turn with --turn.")
    if session is None and turn is None:
        raise click.UsageError("--request needs --turn, or --session for that session's latest turn.")
    if session is None or turn is None or tenant is not None or step == LAST_STEP:
        latest = await _latest_request(runtime, session, turn, tenant)
        session, turn, step = latest.session, latest.turn, str(step_of(latest)) if step == LAST_STEP else step
    request = await runtime.request(session, turn, int(step))
    if as_json:
        say_json(request_to_dict(request))
    else:
        say(printable("\n".join([f"Step {step} of {turn} in {session}, to {request.model}", *_lines(request)])))


async def _latest_request(runtime: Runtime, session: str | None, turn: str | None, tenant: str | None) -> Event:
    latest = None
    async for event in runtime.events(session=session, turn=turn, tenant=tenant, types=["usage", "notice"]):
        latest = event if step_of(event) else latest
    if latest is None:
        where = f"the turn {turn!r}" if turn else f"the session {session!r}"
        raise NoSuchRequest(f"The log has no recorded request in {where}. `ethos log -t usage` lists the requests.")
    return latest


def _lines(request: Request) -> Iterator[str]:
    """What was sent is indented, so that no text in it can pass for a heading."""
    tools = [f"{tool.name}: {tool.description}\n{to_json(dict(tool.input_schema))}" for tool in request.tools]
    sections = [
        ("Settings", settings_of(request)),
        ("Instructions", request.instructions),
        ("Context", request.context),
        (count(len(tools), "tool"), "\n\n".join(tools)),
        *((f"Message {number}, {speaker_of(one)}", words_of(one)) for number, one in enumerate(request.messages, 1)),
    ]
    for heading, text in sections:
        if text:
            yield f"\n{' '.join(heading.split())}:"
            yield from (f"    {line}" for line in text.split("\n"))


def settings_of(request: Request) -> str:
    settings = settings_to_dict(request.settings)
    return ", ".join(f"{name} = {to_json(value)}" for name, value in settings.items())


def words_of(message: Message) -> str:
    return "\n".join(map(_words_of_part, message.parts))


def _words_of_part(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Thinking():
            return f"[thinking] {part.text}"
        case ToolUse():
            return f"[call {part.id}] {part.name} {to_json(part.args)}"
        case ToolReply():
            label = f"[{'error' if part.is_error else 'result'} of {part.call_id}] "
            return "\n".join([label + part.text, *map(_words_of_part, part.images)])
        case Document():
            return f"[{part.name}, {count(len(part.data), 'byte')}]"
    return f"[{part.media_type}, {count(len(part.data), 'byte')}]"
