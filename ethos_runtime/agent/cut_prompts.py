"""Tells from a server's count of tokens that it dropped a part of the prompt, as Ollama does without a word.

A count that only looks like a cut may be true by chance. So the request is sent once more, padded to go past the
suspected window, and a server that counts the padding too has cut nothing.
"""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from attrs import evolve

from ..eventlog.journal import Journal
from ..events import Notice
from ..providers import EncodingCache, Message, ProviderError, Request, Text, Thinking, ToolReply, ToolSpec
from .history import History
from .model_view import images_in, size_of
from .reply import Reply

# Code runs to three bytes a token and prose to five. A server that counts far fewer tokens has dropped some.
_FEWEST_BYTES_PER_TOKEN, _BYTES_PER_TOKEN_OF_PROSE, _MOST_BYTES_PER_TOKEN = 3, 5, 8
# A smaller count is more likely a server's poor bookkeeping than its window.
_SMALLEST_WINDOW = 1024
_SHORTEST_CUT_PROMPT = 8000
_LEAST_GROWTH_BYTES = 200
_RUN = re.compile(r"[\s=*_.#-]{4,}")
# Every tokenizer makes a token or more of each of these words.
_PADDING, _SPARE_WORDS = "word ", 16

# Another model may help with these, even when the service says that trying it again will not.
OUTAGES = ("quota", "rate_limit", "server")
# Sends a request, and gives the tokens that the server counted in it.
Count = Callable[[Request], Awaitable[int]]


class _Counted(NamedTuple):
    """One request's bytes and tokens. The session's state keeps the latest, as `counted`."""

    model: str = ""
    size: int = 0
    tokens: int = 0
    was_cut: bool = False


async def why_cut(
    request: Request, reply: Reply, journal: Journal, history: History | None, count: Count
) -> str | None:
    """None if the model saw the whole prompt, as far as its count shows. `history` is where the messages are from."""
    counted, model = reply.usage.input_tokens, reply.model
    if not counted:
        return None
    size = len(request.instructions) + len(request.context)
    size += history.view.size if history else sum(map(size_of, request.messages))
    tools = sum(_sizes_of_tools(request.tools))
    # A service whose window is on record refuses a longer prompt, so only other servers are held to their counts.
    if model.provider.info(model.name).context_window is None:
        most = counted * _MOST_BYTES_PER_TOKEN
        last = _Counted(*journal.state.get("counted", ())) if history else _Counted()
        now = _Counted(model.id, size + tools, counted)
        window = max(_window_at(now), _window_behind(last, now, request))
        if (
            _is_cut_again(last, now)
            or (counted > 1.5 * _SMALLEST_WINDOW and size + tools > most and _dense_size(request) + tools > most)
            or (window and not await _reads_past(window, counted, request, count))
        ):
            if history:
                journal.remember(counted=list(now._replace(was_cut=True)))
            why = f"{model.id} read only {counted:,} tokens of a prompt of about {(size + tools) // 4:,}."
            _warn(f"{why} Its server cut the rest.", model.id, journal)
            return f"{why} {_advice(model.id)}"
        if history and size + tools <= most:
            journal.remember(counted=list(now))
    most = max(counted * _MOST_BYTES_PER_TOKEN, _SHORTEST_CUT_PROMPT)
    if size > most and journal.state.get("prompt_cut_by") != model.id and _dense_size(request) > most:
        doubt = f"{model.id} counted {counted:,} tokens in {size:,} bytes, so its server may have cut the prompt."
        _warn(doubt, model.id, journal)
    return None


def _warn(message: str, model: str, journal: Journal) -> None:
    """Each session is told once for each model."""
    if journal.state.get("prompt_cut_by") != model:
        journal.emit(Notice, kind="prompt_cut", message=f"{message} {_advice(model)}", audience="user")
        journal.remember(prompt_cut_by=model)


def _advice(model: str) -> str:
    return (
        "Raise the server's context size, which for Ollama is OLLAMA_CONTEXT_LENGTH, "
        f'and give that size as context_window under [models."{model}"].'
    )


@EncodingCache
def _sizes_of_tools(tool: ToolSpec) -> int:
    return len(tool.description) + len(str(tool.input_schema))


def _window_at(now: _Counted) -> int:
    """The window that the count looks like, or 0.

    A window is a power of two, and Ollama keeps all of it, one token less, or a few more than half.
    """
    power = 1 << ((now.tokens + 1).bit_length() - 1)
    is_alike = power >= _SMALLEST_WINDOW and now.tokens - power <= 3
    return power + 3 if is_alike and now.size > now.tokens * _FEWEST_BYTES_PER_TOKEN else 0


def _window_behind(last: _Counted, now: _Counted, request: Request) -> int:
    """The most that the window can be if the count lags behind the prompt, as when old messages are dropped, or 0."""
    growth = now.size - last.size
    if last.model != now.model or last.was_cut or last.tokens > last.size:
        return 0
    if now.tokens == last.tokens or growth < _LEAST_GROWTH_BYTES:
        return 0
    if now.tokens < last.tokens + growth / (4 * _MOST_BYTES_PER_TOKEN):
        window = last.tokens + growth // 2
    else:
        window = 1 << (now.tokens - 1).bit_length()
        if not _SMALLEST_WINDOW < window < last.tokens + growth / _BYTES_PER_TOKEN_OF_PROSE:
            return 0
    # Servers leave old reasoning out, and count an image as they please.
    return 0 if any(map(_has_more_than_text, request.messages)) else window


def _is_cut_again(last: _Counted, now: _Counted) -> bool:
    """A prompt that is no smaller than one which was cut is cut too, unless the count shows a larger window."""
    if not (last.was_cut and last.model == now.model and now.size >= last.size):
        return False
    return now.tokens <= 2 * last.tokens and now.tokens * (_BYTES_PER_TOKEN_OF_PROSE - 0.5) < now.size


async def _reads_past(window: int, counted: int, request: Request, count: Count) -> bool:
    padding = f"{_PADDING * (window - counted + _SPARE_WORDS)}\nThis is only a test of length. Reply with OK."
    try:
        return await count(evolve(request, context=f"{request.context}\n\n{padding}")) > window
    except ProviderError as error:
        if error.retryable or error.kind in OUTAGES:  # which says nothing about the prompt
            raise
        return error.kind == "overflow"  # a server that refuses a long prompt cuts none


def _has_more_than_text(message: Message) -> bool:
    return bool(images_in(message)) or any(isinstance(part, Thinking) for part in message.parts)


def _dense_size(request: Request) -> int:
    """Of the request's texts. White space and rules take few tokens, so each run counts as one."""
    texts = [request.instructions, request.context]
    texts += [part.text for m in request.messages for part in m.parts if type(part) is Text or type(part) is ToolReply]
    return sum(len(_RUN.sub(" ", text)) for text in texts)
