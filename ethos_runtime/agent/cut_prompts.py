"""Tells from a server's count of tokens that it dropped a part of the prompt, as Ollama does without a word."""

import re

from ..eventlog.journal import Journal
from ..events import Notice
from ..providers import EncodingCache, Message, Request, Text, Thinking, ToolReply, ToolSpec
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


def why_cut(request: Request, reply: Reply, journal: Journal, history: History | None) -> str | None:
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
        if (
            _is_a_window(counted, size + tools)
            or (history and _lags(counted, size + tools, reply, journal, request))
            or (counted > 1.5 * _SMALLEST_WINDOW and size + tools > most and _dense_size(request) + tools > most)
        ):
            if history:
                journal.remember(counted=[model.id, size + tools, counted, True])
            why = f"{model.id} read only {counted:,} tokens of a prompt of about {(size + tools) // 4:,}."
            _warn(f"{why} Its server cut the rest.", model.id, journal)
            return f"{why} {_advice(model.id)}"
        if history and size + tools <= most:
            journal.remember(counted=[model.id, size + tools, counted, False])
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


def _is_a_window(counted: int, size: int) -> bool:
    """A window is a power of two, and Ollama keeps all of it, one token less, or a few more than half."""
    power = 1 << ((counted + 1).bit_length() - 1)
    return power >= _SMALLEST_WINDOW and counted - power <= 3 and size > counted * _FEWEST_BYTES_PER_TOKEN


def _lags(counted: int, size: int, reply: Reply, journal: Journal, request: Request) -> bool:
    """Whether the count has fallen behind the prompt since the last request, as when old messages are dropped."""
    model, last_size, last_count, was_cut = journal.state.get("counted", ("", 0, 0, False))
    growth = size - last_size
    if was_cut:  # no smaller a prompt is cut again, unless the count shows that the window has been raised
        is_low = counted <= 2 * last_count and counted * (_BYTES_PER_TOKEN_OF_PROSE - 0.5) < size
        return model == reply.model.id and growth >= 0 and is_low
    if model != reply.model.id or last_count > last_size or counted == last_count or growth < _LEAST_GROWTH_BYTES:
        return False
    has_stalled = counted < last_count + growth / (4 * _MOST_BYTES_PER_TOKEN)
    window = 1 << (counted - 1).bit_length()
    stops_at_a_window = _SMALLEST_WINDOW < window < last_count + growth / _BYTES_PER_TOKEN_OF_PROSE
    # Servers leave old reasoning out, and count an image as they please.
    return (has_stalled or stops_at_a_window) and not any(map(_has_more_than_text, request.messages))


def _has_more_than_text(message: Message) -> bool:
    return bool(images_in(message)) or any(isinstance(part, Thinking) for part in message.parts)


def _dense_size(request: Request) -> int:
    """Of the request's texts. White space and rules take few tokens, so each run counts as one."""
    texts = [request.instructions, request.context]
    texts += [part.text for m in request.messages for part in m.parts if type(part) is Text or type(part) is ToolReply]
    return sum(len(_RUN.sub(" ", text)) for text in texts)
