"""Gets one whole reply from a model, trying again when that can help."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from itertools import count

from ..events import Notice
from ..providers import Provider, ProviderError, Request
from ..providers.models import Model, Models
from .journal import Journal
from .reply import Reply

# A provider that never waits would otherwise starve the turn's readers.
_CHUNKS_BETWEEN_YIELDS = 256


async def request_reply(
    models: Models,
    model: Model,
    build: Callable[[Model], Awaitable[Request]],
    journal: Journal,
    new_reply: Callable[[Model], Reply],
) -> Reply:
    """`build` makes the request for whichever model is tried, and `reply.model` is the one that answered."""
    provider, settings, request = model.provider, models.retries, await build(model)
    for attempt in count(1):
        reply = new_reply(model)
        try:
            await _stream(provider, request, reply, settings.stall_timeout_s)
            return reply
        except ProviderError as error:
            delay = error.retry_after
            if delay is None:
                delay = min(
                    settings.first_delay_s * 2 ** (attempt - 1) * random.uniform(0.75, 1),
                    settings.max_delay_s,
                )
            if not error.retryable or attempt >= settings.attempts or delay > settings.max_delay_s:
                raise
            # Whoever saw the first try's text must be told that it is starting over.
            restart = " The answer starts again." if reply.shown else ""
            message = f"{error} Trying again in {delay:.1f} s.{restart}"
            journal.emit(Notice, kind="retry", message=message, audience="user" if reply.shown else "dashboard")
        await asyncio.sleep(delay)
    raise AssertionError("unreachable")


async def _stream(provider: Provider, request: Request, reply: Reply, stall_seconds: float) -> None:
    loop = asyncio.get_running_loop()
    chunks, taken = provider.stream(request), 0
    try:
        async with asyncio.timeout(stall_seconds) as deadline:
            renewed = loop.time()
            async for chunk in chunks:
                reply.take(chunk)
                # Moving a timer costs more than handling a chunk, so it is done only now and then.
                if (now := loop.time()) - renewed > stall_seconds / 20:
                    deadline.reschedule((renewed := now) + stall_seconds)
                if (taken := taken + 1) % _CHUNKS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
    except TimeoutError:
        raise ProviderError("stall", message=f"The model sent nothing for {stall_seconds:g} s.") from None
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()
    if reply.finish is None:
        raise ProviderError("incomplete", message="The model's reply was cut off before its end.")
    reply.end_part()
