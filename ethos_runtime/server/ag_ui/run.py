"""One AG-UI run, for a host's own web framework."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import Unpack

from ag_ui import core as agui

from ...errors import ConfigError, SessionBusy
from ...runtime import Runtime
from ...session.options import TurnOptions
from ...session.session import Session
from .encoder import Encoder, refused
from .inputs import plan_turn


async def run_agent(
    runtime: Runtime, session: Session, run: agui.RunAgentInput, **options: Unpack[TurnOptions]
) -> AsyncGenerator[agui.BaseEvent]:
    """Run one turn, and give its events from RUN_STARTED to RUN_FINISHED or RUN_ERROR. Closing this cancels the turn.

    Args:
        session: The session that stands for `run.thread_id`. Whoever may use it may answer its interrupts.
        options: Those of `session.turn`. With `approve=defer`, a call that needs approval becomes an interrupt.
    """
    async with AsyncExitStack() as stack:
        try:
            messages = [message.model_dump(by_alias=True) for message in run.messages]
            planned = await plan_turn(runtime, session, run, messages, options)
            await stack.enter_async_context(planned.turn)
        except (ConfigError, SessionBusy) as error:
            events = refused(run, error)
        else:
            events = Encoder(runtime.store, run, planned).events()
        async for event in events:
            yield event
