"""The turns that ask a model: to answer a message, or to sum up the conversation."""

from typing import TYPE_CHECKING

from ...agent.answers import AnswerCheck
from ...agent.client import ModelClient
from ...agent.compaction import Compactor
from ...agent.history import History
from ...agent.loop import Loop
from ...agent.prompt import build_prompt
from ...providers.messages import Origin
from ...tools.scope import Scope
from ..attachments import without_useless_paths
from ..pauses.report import close_expired
from ..turn.end import Paused
from ..turn.handoff import become, keep_limits_of
from ..turn.requests import client_of
from ..turn.state import RunningTurn
from .steps import Received, receive, take_session, take_session_again, working

if TYPE_CHECKING:
    from .carry_on import CutOff


async def ask(text: str, origin: Origin, turn: RunningTurn) -> None:
    """Answer a message. If an earlier turn with the same key stored it and was cut off, carry that turn on."""
    cut_off = None
    if repeated := await take_session_again(turn, text):
        from .carry_on import read_cut_off

        cut_off = await read_cut_off(turn, repeated)
    turn.open_log(steerable=True)
    await turn.find_deps()
    if cut_off and cut_off.messages:
        await keep_limits_of(turn, cut_off.handed_on_by)
        async with working(turn, asks_model=True) as scope:
            await run_loop(turn, await assemble_loop(turn, scope), cut_off)
    else:
        received = await receive(turn, text, origin)
        async with working(turn, asks_model=True) as scope:
            await answer(turn, scope, received)


async def compact(turn: RunningTurn) -> None:
    """Put a summary in the place of all that the model sees."""
    await take_session(turn)
    turn.open_log()
    await turn.find_deps(if_any=True)
    async with working(turn, asks_model=True) as scope:
        assert turn.model
        history = await turn.hold.open_history(turn.journal, turn.id)
        turn.give(await _compactor(turn, history, _client(turn, scope)).summarize_all(turn.model))


async def answer(turn: RunningTurn, scope: Scope, received: Received) -> None:
    """Add the message to the history, and let the loop answer it."""
    loop = await assemble_loop(turn, scope)
    await close_expired(turn, loop.history)
    received.keep_files(turn.journal)
    loop.history.add(without_useless_paths(received.message, scope.policy))
    await run_loop(turn, loop)


async def run_loop(turn: RunningTurn, loop: Loop, cut_off: "CutOff | None" = None) -> None:
    """Every answer of a model comes from here, under whichever personalities it hands off to."""
    try:
        if cut_off and await cut_off.carry_on(turn, loop):
            return
        if turn.journal.state.get("taken_over_by"):
            raise Paused("A person has taken over this conversation, and will answer.", cause="taken_over")
        while True:
            if loop.scope.handoffs:
                earlier, loop = loop, await assemble_loop(turn, await become(turn, loop.scope))
                loop.steps, loop.steers = earlier.steps, earlier.steers
            await loop.run()
            if loop.scope.held.calls or not loop.scope.handoffs:
                return
    finally:
        turn.give(loop.text, loop.answer.output)


async def assemble_loop(turn: RunningTurn, scope: Scope) -> Loop:
    assert turn.model and scope.personality
    services, shape = turn.services, turn.options.get("output")
    history = turn.hold.history or await turn.hold.open_history(turn.journal, turn.id)
    extras = [turn.options.get("instructions"), shape.instructions if shape else None]
    prompt = await build_prompt(scope, scope.personality.instructions, services.contributors, extras)
    client, retries = _client(turn, scope), services.config.sessions.output_retries
    return Loop(
        history=history,
        compactor=_compactor(turn, history, client, overhead=prompt.size),
        client=client,
        dispatcher=services.dispatcher,
        answer=AnswerCheck(scope=scope, history=history, shape=shape, output_retries=retries),
        steers=turn.inbox,
        scope=scope,
        journal=turn.journal,
        prompt=prompt,
        model=turn.model,
    )


def _client(turn: RunningTurn, scope: Scope) -> ModelClient:
    assert turn.model
    return client_of(turn, scope, turn.model)


def _compactor(turn: RunningTurn, history: History, client: ModelClient, overhead: int = 0) -> Compactor:
    settings = turn.services.config.sessions
    return Compactor(history=history, client=client, journal=turn.journal, settings=settings, overhead=overhead)
