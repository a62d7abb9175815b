"""One try at a request: reads the provider's stream, and checks that nothing was lost on the way."""

import asyncio
import time

from msgspec import Struct, field

from ..providers import Chunk, ProviderError, Request, TextChunk, ThinkingChunk, ToolCallChunk
from ..providers.stall import StallClock
from .reply import Reply

# A provider that never waits would otherwise starve the turn's readers.
_CHUNKS_BETWEEN_YIELDS = 256


class Timing(Struct):
    """The clock of one try, which starts when this is made."""

    first_token_ms: float | None = None
    _started: float = field(default_factory=time.perf_counter)

    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._started) * 1000, 3)


async def stream_into(reply: Reply, request: Request, stall_seconds: float, timing: Timing) -> None:
    """Raises ProviderError unless the reply is whole."""
    chunks, taken = reply.model.provider.stream(request), 0
    try:
        async with asyncio.timeout(stall_seconds) as deadline:
            with StallClock(deadline, stall_seconds) as restart_clock:
                async for chunk in chunks:
                    if timing.first_token_ms is None and _has_tokens(chunk):
                        timing.first_token_ms = timing.elapsed_ms()
                    reply.take(chunk)
                    restart_clock()
                    if (taken := taken + 1) % _CHUNKS_BETWEEN_YIELDS == 0:
                        await asyncio.sleep(0)
    except TimeoutError:
        raise ProviderError("stall", message=f"The model sent nothing for {stall_seconds:g} s.") from None
    finally:
        if close := getattr(chunks, "aclose", None):
            await close()
    if reply.finish is None:
        raise ProviderError("incomplete", message="The model's reply was cut off: it has no finish reason.")
    reply.end()


def _has_tokens(chunk: Chunk) -> bool:
    """An empty chunk only says that the model is at work."""
    return isinstance(chunk, ToolCallChunk) or (isinstance(chunk, TextChunk | ThinkingChunk) and bool(chunk.text))
