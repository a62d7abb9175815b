"""One try at a request: reads the provider's stream, and checks that nothing was lost on the way."""

import asyncio
import time

from attrs import define, field

from ..eventlog.journal import Journal
from ..events import Notice
from ..providers import Chunk, ProviderError, Request, Text, TextChunk, ThinkingChunk, ToolCallChunk, ToolReply
from ..providers.stall import StallClock
from .reply import Reply

# A provider that never waits would otherwise starve the turn's readers.
_CHUNKS_BETWEEN_YIELDS = 256
# Prose and code run to about four characters a token. A server that counts under half of that has dropped some.
_MOST_CHARS_PER_TOKEN = 8
_SHORTEST_CUT_PROMPT = 8000


@define
class Timing:
    """The clock of one try, which starts when this is made."""

    first_token_ms: float | None = None
    _started: float = field(factory=time.perf_counter, init=False)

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


def notice_a_cut_prompt(request: Request, reply: Reply, journal: Journal, messages_size: int | None) -> None:
    """Some servers drop what does not fit their window and say nothing. Each session is told once per model.

    Where `messages_size` is known, it spares most steps a walk through the whole history.
    """
    counted, model = reply.usage.input_tokens, reply.model.id
    if not counted or journal.state.get("prompt_cut_by") == model:
        return
    most = max(counted * _MOST_CHARS_PER_TOKEN, _SHORTEST_CUT_PROMPT)
    if messages_size is not None and messages_size + len(request.instructions) + len(request.context) <= most:
        return
    texts = [request.instructions, request.context]
    texts += [part.text for m in request.messages for part in m.parts if type(part) is Text or type(part) is ToolReply]
    # Runs of white space take few tokens, so the second, slower count leaves them out.
    if (sent := sum(map(len, texts))) > most and sum(len(" ".join(text.split())) for text in texts) > most:
        message = (
            f"{model} counted {counted:,} tokens in a prompt of {sent:,} characters, so the server has probably "
            f'cut it. Raise the server\'s context size, or set context_window under [models."{model}"].'
        )
        journal.emit(Notice, kind="prompt_cut", message=message, audience="user")
        journal.remember(prompt_cut_by=model)
