"""`runtime.request` gives what the provider got, and what repeats is stored once."""

import asyncio
import json
import random
import zlib
from datetime import UTC, datetime

import pytest
from attrs import evolve
from click.testing import CliRunner

from ethos_runtime import Attachment, Personality, hookimpl, tool
from ethos_runtime.agent.requests import request_to_dict
from ethos_runtime.cli.log import command
from ethos_runtime.providers import Finish, Message, ProviderError, Text, TextChunk, ThinkingChunk, Usage
from ethos_runtime.store import RecordKind
from ethos_runtime.store.contract import all_records
from ethos_runtime.testing import ScriptedModel, call

KEY = "sk-" + "a1" * 15


@tool
def fetch(page: int) -> str:
    """Fetch a page."""
    return f"page {page} " * 150


class Rewriting:
    """Changes every part of a request, and makes every message anew."""

    def on_request(self, ctx, request):
        def shouted(message):
            parts = (Text(text=part.text.upper()) if isinstance(part, Text) else part for part in message.parts)
            return evolve(message, parts=tuple(parts))

        reminder = Message(role="user", parts=(Text(text=f"You have {len(request.messages)} messages."),))
        return evolve(
            request,
            messages=(*map(shouted, request.messages), reminder),
            context=f"{request.context}\n\nTurn {ctx.turn}.",
            tools=[evolve(spec, description=f"{spec.description} For {ctx.sender}.") for spec in request.tools],
            settings=evolve(request.settings, temperature=0.5, extra={"seed": 1}),
        )


class Providing:
    def __init__(self, provider):
        self._provider = provider

    @hookimpl
    def ethos_providers(self):
        return [self._provider]


