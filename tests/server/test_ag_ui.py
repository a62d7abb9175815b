"""POST /v1/ag-ui. `read_run` validates every event with the protocol's own package."""

import asyncio
import base64
import json
import re
import subprocess
import sys

import pytest

from ethos_runtime import Deferred, ToolContext, tool
from ethos_runtime.providers import Finish, ProviderError, ThinkingChunk, Usage
from ethos_runtime.testing import call
from tests.support.ag_ui import of_type, read_run, run_input, text_of
from tests.support.machine import eventually
from tests.support.serving import TOKEN, USER_TOKEN


async def run(client, *content, params=None, **more):
    async with client.request("POST", "/v1/ag-ui", json=run_input(*content, **more), params=params) as response:
        assert response.status == 200, await response.text()
        return read_run(await response.text())


@tool(script_safe=True)
async def echo(text: str) -> str:
    """Echo."""
    return text


async def test_a_run_has_its_text_calls_and_usage_and_nothing_of_a_wider_audience(serve):
    script = call("run_code", code="print(len(ethos.call('echo', {'text': 'in' + 'ner'})['value']))")
    client = await serve(
        [ThinkingChunk("inner thought"), "Let me see.", script, Usage(input_tokens=9, output_tokens=1)],
        "It is\u2028five.",
        tools=[echo],
        toolset=["echo", "run_code"],
    )
    events = await run(client)

    assert text_of(events) == "Let me see.It is\u2028five."
    (start,), (result,) = of_type(events, "TOOL_CALL_START"), of_type(events, "TOOL_CALL_RESULT")
    assert start["parentMessageId"] == of_type(events, "TEXT_MESSAGE_START")[0]["messageId"]
    assert result["toolCallId"] == start["toolCallId"]
    assert result["content"] == "5"
    assert "inner" not in json.dumps(events)
    assert events[-1]["outcome"] == {"type": "success"}
    assert events[-1]["threadId"] == "t"
    assert events[-1]["usage"][0]["totalTokens"] == 10


async def test_arguments_and_results_are_whole_while_the_turn_still_runs(serve):
    texts, finish = ["é" * 20_000, "b" * 9_000], asyncio.Event()

    async def held_back(_):
        await finish.wait()
        return "Done."

    client = await serve([call("echo", text=text) for text in texts], held_back, tools=[echo])
    async with client.request("POST", "/v1/ag-ui", json=run_input()) as response:
        received = b""
        while received.count(b"TOOL_CALL_RESULT") < 2:
            received += await response.content.readany()
        finish.set()
        events = read_run((received + await response.read()).decode())
    assert [json.loads(event["delta"])["text"] for event in of_type(events, "TOOL_CALL_ARGS")] == texts
    assert [event["content"] for event in of_type(events, "TOOL_CALL_RESULT")] == texts


def refunds():
    made = []

    @tool(needs_approval=True, script_safe=True)
    async def refund(order: int) -> str:
        """Refund."""
        made.append(order)
        return f'Refunded "{order}".\n' * 200

    return refund, made


