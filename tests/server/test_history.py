"""Editing a history, files both ways, and the log's explanations, over HTTP."""

import asyncio
import base64
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ethos_runtime import Attachment, ToolContext, tool
from ethos_runtime.agent.requests import request_to_dict
from ethos_runtime.providers import Usage
from ethos_runtime.testing import call
from tests.support.machine import eventually
from tests.support.serving import USER_TOKEN, path_of, until


def shown(request):
    return [message.text for message in request.messages]


async def test_added_messages_get_no_reply_and_the_model_reads_who_spoke(serve):
    client = await serve("Ada said so.")
    for _ in range(2):
        body = {"text": "Lunch is at one.", "sender": "u1", "sender_name": "Ada", "tenant": "acme"}
        _, added = await client.json("POST", path_of("s", "add"), key="k", json=body)
        assert added["status"] == "completed"
    assert (await client.post("s", "add", text="Noted.", role="assistant"))[1]["status"] == "completed"
    assert (await client.post("s", "add", text="Hi", tenant="globex"))[0] == 400
    assert client.model.requests == []

    await client.turn("s", "When?", body={"sender_name": "Bo", "tenant": "acme"})
    overheard, noted, asked = shown(client.model.requests[0])
    assert re.search(r"Ada.*Lunch is at one", overheard, re.DOTALL)
    assert noted == "Noted."
    assert re.search(r"Bo.*When", asked, re.DOTALL)


async def test_a_turn_can_refuse_the_steers_of_other_people(serve):
    go_on = asyncio.Event()

    async def held_back(_):
        await go_on.wait()
        return "First."

    client = await serve(held_back, "Second.")
    async with client.message("s", "go", body={"sender": "staff", "steerable_by": "sender"}) as events:
        await eventually(lambda: client.model.requests)
        assert (await client.post("s", "steer", text="Refund me.", sender="customer"))[0] == 409
        assert (await client.post("s", "steer", text="And more.", sender="staff", sender_name="Ada"))[0] == 200
        go_on.set()
        await until(events, "turn_end")
    _, _, steer = shown(client.model.requests[-1])
    assert re.search(r"Ada.*And more", steer, re.DOTALL)


async def test_any_file_can_be_attached_and_the_transcript_names_it(serve):
    client = await serve("Got it.")
    file = {"media_type": "text/csv", "name": "sales.csv", "data": base64.b64encode(b"north,12").decode()}
    await client.turn("s", "", body={"attachments": [file]})
    assert "north,12" in client.model.requests[0].messages[0].text
    _, transcript = await client.json("GET", path_of("s", "messages"), token=USER_TOKEN)
    assert "sales.csv" in str(transcript["messages"][0]["files"])


async def test_a_page_of_a_transcript_reads_little_more_than_it_shows(serve, store, monkeypatch):
    monkeypatch.setattr("ethos_runtime.server.handlers.history._PAGE_BYTES", 1_000_000)
    client = await serve(store=store)
    for number in range(30):
        await client.runtime.session("s").add(str(number), attachments=[Attachment(bytes(300_000), "image/png")])
    messages, read = client.runtime.store.messages, []

    async def counted(*arguments, **options):
        read.extend(found := await messages(*arguments, **options))
        return found

    client.runtime.store.messages = counted
    _, page = await client.json("GET", path_of("s", "messages"), params={"start": 20, "limit": 1})
    assert ([one["text"] for one in page["messages"]], page["next"], len(read)) == (["20"], 21, 2)
    _, page = await client.json("GET", path_of("s", "messages"), params={"start": 20})
    assert ([one["index"] for one in page["messages"]], page["next"]) == ([20, 21, 22], 23)


@pytest.mark.parametrize("page_bytes", [1, 500, 10**6])
async def test_what_the_runtime_told_the_model_is_on_no_users_page_wherever_it_starts(serve, monkeypatch, page_bytes):
    monkeypatch.setattr("ethos_runtime.server.transcripts._PAGE_BYTES", page_bytes)
    client = await serve(*["Not JSON.", "[1]"] * 4)
    for number in range(4):
        await client.runtime.session("s").ask(f"[{number}]", output=list[int])
    for start in range(17):
        _, page = await client.json("GET", path_of("s", "messages"), params={"start": start}, token=USER_TOKEN)
        assert [one["index"] for one in page["messages"]] == [index for index in range(start, 16) if index % 4 != 2]


async def test_a_file_that_a_turn_sent_can_be_fetched_from_any_server_until_its_sender_is_forgotten(serve):
    @tool
    async def report(ctx: ToolContext) -> str:
        """Send it."""
        ctx.attach(b"<script>", "text/html", 'ré"port\r\n.html')
        ctx.attach(b"", "odd\ntype")
        return "sent"

    client, other = await serve(call("report"), "Here.", tools=[report]), await serve()
    turn = (await client.turn("s", "go", body={"sender": "u1"}))[0]["turn"]
    files = path_of("s", f"turns/{turn}/files")

    _, listed = await other.json("GET", files, token=USER_TOKEN)
    assert [file["size"] for file in listed["files"]] == [8, 0]
    async with other.request("GET", f"{files}/0", token=USER_TOKEN) as response:
        assert await response.read() == b"<script>"
        assert response.content_disposition.type == "attachment"
        assert response.headers["Content-Security-Policy"] == "sandbox"
    async with other.request("GET", f"{files}/1") as response:
        assert response.content_type == "application/octet-stream"
    assert (await other.json("GET", f"{files}/2"))[0] == 404

    await client.runtime.forget_sender("u1")
    assert (await other.json("GET", f"{files}/0"))[0] == 404


