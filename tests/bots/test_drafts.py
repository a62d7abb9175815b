import asyncio

import pytest

from ethos_runtime import ProviderError
from ethos_runtime.bots import ChatWriter, Draft, throttle
from ethos_runtime.providers import Finish, TextChunk
from ethos_runtime.testing import ScriptedModel, call

NEVER = 3600


class Pausing(ScriptedModel):
    """Says two words, and a third once it is told to go on."""

    def __init__(self):
        super().__init__()
        self.go_on = asyncio.Event()

    async def stream(self, request):
        yield TextChunk("One")
        yield TextChunk(" two")
        await self.go_on.wait()
        yield TextChunk(" three")
        yield Finish()


async def shown(session, interval, **options):
    async with session.turn("go", **options) as turn:
        items = [item async for item in throttle(turn.events("user"), interval)]
    return [(item.text, item.done) if isinstance(item, Draft) else item.type for item in items]


async def test_deltas_within_the_interval_are_held_back_and_each_reply_is_finished_once(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(["Let me look.", call("nothing")], "word " * 500), tools=[])
    assert await shown(runtime.session(), NEVER) == [
        *(("Let", False), ("Let me look.", True), "tool_start", "tool_end"),
        *(("word " * 500, True), "turn_end"),
    ]


async def test_held_back_text_is_shown_while_the_model_pauses(open_runtime):
    runtime = await open_runtime(model=(model := Pausing()), tools=[])
    async with runtime.session().turn("go") as turn:
        async for item in throttle(turn.events("user"), 0.05):
            if item == Draft(text="One two"):
                model.go_on.set()
    assert turn.result.text == "One two three"


async def test_a_cancelled_turn_finishes_its_draft_with_what_was_written(open_runtime):
    runtime = await open_runtime(model=Pausing(), tools=[])
    async with runtime.session().turn("go") as turn:
        drafts = throttle(turn.events("user"), NEVER)
        assert await anext(drafts) == Draft(text="One")
        turn.cancel()
        last, end = [item async for item in drafts]
    assert last == Draft(text="One two", done=True)
    assert end.status == "cancelled"


async def test_a_retry_withdraws_the_text_of_the_failed_try(open_runtime):
    model = ScriptedModel(["Wrong", ProviderError("incomplete", retry_after=0, message="Cut.")], "Right")
    runtime = await open_runtime(model=model, tools=[])
    expected = [("Wrong", False), "notice", ("", False), ("Right", False), ("Right", True), "turn_end"]
    assert await shown(runtime.session(), 0) == expected


async def test_a_redelivered_message_shows_its_first_answer(open_runtime):
    session = (await open_runtime(model=ScriptedModel("Once."), tools=[])).session()
    await session.ask("go", key="m1")
    assert await shown(session, 0, key="m1") == [("Once.", True), "turn_end"]


async def test_a_writer_makes_only_the_calls_that_change_the_chat_and_carries_on_after_a_failure():
    calls, failures = [], [ConnectionError()]

    async def send(text):
        if text == "five" and failures:
            raise failures.pop()
        calls.append(("send", text))
        return len(calls)

    async def edit(message, text):
        calls.append(("edit", message, text))

    async def delete(message):
        calls.append(("delete", message))

    writer = ChatWriter(send=send, edit=edit, delete=delete, limit=20)
    for text in (" ", "one", "one \n"):
        await writer.show(Draft(text=text))
    await writer.show(Draft(text="one two three four five"))
    assert not failures
    await writer.show(Draft(text="one two three four five"))
    await writer.show(Draft(text="again", done=True))
    await writer.show(Draft(text="next"))

    assert calls == [
        *(("send", "one"), ("edit", 1, "one two three four"), ("send", "five")),
        *(("edit", 1, "again"), ("delete", 3), ("send", "next")),
    ]


async def test_a_finished_reply_arrives_whole_and_in_order_though_its_message_was_deleted():
    chat, ids, blocked = {}, iter(range(100)), False

    async def send(text):
        if blocked:
            raise PermissionError
        chat[message := next(ids)] = text
        return message

    async def edit(message, text):
        chat[message] = chat[message] and text

    async def delete(message):
        del chat[message]

    writer = ChatWriter(send=send, edit=edit, delete=delete, limit=16)
    await writer.show(Draft(text="one two three four"))
    del chat[0]
    await writer.show(Draft(text="ONE two three four five"))
    await writer.show(Draft(text="ONE two three four five six", done=True))
    assert list(chat.values()) == ["ONE two three", "four five six"]

    blocked = True
    with pytest.raises(PermissionError):
        await writer.show(Draft(text="unseen", done=True))