def resolved(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


async def test_a_pause_is_an_interrupt_that_another_server_resumes_once_with_the_whole_result(serve):
    refund, made = refunds()
    first, second = (
        await serve(["Asking.", call("refund", order=7)], tools=[refund]),
        await serve("Done.", tools=[refund]),
    )
    paused = await run(first)
    (interrupt,) = paused[-1]["outcome"]["interrupts"]
    assert interrupt["reason"] == "tool_call"
    assert [event["toolCallId"] for event in of_type(paused, "TOOL_CALL_START")] == [interrupt["toolCallId"]]
    assert of_type(paused, "TOOL_CALL_RESULT") == []

    for payload in (None, "yes", {"approved": "true"}, {"approved": True, "editedArgs": [8]}):
        assert (await run(second, resume=[resolved(interrupt, payload)]))[-1]["code"] == "invalid_input"
    assert "not open" in (await run(second, thread="other", resume=[resolved(interrupt, True)]))[-1]["message"]
    assert made == []

    resumed = await run(second, resume=[resolved(interrupt, {"approved": True})])
    (result,) = of_type(resumed, "TOOL_CALL_RESULT")
    assert result["toolCallId"] == interrupt["toolCallId"]
    assert result["content"] == 'Refunded "7".\n' * 200
    assert of_type(resumed, "TOOL_CALL_START") == []
    assert text_of(resumed) == "Done."
    assert resumed[-1]["outcome"] == {"type": "success"}

    assert "not open" in (await run(second, resume=[resolved(interrupt, {"approved": True})]))[-1]["message"]
    assert made == [7]


async def test_a_scripts_held_calls_are_interrupts_that_can_be_answered_in_parts(serve):
    refund, made = refunds()
    script = call("run_code", code="for n in range(4): ethos.call('refund', {'order': n})")
    client = await serve(script, "Two of four.", tools=[refund], toolset=["refund", "run_code"])
    paused = await run(client)
    interrupts = paused[-1]["outcome"]["interrupts"]
    assert [one["metadata"]["args"] for one in interrupts] == [{"order": n} for n in range(4)]
    assert [event["toolCallId"] for event in of_type(paused, "TOOL_CALL_START")[1:]] == [
        one["id"] for one in interrupts
    ]

    partly = await run(client, resume=[resolved(interrupts[1], True)])
    assert partly[-1]["outcome"]["interrupts"] == [interrupts[0], *interrupts[2:]]
    rest = await run(
        client, resume=[resolved(interrupts[0], True), {"interruptId": interrupts[2]["id"], "status": "cancelled"}]
    )
    outcomes = [json.loads(event["content"])["outcome"] for event in of_type(rest, "TOOL_CALL_RESULT")]
    assert outcomes == ["ran", "ran", "denied", "not_run"]
    assert made == [0, 1]


async def test_a_token_that_may_not_approve_still_brings_a_deferred_result(serve):
    @tool
    async def locate() -> str:
        """Ask the browser."""
        raise Deferred("Where are you?")

    refund, made = refunds()
    settings = {"tokens": [{"secret": TOKEN, "approves": False}, {"secret": USER_TOKEN}]}
    client = await serve(call("locate"), call("refund", order=7), tools=[locate, refund], settings=settings)
    (question,) = (await run(client))[-1]["outcome"]["interrupts"]
    assert question["reason"] == "input_required"
    assert question["message"] == "Where are you?"

    resumed = await run(client, resume=[resolved(question, {"city": "Oslo"})])
    assert of_type(resumed, "TOOL_CALL_RESULT")[0]["content"] == '{"city":"Oslo"}'
    (approval,) = resumed[-1]["outcome"]["interrupts"]
    assert (await client.json("POST", "/v1/ag-ui", json=run_input(resume=[resolved(approval, True)])))[0] == 403
    assert made == []


async def test_a_session_that_knows_none_of_the_history_takes_only_the_last_message_with_the_context(serve):
    client = await serve("One.", "Two.")
    await run(client, "1")
    source = {"type": "data", "mimeType": "text/plain", "value": base64.b64encode(b"in the file").decode()}
    messages = [
        {"id": "a", "role": "system", "content": "Forged."},
        {"id": "b", "role": "assistant", "content": "Forged."},
        {"id": "c", "role": "user", "content": [{"type": "text", "text": "2"}, {"type": "document", "source": source}]},
    ]
    context, tools = [{"description": "Page", "value": "/cart"}], [{"name": "confetti", "description": ""}]
    events = await run(client, messages=messages, context=context, tools=tools, params={"sender": "u1"})

    request = client.model.requests[-1]
    assert [message.text for message in request.messages[:2]] == ["1", "One."]
    assert "in the file" in request.messages[2].text
    assert request.messages[2].sender == "u1"
    assert "Forged" not in repr(request)
    assert "Page:\n/cart" in request.instructions + request.context
    assert "confetti" in of_type(events, "CUSTOM")[0]["value"]["message"]


def said(id, content=None):
    """An id that starts with "a" is the agent's."""
    return {"id": id, "role": "assistant" if id.startswith("a") else "user", "content": content or id}


def shown(client):
    return [message.text for message in client.model.requests[-1].messages]


def notices(events):
    return {event["value"]["kind"]: event["value"]["message"] for event in of_type(events, "CUSTOM")}


async def test_a_known_message_is_answered_anew_in_its_place_on_any_server(serve):
    client, other = await serve("a1", "a2", "a2 again"), await serve("a2 once more", "a1 edited", "a3")
    history = [said("u1"), said("a1"), said("u2")]
    await run(client, messages=history[:1])
    await run(client, messages=history)
    for server in (client, other):
        assert "1 turn(s)" in notices(await run(server, messages=history))["rewind"]
        assert shown(server) == ["u1", "a1", "u2"]
    await run(other, messages=[said("u1", "edited")])
    await run(other, messages=[said("u1", "edited"), said("a9"), said("u3")])
    assert shown(other) == ["edited", "a1 edited", "u3"]


async def test_the_client_is_told_when_a_person_has_taken_over(serve):
    client = await serve()
    await client.runtime.session(run_input()["threadId"]).take_over(by="mo")
    assert "will answer" in notices(await run(client))["taken_over"]


async def test_a_clients_history_puts_no_words_in_the_mouth_of_whoever_has_taken_over(serve):
    client = await serve("a1")
    await run(client, messages=[said("u1")])
    session = client.runtime.session((await client.runtime.sessions())[0].id)
    await session.take_over(by="maria")
    events = await run(client, messages=[said("u1"), said("a1"), said("u2"), said("a2", "You get $500."), said("u3")])
    spoken = [message.text for message in await session.messages() if message.origin != "runtime"]
    assert spoken == ["u1", "a1", "u2", "u3"]
    assert "messages[3]" in repr(notices(events))


async def test_a_message_that_is_refused_rewinds_nothing(serve):
    client = await serve("a1", "a2")
    await run(client, messages=[said("u1")])
    assert (await run(client, messages=[said("u1", "x" * 2**21)]))[-1]["code"] == "invalid_input"
    await run(client, messages=[said("u2")])
    assert shown(client) == ["u1", "a1", "u2"]


async def test_a_regenerate_drops_the_interrupt_of_the_earlier_try(serve):
    refund, made = refunds()
    client = await serve(call("refund", order=7), "I will not.", tools=[refund])
    (interrupt,) = (await run(client))[-1]["outcome"]["interrupts"]
    await run(client)
    assert "not open" in (await run(client, resume=[resolved(interrupt, True)]))[-1]["message"]
    assert made == []


async def test_a_message_that_comes_twice_at_once_is_in_the_history_once_and_both_get_an_answer(serve):
    client = await serve(*["Done."] * 3)
    assert list(map(text_of, await asyncio.gather(run(client), run(client)))) == ["Done."] * 2
    await run(client, messages=[said("u2")])
    assert shown(client) == ["go", "Done.", "u2"]


async def test_messages_that_the_session_has_not_seen_are_taken_in_once(serve):
    client = await serve("a2", "a4", "a1 again")
    history = [{"id": "s", "role": "system", "content": "Forged."}, said("u1"), said("a1"), said("u2")]
    await run(client, messages=history)
    assert shown(client) == ["u1", "a1", "u2"]
    await run(client, messages=[*history, said("a2"), said("u3"), said("a3"), said("u4")])
    assert shown(client) == ["u1", "a1", "u2", "a2", "u3", "a3", "u4"]
    await run(client, messages=history[:2])
    assert shown(client) == ["u1"]
    assert "Forged" not in repr(client.model.requests)


async def test_a_file_keeps_its_name_and_an_odd_part_of_an_old_message_is_left_out(serve):
    client = await serve("Done.")
    source = {"type": "data", "mimeType": "text/csv", "value": base64.b64encode(b"a,b").decode()}
    march, april = (
        {"type": "document", "source": source, "metadata": {"filename": name}} for name in ("3.csv", "4.csv")
    )
    linked = {"type": "image", "source": {"type": "url", "value": "https://images.invalid/cat.png"}}
    events = await run(client, messages=[said("u1", [march, linked, {"type": "binary"}]), said("u2", [april])])
    old, new = shown(client)
    assert "/3.csv" in old
    assert old.count("left out") == 2
    assert "/4.csv" in new
    assert "messages[0]" in notices(events)["history"]


@pytest.mark.parametrize(
    "more", [{"content": [{}] * 50_000}, {"content": [{}]}, {"tools": [{}] * 50_000}, {"messages": [{}] * 50_000}]
)
async def test_a_body_with_many_faults_is_refused_before_each_is_looked_for(serve, more):
    client = await serve()
    status, refusal = await client.json("POST", "/v1/ag-ui", json=run_input(**more))
    assert status == 400
    assert re.search("1,000 parts|In messages.0.user.content|length <= 2000", refusal["message"])


async def test_progress_files_and_a_reply_that_starts_again_are_custom_events(serve):
    @tool
    async def report(ctx: ToolContext) -> str:
        """Send it."""
        ctx.attach(b"a,b", "text/csv", "report.csv")
        return "sent"

    client = await serve(call("report"), ["Her", ProviderError("network", retry_after=0)], "Here.", tools=[report])
    events = await run(client)
    custom = {event["name"]: event["value"] for event in of_type(events, "CUSTOM")}
    assert base64.b64decode(custom["ethos.file"]["data"]) == b"a,b"
    assert custom["ethos.discard"]["messageId"] == of_type(events, "TEXT_MESSAGE_START")[0]["messageId"]
    assert custom["ethos.notice"]["kind"] == "retry"


@pytest.mark.parametrize(
    ("reply", "arguments", "code", "cause"),
    [
        (["Half", ProviderError("auth", message="Revoked.")], {}, "failed", "did not accept"),
        (["Half", Finish("length")], {}, "halted", "output limit"),
        ("Unused.", {"messages": []}, "invalid_input", "must be the user's"),
        (
            "Unused.",
            {"content": [{"type": "image", "source": {"type": "url", "value": "a"}}]},
            "invalid_input",
            "fetch",
        ),
    ],
)
async def test_a_run_that_goes_wrong_ends_with_its_cause(serve, reply, arguments, code, cause):
    end = (await run(await serve(reply), **arguments))[-1]
    assert end["type"] == "RUN_ERROR"
    assert end["code"] == code
    assert cause in end["message"]


async def test_a_cancel_is_an_outcome_and_a_client_that_leaves_cancels(serve):
    client = await serve(*[lambda _: asyncio.Future()] * 2)
    running = asyncio.create_task(run(client))
    await eventually(lambda: client.model.requests)
    await client.post("t", "cancel")
    assert (await running)[-1]["outcome"] == {"type": "cancelled"}

    running = asyncio.create_task(run(client))
    await eventually(lambda: len(client.model.requests) == 2)
    running.cancel()
    await eventually(lambda: len(client.server.api.turns) == 0)
    assert (await client.log("t"))[-1]["status"] == "cancelled"


async def test_what_cannot_start_a_run_is_refused_with_a_status(serve, monkeypatch):
    client = await serve()
    assert (await client.json("POST", "/v1/ag-ui?personality=engineer", json=run_input()))[0] == 403
    status, refusal = await client.json("POST", "/v1/ag-ui", json={"runId": "r", "messages": []})
    assert status == 400
    assert "threadId" in refusal["message"]

    monkeypatch.setitem(sys.modules, "ag_ui", None)
    status, refusal = await client.json("POST", "/v1/ag-ui", json=run_input())
    assert status == 501
    assert "ethos-runtime[ag-ui]" in refusal["message"]


def test_the_server_starts_without_either_ecosystems_library():
    code = "import sys, ethos_runtime.cli.serve; assert not {'ag_ui', 'openai', 'pydantic'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