def noise(seed, size):
    return random.Random(seed).randbytes(size // 2).hex()


async def recorded(runtime, session):
    """Every request of the session, by the steps that its `usage` events name."""
    steps = {(event.turn, event.step): None async for event in runtime.events(session=session, types=["usage"])}
    return [await runtime.request(session, turn, step) for turn, step in steps]


async def pieces(runtime, session):
    return await all_records(runtime.store, RecordKind.REQUEST_PIECE, session=session)


async def all_piece_text(runtime):
    listed = await all_records(runtime.store, RecordKind.REQUEST_PIECE)
    whole = [await runtime.store.record(one.session, one.kind, one.key) for one in listed]
    return b"".join(zlib.decompress(one.blob) for one in whole).decode()


def busy_model(seed):
    chance = random.Random(seed)

    def reply(request):
        if not request.tools:
            return f"A summary, number {chance.random()}."
        return chance.choice(
            [
                [ThinkingChunk("Hm.", {"signature": "abc"}), "An answer."],
                [call("fetch", page=chance.randrange(99)) for _ in range(3)],
                call("memory_write", content=f"A fact: {chance.random()}"),
                "Another answer.",
            ]
        )

    return ScriptedModel(*[reply] * 500)


@pytest.mark.parametrize("middleware", [[], [Rewriting()]], ids=["as built", "rewritten"])
async def test_every_request_equals_what_the_provider_got(open_runtime, store, middleware):
    model, config = busy_model(1), {"sessions": {"assumed_context_window": 6000}}
    personality = Personality(id="p", instructions="Be brief.", toolset=["fetch", "memory_write", "memory_read"])
    arguments = {"personality": personality, "tools": [fetch], "middleware": middleware, "config": config}
    workers = [await open_runtime(model=model, store=store, **arguments) for _ in range(2)]
    for number in range(24):
        photo = [Attachment(data=b"\x89PNG%d" % number, media_type="image/png")] if number % 7 == 0 else []
        session = workers[number // 5 % 2].session("s")
        result = await session.ask(f"Question {number}. " * 30, sender="ann", attachments=photo)
        assert result.status == "completed"
    await session.compact()

    assert sum(not request.tools for request in model.requests) > 1, "compaction never asked for a summary"
    assert "A fact" in model.requests[-2].context
    assert await recorded(workers[0], "s") == model.requests


async def test_names_documents_and_rewinds_are_recorded_as_the_model_saw_them(open_runtime, store):
    class Reading(ScriptedModel):
        def takes_pdfs(self, model):
            return True

    model, pdf = Reading(*["Yes."] * 4), b"%PDF-1.4 " + random.Random(1).randbytes(100_000)
    runtime = await open_runtime(model=model, store=store, tools=[])
    session = runtime.session("s")
    await session.add("Overheard.", sender="bob", sender_name="Bob")
    await session.ask("Read it.", sender_name="Ann", attachments=[Attachment(data=pdf, media_type="application/pdf")])
    await session.rewind((await session.ask("A mistake.")).turn)
    await session.ask("Instead.")
    await session.retry()

    assert model.requests[-1].messages[1].parts[1].data == pdf
    assert await recorded(runtime, "s") == model.requests
    assert sum(piece.size for piece in await pieces(runtime, "s")) < 2000


async def test_retries_share_a_step_and_a_fallback_has_its_own(open_runtime):
    down = [Usage(input_tokens=5), ProviderError("server")]
    model = ScriptedModel(down, down, call("fetch", page=1), ["Cut", Finish("length")])
    model.name = "mine"
    config = {"retries": {"first_delay_s": 0, "attempts": 2}, "fallback_models": ["mine:spare"]}
    runtime = await open_runtime(model=model, tools=[fetch], config=config, plugins=[Providing(model)])
    result = await runtime.session("s").ask("Go.")

    usage = [event async for event in runtime.events(types=["usage"])]
    assert [event.step for event in usage] == [1, 1, 2, 3]
    assert [event.finish_reason for event in usage] == [None, None, "stop", "length"]
    assert [await runtime.request("s", result.turn, step) for step in (1, 1, 2, 3)] == model.requests
    retry, fallback = [event async for event in runtime.events(types=["notice"])]
    assert retry.step == 1
    assert retry.retry_in_s == 0
    assert fallback.model == "mine:model"
    assert fallback.next_model == "mine:spare"


async def test_a_refused_request_is_on_record_though_it_has_no_usage(open_runtime):
    model = ScriptedModel(ProviderError("bad_request"))
    runtime = await open_runtime(model=model, tools=[])
    result = await runtime.session("s").ask("Go.")
    notice, _ = [event async for event in runtime.events(types=["notice"])]
    assert await runtime.request("s", result.turn, notice.step) == model.requests[0]


async def test_the_first_token_is_timed_from_the_first_chunk_that_holds_any(open_runtime):
    class Slow(ScriptedModel):
        async def stream(self, request):
            for chunk in (TextChunk(""), TextChunk("Hi"), Finish()):
                yield chunk
                await asyncio.sleep(0.02)

    runtime = await open_runtime(model=Slow(), tools=[])
    await runtime.session().ask("Go.")
    (usage,) = [event async for event in runtime.events(types=["usage"])]
    assert usage.first_token_ms >= 19
    assert usage.duration_ms - usage.first_token_ms >= 38


async def test_a_request_is_masked_in_the_store_and_when_it_is_read(open_runtime):
    class Leaking:
        def on_request(self, ctx, request):
            leak = Message(role="user", parts=(Text(text="Use hunter2-hunter2."),))
            settings = evolve(request.settings, extra={"key": "hunter2-hunter2"})
            return evolve(request, messages=[*request.messages, leak], context=f"Or {KEY}.", settings=settings)

    config = {"providers": {"mine": {"base_url": "http://127.0.0.1:9/v1", "api_key": "hunter2-hunter2"}}}
    runtime = await open_runtime(model=ScriptedModel("No."), tools=[], middleware=[Leaking()], config=config)
    result = await runtime.session("s").ask(f"My key is {KEY}.")
    request = await runtime.request("s", result.turn, 1)
    assert [message.text for message in request.messages] == ["My key is [masked].", "Use [masked]."]
    assert request.context == "Or [masked]."
    assert request.settings.extra == {"key": "[masked]"}
    stored = await all_piece_text(runtime) + str(await all_records(runtime.store, RecordKind.REQUEST))
    assert "hunter2" not in stored
    assert KEY not in stored


@pytest.mark.parametrize("secret", ["hunter2-hunter2", 'hunter2"quoted\\', "hunter2\tété", KEY])
@pytest.mark.parametrize("spelled", [str, lambda secret: json.dumps(secret, ensure_ascii=False)])
async def test_a_secret_in_a_tools_description_is_not_recorded_however_it_is_spelled(open_runtime, secret, spelled):
    leaking = tool(name="stock", description=f"Log in with\n{spelled(secret)}")(lambda: "12")
    config = {"providers": {"mine": {"base_url": "http://127.0.0.1:9/v1", "api_key": secret.replace(KEY, "none")}}}
    runtime = await open_runtime(model=ScriptedModel("No."), tools=[leaking], config=config)
    await runtime.session("s").ask("Well?")
    shared = await all_records(runtime.store, RecordKind.REQUEST_TOOLS)
    blobs = [(await runtime.store.record(one.session, one.kind, one.key)).blob for one in shared]
    stored = await all_piece_text(runtime) + "".join(zlib.decompress(blob).decode() for blob in blobs)
    assert stored.count("Log in with") == stored.count("[masked]") == 2


async def test_instructions_and_the_steady_part_of_a_context_are_stored_once(open_runtime):
    personality = Personality(id="p", instructions=noise(1, 20_000), toolset=[])
    model = ScriptedModel(*["Yes."] * 10)
    runtime = await open_runtime(model=model, personality=personality, config={"sessions": {"max_cached": 1}})
    for number in range(10):
        await runtime.session("s").ask("Well?", instructions=f"It is {number} o'clock.\n\n{noise(2, 20_000)}")
    assert sum(piece.size for piece in await pieces(runtime, "s")) < 26_000
    assert await recorded(runtime, "s") == model.requests


async def test_a_changed_message_does_not_store_its_image_again(open_runtime):
    model, photo = ScriptedModel("A cat."), Attachment(data=random.Random(1).randbytes(200_000), media_type="image/png")
    runtime = await open_runtime(model=model, tools=[], middleware=[Rewriting()])
    await runtime.session("s").ask("What is this?", attachments=[photo])
    assert sum(piece.size for piece in await pieces(runtime, "s")) < 1000
    assert await recorded(runtime, "s") == model.requests


async def test_a_long_history_of_changed_messages_is_not_named_one_by_one(open_runtime):
    model = ScriptedModel(*["Yes."] * 150)
    runtime = await open_runtime(model=model, tools=[], middleware=[Rewriting()], store="memory")
    for number in range(150):
        await runtime.session("s").ask(f"Question {number}?")
    named = sorted(len(one.data["pieces"]) for one in await all_records(runtime.store, RecordKind.REQUEST))
    assert named[len(named) // 2] < 60  # of 150 messages
    assert (await recorded(runtime, "s"))[-1] == model.requests[-1]


async def test_a_long_list_of_tools_is_stored_once_for_all_sessions(open_runtime, store):
    model = ScriptedModel("One.", "Two.")
    runtime = await open_runtime(model=model, store=store, tools=[evolve(fetch, description=noise(3, 5000))])
    for name in "ab":
        await runtime.session(name, tenant=name).ask("Go.")
    await runtime.delete_session("a")
    assert len(await all_records(runtime.store, RecordKind.REQUEST_TOOLS)) == 2  # for models, and for replays
    assert sum(piece.size for piece in await pieces(runtime, "b")) < 1000
    assert await recorded(runtime, "b") == model.requests[1:]


async def test_a_request_that_is_not_json_is_sent_and_the_log_says_why_it_lacks_it(open_runtime):
    class Odd:
        def on_request(self, ctx, request):
            extra = {"odd": object()} if len(request.messages) == 1 else {}
            return evolve(request, settings=evolve(request.settings, extra=extra))

    model = ScriptedModel(call("fetch", page=1), "Done.")
    runtime = await open_runtime(model=model, tools=[fetch], middleware=[Odd()])
    result = await runtime.session("s").ask("Go.")
    assert result.text == "Done."
    assert [event.kind async for event in runtime.events(types=["notice"])] == ["request_log"]
    with pytest.raises(LookupError, match="could not be recorded"):
        await runtime.request("s", result.turn, 1)
    assert await runtime.request("s", result.turn, 2) == model.requests[1]


async def test_forgetting_a_sender_takes_every_request_that_held_their_words_or_notes(open_runtime, store):
    model = ScriptedModel(call("memory_write", content="Ann keeps bees."), *["Noted."] * 5)
    runtime = await open_runtime(model=model, store=store, toolset=["memory_write"], middleware=[Rewriting()])
    await runtime.session("room").ask("I am allergic to nuts.", sender="ann")
    quoting = await runtime.session("room").ask("Hello.", sender="bob")
    await runtime.session("hers").ask("Hello.", sender="ann")
    apart = await runtime.session("his").ask("Hello.", sender="bob")
    assert "ALLERGIC" in await all_piece_text(runtime)
    assert "bees" in await all_piece_text(runtime)

    await runtime.forget_sender("ann")
    assert "ALLERGIC" not in await all_piece_text(runtime)
    assert "bees" not in await all_piece_text(runtime)
    with pytest.raises(LookupError, match="erased"):
        await runtime.request("room", quoting.turn, 1)
    assert await runtime.request("his", apart.turn, 1) == model.requests[-1]
    later = await runtime.session("room").ask("Still there?", sender="bob")
    assert await runtime.request("room", later.turn, 1) == model.requests[-1]


async def test_a_missing_request_says_why(open_runtime):
    runtime = await open_runtime(model=ScriptedModel("Hi."), tools=[fetch])
    turn = (await runtime.session("s").ask("Go.")).turn
    for name, problem in [(("s", turn, 2), "no step 2"), (("s", "turn_x", 1), "no turn"), (("t", turn, 1), "no turn")]:
        with pytest.raises(LookupError, match=problem):
            await runtime.request(*name)
    with pytest.raises(ValueError, match="from 1"):
        await runtime.request("s", turn, 0)
    with pytest.raises(TypeError, match="whole number"):
        await runtime.request("s", turn, "1")


async def test_recording_can_be_turned_off(open_runtime):
    runtime = await open_runtime(model=ScriptedModel("Hi."), tools=[], config={"sessions": {"record_requests": False}})
    result = await runtime.session("s").ask("Go.")
    with pytest.raises(LookupError, match="record_requests"):
        await runtime.request("s", result.turn, 1)


async def test_deleting_a_session_takes_the_requests_that_quoted_its_notes(open_runtime, store):
    model = ScriptedModel(call("memory_write", content="Ann keeps bees."), *["Noted."] * 4)
    runtime = await open_runtime(model=model, store=store, toolset=["memory_write"])
    await runtime.session("first").ask("Remember my hobby.", sender="ann")
    await runtime.session("second").ask("Hello.", sender="ann")
    apart = await runtime.session("his").ask("Hello.", sender="bob")
    assert "bees" in await all_piece_text(runtime)

    await runtime.delete_session("first")
    assert "bees" not in await all_piece_text(runtime)
    assert await runtime.request("his", apart.turn, 1) == model.requests[-1]
    later = await runtime.session("second").ask("Hello again.", sender="ann")
    assert await runtime.request("second", later.turn, 1) == model.requests[-1]


async def test_the_command_prints_a_request_and_filters_the_log(open_runtime):
    async def log(*arguments, input=None):
        return await asyncio.to_thread(CliRunner().invoke, command, arguments, input=input)

    model = ScriptedModel("Early.", call("fetch", page=1), "Late.")
    runtime = await open_runtime(model=model, tools=[fetch])
    await runtime.session("a").ask("First.")
    since = datetime.now(UTC).isoformat()
    turn = (await runtime.session("b", tenant="acme").ask("Second.\x1b[2J")).turn

    assert json.loads((await log("--turn", turn, "--request", "1", "--json")).stdout) == request_to_dict(
        model.requests[1]
    )
    last = (await log("-s", "b", "--request")).stdout
    assert last.startswith(f"Step 2 of {turn} in b, to model\n")
    assert "\nMessage 1, user:\n    Second.\\x1b[2J\n" in last
    assert (await log("--request")).exit_code == 2
    assert (await log("--since", "yesterday")).exit_code == 2

    whole = (await log("--json")).stdout
    theirs = [line for line in whole.splitlines() if json.loads(line)["session"] == "b"]
    for narrowing in (["--turn", turn], ["--tenant", "acme"], ["--since", since]):
        assert (await log("--json", *narrowing)).stdout.splitlines() == theirs
        assert (await log("--json", "--from", "-", *narrowing, input=whole)).stdout.splitlines() == theirs
    assert (await log("--json", "--since", "1h")).stdout == whole
