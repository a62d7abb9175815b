"""Tests that every provider must pass, against a stand-in for its service.

class TestMyProvider(ProviderContract):
    model = "large"

    @pytest.fixture
    async def service(self): ...     # a FakeService

    @pytest.fixture
    async def provider(self, service): ...     # pointed at it
"""

import asyncio
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import pytest
from attrs import evolve

from ..providers import (
    Chunk,
    Finish,
    Message,
    ModelInfo,
    Provider,
    ProviderError,
    Request,
    Text,
    TextChunk,
    Thinking,
    ToolCallChunk,
    ToolReply,
    ToolSpec,
    ToolUse,
    Usage,
)
from ..runtime import Runtime
from ..tools import tool

_PATIENCE_SECONDS = 30
_TEXT = 'Grüße,\u2028"world" 😀\n\ndata: [DONE]\n'


class FakeService(Protocol):
    """Speaks the provider's wire format. Each `will_` method plans the answer to one more request."""

    @property
    def requests(self) -> Sequence[object]:
        """The body of each request so far, in any form whose `str` shows its text."""

    def will_say(self, text: str) -> None:
        """Answer with this text, and report some usage."""

    def will_call(self, *calls: tuple[str, Mapping[str, Any]]) -> None:
        """Answer with these tool calls, each a name and its arguments."""

    def will_break_off(self, text: str) -> None:
        """Send this text, then end the stream without finishing the reply."""

    def will_refuse(self, status: int, retry_after: int | None = None) -> None:
        """Fail as the service does with this HTTP status."""


def _said(chunks: Sequence[Chunk]) -> str:
    return "".join(chunk.text for chunk in chunks if isinstance(chunk, TextChunk))


def _from_user(text: str) -> Message:
    return Message(role="user", parts=(Text(text=text),))


@pytest.mark.asyncio
class ProviderContract:
    """Subclass it with the fixtures `service`, a FakeService, and `provider`, which is pointed at that."""

    model = "model"

    def _request(self, **changes: Any) -> Request:
        return evolve(Request(model=self.model, messages=[_from_user("Hello")]), **changes)

    async def _chunks(self, provider: Provider, **changes: Any) -> list[Chunk]:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return [chunk async for chunk in provider.stream(self._request(**changes))]

    async def test_it_has_a_name_and_info_on_any_model(self, provider: Provider) -> None:
        assert provider.name
        assert ":" not in provider.name
        assert isinstance(provider.info("a-model-from-next-year"), ModelInfo)

    async def test_text_arrives_intact_with_usage_and_a_finish(self, provider: Provider, service: FakeService) -> None:
        service.will_say(_TEXT)
        chunks = await self._chunks(provider)
        assert _said(chunks) == _TEXT
        assert [chunk.reason for chunk in chunks if isinstance(chunk, Finish)] == ["stop"]
        assert any(isinstance(chunk, Usage) and chunk.input_tokens and chunk.output_tokens for chunk in chunks)

    async def test_each_call_arrives_once_whole_and_in_order(self, provider: Provider, service: FakeService) -> None:
        planned: list[tuple[str, Any]] = [("find", {"text": _TEXT, "in": [{"id": 1}]}), ("find", {}), ("now", {})]
        service.will_call(*planned)
        chunks = await self._chunks(provider)
        assert planned == [
            (chunk.name, json.loads(chunk.arguments or "{}") if isinstance(chunk.arguments, str) else chunk.arguments)
            for chunk in chunks
            if isinstance(chunk, ToolCallChunk)
        ]
        assert [chunk.reason for chunk in chunks if isinstance(chunk, Finish)] == ["stop"]

    async def test_the_whole_request_is_sent_even_with_another_models_history(
        self, provider: Provider, service: FakeService
    ) -> None:
        use = ToolUse(id="call_1", name="find", args={"text": "THE_ARGUMENT"})
        messages = [
            _from_user("THE_QUESTION"),
            Message(role="assistant", parts=(Thinking(text="Hm."), Text(text="THE_REMARK"), use), model="other:model"),
            Message(role="tool", parts=(ToolReply(call_id=use.id, text="THE_RESULT"),)),
        ]
        schema = {"type": "object", "properties": {"text": {"type": "string", "description": "THE_SCHEMA"}}}
        tools = [ToolSpec(name="find", description="THE_TOOL", input_schema=schema)]
        service.will_say("Done.")
        await self._chunks(provider, messages=messages, tools=tools, instructions="THE_RULES", context="THE_CONTEXT")
        wanted = ["QUESTION", "REMARK", "ARGUMENT", "RESULT", "TOOL", "SCHEMA", "RULES", "CONTEXT"]
        assert [word for word in wanted if f"THE_{word}" in str(service.requests[-1])] == wanted

    async def test_a_stream_that_breaks_off_is_never_finished(self, provider: Provider, service: FakeService) -> None:
        service.will_break_off("Half an ans")
        try:
            chunks = await self._chunks(provider)
        except ProviderError as error:
            assert error.retryable
        else:
            assert not any(isinstance(chunk, Finish) for chunk in chunks)

    @pytest.mark.parametrize(
        ("status", "kind", "retry_after"),
        [(400, "bad_request", None), (401, "auth", None), (429, "rate_limit", 7), (500, "server", None)],
    )
    async def test_a_refusal_has_its_kind_and_retries_are_left_to_the_runtime(
        self, provider: Provider, service: FakeService, status: int, kind: str, retry_after: int | None
    ) -> None:
        service.will_refuse(status, retry_after)
        with pytest.raises(ProviderError) as raised:
            await self._chunks(provider)
        assert raised.value.kind == kind
        assert len(service.requests) == 1
        assert retry_after is None or raised.value.retry_after == retry_after

    async def test_streams_share_nothing_and_one_may_be_dropped(self, provider: Provider, service: FakeService) -> None:
        service.will_say("dropped " * 50)
        dropped = provider.stream(self._request())
        await anext(dropped)
        if close := getattr(dropped, "aclose", None):
            await close()
        texts = [letter * 200 for letter in "abc"]
        for text in texts:
            service.will_say(text)
        assert sorted(map(_said, await asyncio.gather(*(self._chunks(provider) for _ in texts)))) == texts

    async def test_a_runtime_holds_a_conversation_with_tools(
        self, provider: Provider, service: FakeService, tmp_path: Path
    ) -> None:
        @tool
        async def stock(sku: str) -> str:
            """Units on hand."""
            return f"{sku}_HAS_42"

        service.will_call(("stock", {"sku": "A"}), ("stock", {"sku": "B"}))
        service.will_say("Both have 42.")
        service.will_say("You are welcome.")
        model: Any = SimpleNamespace(
            name=provider.name, default_model=self.model, stream=provider.stream, info=provider.info
        )
        for text, answer in [("How many?", "Both have 42."), ("Thanks.", "You are welcome.")]:
            # A runtime for each turn, so that the history and its `provider_data` pass through the store.
            async with Runtime(model=model, tools=[stock], home=tmp_path, config={}) as runtime:
                result = await runtime.session("contract").ask(text)
            assert result.status == "completed"
            assert result.reason is None
            assert result.text == answer
        assert all(word in str(service.requests[-1]) for word in ("A_HAS_42", "B_HAS_42", "Both have 42."))