@pytest.mark.parametrize("erasure", [("delete_session", "s"), ("forget_sender", "u1")])
async def test_a_turn_that_is_erased_while_it_runs_leaves_no_file(serve, erasure, monkeypatch):
    @tool
    async def report(ctx: ToolContext) -> None:
        """Send it."""
        ctx.attach(b"private")
        await asyncio.Future()

    client, erased = await serve(call("report"), tools=[report]), asyncio.Event()
    put_record = client.runtime.store.put_record

    async def put_late(record):
        if record.kind == "sent_file":
            await erased.wait()
        return await put_record(record)

    monkeypatch.setattr(client.runtime.store, "put_record", put_late)
    async with client.message("s", "go", body={"sender": "u1"}) as events:
        turn = (await until(events, "attachment"))[0]["turn"]
        await getattr(client.runtime, erasure[0])(erasure[1])
        erased.set()
    await eventually(lambda: len(client.server.api.turns) == 0)
    assert (await client.json("GET", path_of("s", f"turns/{turn}/files")))[1]["files"] == []


async def test_the_recorded_request_is_what_the_model_got_and_only_for_an_internal_token(serve):
    client = await serve("Hello.")
    turn = (await client.turn("s", "Hi"))[0]["turn"]
    path = path_of("s", f"turns/{turn}/requests")
    assert (await client.json("GET", f"{path}/1"))[1] == request_to_dict(client.model.requests[0])
    assert (await client.json("GET", f"{path}/2"))[0] == 404
    assert (await client.json("GET", f"{path}/1", token=USER_TOKEN))[0] == 403


async def test_usage_and_events_are_found_by_tenant_time_and_turn(serve):
    client = await serve(["One.", Usage(input_tokens=10)], ["Two.", Usage(input_tokens=200)])
    first = await client.turn("a", "1", body={"tenant": "acme"})
    second = await client.turn("b", "2")
    for params, events, tokens in [({"tenant": "acme"}, first, 10), ({"since": second[0]["time"]}, second, 200)]:
        assert (await client.json("GET", "/v1/usage", params=params))[1]["input_tokens"] == tokens
        assert {event["turn"] for event in await client.log(params=params)} == {events[0]["turn"]}
    assert {event["session"] for event in await client.log(params={"turn": first[0]["turn"]})} == {"a"}
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    assert (await client.json("GET", "/v1/usage", params={"since": tomorrow}))[1]["input_tokens"] == 0
    assert (await client.json("GET", "/v1/usage", token=USER_TOKEN))[0] == 403


async def test_a_thumbs_down_finds_its_turns_events_and_cost(serve):
    client = await serve(["One.", Usage(input_tokens=10, cost_usd=1)], ["Two.", Usage(input_tokens=200)])
    (start, *_) = await client.turn("a", "1", body={"tenant": "acme", "metadata": {"prompt": 7}})
    await client.turn("b", "2")
    route = f"turns/{start['turn']}/annotate"
    assert (await client.post("a", route, metadata={"rating": "down"}))[1]["status"] == "completed"
    assert (await client.post("b", route, metadata={"rating": "down"}))[0] == 400

    chosen = {"metadata": '{"rating": "down", "prompt": 7}', "status": "completed"}
    assert {event["turn"] for event in await client.log(params=chosen)} == {start["turn"]}
    assert (await client.json("GET", "/v1/usage", params=chosen))[1]["cost_usd"] == 1
    assert (await client.json("GET", "/v1/events", params=chosen, token=USER_TOKEN))[0] == 403
    assert (await client.json("GET", "/v1/events", params=chosen | {"follow": "true"}))[0] == 400

    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        _, used = await client.json("GET", "/v1/usage", params={"by": "tenant,day", "timezone": zone})
        day = str(datetime.fromisoformat(start["time"]).astimezone(ZoneInfo(zone)).date())
        groups = [(group["tenant"], group["day"], group["input_tokens"]) for group in used["groups"]]
        assert (groups, used["cost_usd"]) == ([("acme", day, 10), (None, day, 200)], None)
    for wrong in ({"by": "week"}, {"timezone": "Mars"}, {"metadata": "rating=down"}, {"metadata": "[]"}):
        assert (await client.json("GET", "/v1/usage", params=wrong))[0] == 400


async def test_pruning_removes_what_is_old_and_is_not_for_a_user_token(serve):
    client = await serve("Hello.")
    await client.turn("s", "Hi")
    assert (await client.json("POST", "/v1/prune", json={"older_than_days": 0}, token=USER_TOKEN))[0] == 403
    assert (await client.json("POST", "/v1/prune", json={"older_than_days": 1}))[1]["sessions"] == 0
    assert (await client.json("POST", "/v1/prune", json={"older_than_days": 0}))[1]["sessions"] == 1
    assert await client.log() == []


async def test_a_rewind_and_a_retry_change_what_the_model_sees_and_the_transcript_says_so(serve):
    client = await serve("One.", "Two.", "Three.", "Three again.")
    await client.turn("s", "1", body={"tenant": "acme"})
    second = (await client.turn("s", "2", body={"tenant": "acme"}))[0]["turn"]
    assert (await client.post("s", "rewind", turn=second))[1]["status"] == "completed"
    assert (await client.post("s", "rewind", turn="turn_unknown"))[0] == 400
    await client.turn("s", "3", body={"tenant": "acme"})

    async with client.stream("POST", path_of("s", "retry"), json={}) as events:
        assert (await until(events, "turn_end"))[-1]["text"] == "Three again."
    assert shown(client.model.requests[-1]) == ["1", "One.", "3"]
    _, transcript = await client.json("GET", path_of("s", "messages"), token=USER_TOKEN)
    assert [one["text"] for one in transcript["messages"] if not one["rewound"]] == ["1", "One.", "3", "Three again."]
    assert [one["text"] for one in transcript["messages"] if one["rewound"]] == ["2", "Two.", "3", "Three."]
