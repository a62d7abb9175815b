"""Turns a run's input into a turn. The client sends its whole history each time."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from ag_ui import core as agui
from attrs import frozen

from ...errors import ConfigError
from ...runtime import Runtime
from ...session.keys import fingerprint
from ...session.options import TurnOptions
from ...session.session import Session
from ...session.turn.handle import Turn
from ...tools import Approval
from ..chats import Importer, check_instructions
from .interrupts import answers_in
from .threads import Identified, Thread, entry_of


@frozen(kw_only=True)
class Planned:
    """A turn that has not been entered. `held` are the calls that an earlier run has shown, and this one may end."""

    turn: Turn
    # The turn's own messages come after this many.
    message_count: int
    held: frozenset[str] = frozenset()
    approves: bool = False
    # What the client is told first, by kind.
    notices: Mapping[str, str | None] = {}


async def plan_turn(
    runtime: Runtime,
    session: Session,
    run: agui.RunAgentInput,
    messages: Sequence[Mapping[str, Any]],
    options: TurnOptions,
) -> Planned:
    """Raises ConfigError for an input that can start no turn. `messages` are the run's, as JSON."""
    limits = runtime.config.sessions
    context = [f"{item.description}:\n{item.value}" for item in run.context or ()]
    instructions = "\n\n".join(filter(None, [options.get("instructions"), *context]))
    check_instructions(instructions, limits)
    options = options | {"instructions": instructions or None}
    if run.resume:
        pending = await runtime.pending(session=session.id)
        paused, answers = answers_in(run.resume, pending)
        return Planned(
            turn=session.turn(resume=answers, turn=paused, **options),
            message_count=await _message_count(runtime, session),
            held=frozenset(held.call_id for held in pending),
            approves=any(isinstance(answer, Approval) for answer in answers.values()),
        )
    if not messages or messages[-1].get("role") != "user":
        raise ConfigError("The last of `messages` must be the user's, unless the run has `resume`.")
    *earlier, newest = await asyncio.to_thread(_talk_in, messages)
    said = await asyncio.to_thread(newest.entry.as_newest, limits)
    options["attachments"] = said.files
    options.setdefault("sender_name", said.name)
    session.turn(said.text, **options)  # which raises for a message that is refused, before the history is touched

    importer = Importer(session, limits, options.get("sender"))
    thread, rewound = Thread(runtime, importer), None
    # A turn has one key. If it is the host's, the session cannot know which messages it has had.
    if not (has_own_key := bool(options.get("key"))):
        options["key"], rewound = await thread.make_way_for(newest.id, await fingerprint(said.text, options))
    await thread.take_in(earlier, only_if_empty=has_own_key)
    left_out = f"The agent could not be given all of {', '.join(importer.left_out)}." if importer.left_out else None
    return Planned(
        turn=session.turn(said.text, **options),
        message_count=await _message_count(runtime, session),
        notices={"rewind": rewound, "history": left_out},
    )


def _talk_in(messages: Sequence[Mapping[str, Any]]) -> list[Identified]:
    entries = [(message.get("id", index), entry_of(index, message)) for index, message in enumerate(messages)]
    return [Identified(str(id), entry) for id, entry in entries if entry]


async def _message_count(runtime: Runtime, session: Session) -> int:
    found = await runtime.session_info(session.id)
    return found.message_count if found else 0
