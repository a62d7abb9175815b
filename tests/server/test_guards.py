import asyncio
import io
import json
import random
import re
from functools import cache
from urllib.parse import quote

import jsonschema_rs
import pytest

from ethos_runtime import ConfigError, ToolContext, tool
from ethos_runtime.providers import ThinkingChunk
from ethos_runtime.server.bodies import _Structure
from ethos_runtime.server.routes import ROUTES
from ethos_runtime.store import StoreError
from ethos_runtime.testing import call
from tests.support.machine import eventually
from tests.support.serving import TOKEN, USER_TOKEN, path_of, stored, until

MESSAGES = path_of("s", "messages")


def endless(_):
    return asyncio.Future()


async def test_without_the_token_every_route_but_health_is_refused(serve):
    client = await serve("Unused.")
    _, document = await client.json("GET", "/openapi.json")
    routes = [(method, re.sub("{.*?}", "1", path)) for path, methods in document["paths"].items() for method in methods]
    assert len(routes) == len(ROUTES)
    routes.remove(("head", "/health"))

    for method, path in [*routes, ("get", "/nowhere"), ("delete", "/v1/sessions")]:
        for token in (None, "wrong", TOKEN[:-1], TOKEN + "0", TOKEN.upper(), "é"):
            status, body = await client.json(method, path, token=token, json={"text": "go"})
            assert status == (200 if path == "/health" else 401), path
            assert ("unauthorized" in str(body.get("error"))) == (status == 401), path
    assert client.model.requests == []
    assert (await client.json("GET", "/nowhere"))[0] == 404
    assert (await client.json("DELETE", "/v1/sessions"))[0] == 405


async def test_a_user_token_sees_only_user_events_by_every_way_of_reading(serve):
    @tool(script_safe=True)
    async def lookup(ctx: ToolContext) -> str:
        """Look."""
        ctx.progress("inner-progress")
        return "inner-result"

    script = call("run_code", runtime="python", code="ethos.call('lookup', {})")
    client = await serve(
        [ThinkingChunk("inner-thought"), script], "Done.", tools=[lookup], toolset=["lookup", "run_code"]
    )
    live = await client.turn("s", "go", key="m1", token=USER_TOKEN)
    everything = await client.log()
    for_user = [event for event in everything if event["audience"] == "user"]

    assert "inner-result" in json.dumps(everything)
    assert {event["audience"] for event in everything} == {"user", "dashboard", "internal"}
    assert {event["audience"] for event in live} == {"user"}
    assert "inner-" not in json.dumps(live)
    assert stored(live) == for_user
    assert await client.turn("s", "go", key="m1", token=USER_TOKEN) == for_user
    assert await client.log(token=USER_TOKEN) == await client.log("s", token=USER_TOKEN) == for_user
    assert await client.log(params={"audience": "user"}) == for_user
    assert await client.log(params={"types": "usage,turn_start,tool_progress"}, token=USER_TOKEN) == []
    for method, path in [("GET", "/v1/events"), ("GET", path_of("s", "events")), ("POST", MESSAGES)]:
        for wider in ("dashboard", "internal"):
            status, _ = await client.json(method, f"{path}?audience={wider}", token=USER_TOKEN, json={"text": "go"})
            assert status == 403


async def test_a_client_can_choose_only_among_the_personalities_that_the_operator_offers(serve, tmp_path):
    for name in ("clerk", "hidden"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "SOUL.md").write_text(f"You are the {name}.")
        (tmp_path / name / "toolset.yaml").write_text("[]")
    client = await serve("Hello.", settings={"personalities": [str(tmp_path / "clerk")]})

    for name in ("engineer", "hidden", str(tmp_path / "hidden"), str(tmp_path / "clerk"), "."):
        assert (await client.post("s", "messages", text="go", personality=name))[0] == 403
    for name in ("workspace", "model", "instructions", "approve", "toolset"):
        assert (await client.post("s", "messages", text="go", **{name: "x"}))[0] == 400
    await client.turn("s", "go", body={"personality": "clerk"})
    assert ["You are the clerk." in request.instructions for request in client.model.requests] == [True]


async def test_a_refused_personality_names_the_operators_step_and_not_whether_it_exists(serve):
    async def refusals(name):
        said = [{"id": "m1", "role": "user", "content": "go"}]
        run = {"threadId": "s", "runId": "r", "messages": said, "tools": [], "context": []}
        answers = [
            await client.post("s", "messages", text="go", personality=name),
            await client.post("s", "schedules", text="go", cron="@daily", personality=name),
            await client.json("POST", "/v1/ag-ui", params={"personality": name}, json=run),
            await client.json("POST", "/v1/chat/completions", json={"model": name, "messages": said}),
            await client.json("POST", "/v1/responses", json={"model": name, "input": "go"}),
            await client.json("GET", f"/v1/models/{name}"),
        ]
        return [(status, str(body).replace(name, "NAME")) for status, body in answers]

    client = await serve(personality="assistant")
    refused = await refusals("engineer")
    assert refused == await refusals("plumber")
    assert [status for status, _ in refused] == [403] * 3 + [404] * 3
    for _, text in refused:
        assert "Use assistant" in text and "ethos serve -p" in text and "personalities under [server]" in text
        assert "reviewer" not in text


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        ([], "needs a token"),
        ([{"secret": {"env": "ETHOS_UNSET"}}], "ETHOS_UNSET is not set"),
        ([{"secret": "short"}], "16 to"),
        ([{"secret": TOKEN}, {"secret": TOKEN, "audience": "user"}], "another audience"),
    ],
)
async def test_a_server_with_no_sound_token_does_not_start(serve, tokens, cause):
    with pytest.raises(ConfigError, match=cause):
        await serve(settings={"tokens": tokens})


async def test_listed_tokens_replace_those_of_the_environment_and_are_masked(serve):
    listed = "dashboard-token-0123456789"
    client = await serve("Hello.", settings={"tokens": [{"secret": listed, "audience": "dashboard"}]})
    assert (await client.json("GET", "/v1/sessions"))[0] == 401
    assert (await client.turn("s", f"Is it {listed}?", token=listed))[0]["text"] == "Is it [masked]?"


async def test_a_body_over_the_limit_gets_413_whether_or_not_it_states_its_length(serve):
    client = await serve("Hello.", settings={"max_body_bytes": 100})
    body = b'{"text": "go", "stream": false}'.ljust(100)

    async def in_pieces():
        yield body
        yield b" "

    for data in (body + b" ", in_pieces()):
        status, refusal = await client.json("POST", MESSAGES, data=data)
        assert status == 413
        assert "max_body_bytes" in refusal["message"]
    assert (await client.json("POST", MESSAGES, data=body))[1]["text"] == "Hello."


async def test_only_a_route_that_takes_files_takes_a_large_body_and_only_of_text_and_files(serve):
    client = await serve("Seen.")
    file = {"media_type": "application/zip", "data": "AAAA" * 6_000_000}
    assert (await client.post("s", "messages", text="", attachments=[file], stream=False))[1]["text"] == "Seen."
    assert (await client.post("s", "steer", text="x" * 2**20))[0] == 413
    assert (await client.post("s", "add", text='\\",[{' * 300_000))[0] == 200
    for route in (route for route in ROUTES if route.takes_files):
        body = b'{"text": "\\\\", "messages": [' + b"{}," * 400_000 + b"{}]}"
        status, refusal = await client.json("POST", route.path.format(session="s"), data=io.BytesIO(body))
        assert status == 413
        assert "Apart from its text" in str(refusal)


def test_a_body_is_measured_alike_wherever_it_is_split():
    rng = random.Random(1)
    for _ in range(300):
        texts = ["".join(rng.choices('\\"a,', k=rng.randrange(6))) for _ in range(5)]
        body, structure = bytearray(json.dumps(texts).encode()), _Structure(most=1000)
        for end in [*sorted(rng.sample(range(len(body)), 8)), len(body)]:
            structure.check(body[:end])
        assert structure._size == len(json.dumps([""] * 5))


async def test_one_tenants_large_requests_wait_for_each_other_and_for_nobody_elses(serve, monkeypatch):
    monkeypatch.setattr("ethos_runtime.server.bodies._LARGEST_BODIES_AT_ONCE", 1)
    tokens = [{"secret": TOKEN, "tenant": "acme"}, {"secret": USER_TOKEN, "tenant": "globex"}]
    client = await serve(endless, settings={"tokens": tokens, "max_body_bytes": 2_000_000})
    body = json.dumps({"text": "x" * 1_100_000}).encode()

    async def add(token):
        return (await client.json("POST", path_of("t", "add"), data=io.BytesIO(body), token=token))[0]

    file = {"media_type": "application/zip", "data": "AAAA" * 300_000}
    async with client.message("s", "go", body={"attachments": [file]}) as events:
        await eventually(lambda: client.model.requests)
        assert [await add(TOKEN), await add(USER_TOKEN)] == [429, 200]
        await client.post("s", "cancel")
        await until(events, "turn_end")
    await eventually(lambda: client.server.api.streams.open == 0)
    assert await add(TOKEN) == 200


async def test_a_body_that_never_ends_gets_408(serve):
    async def stalling():
        yield b"{"
        await asyncio.Future()

    client = await serve(settings={"client_timeout_s": 0.05})
    assert (await client.json("POST", MESSAGES, data=stalling()))[0] == 408


@pytest.mark.parametrize(
    ("limit", "second_session"),
    [
        ({"config": {"sessions": {"max_queued_turns": 0}}}, "s"),
        ({"settings": {"max_turns": 1}}, "t"),
        ({"settings": {"max_streams": 1}}, "t"),
    ],
)
async def test_past_a_limit_a_message_gets_429_and_starts_nothing_until_there_is_room(serve, limit, second_session):
    client = await serve(endless, "Room again.", **limit)
    async with client.message("s", "go") as events:
        await eventually(lambda: client.model.requests)
        async with client.request("POST", path_of(second_session, "messages"), json={"text": "more"}) as response:
            assert response.status == 429
            assert response.headers["Retry-After"] == "1"
        await client.post("s", "cancel")
        await until(events, "turn_end")
    await eventually(lambda: client.server.api.streams.open == 0)
    assert (await client.turn(second_session, "more"))[-1]["text"] == "Room again."


BAD_INPUT = [
    ("POST", MESSAGES, {"data": b"go"}, "malformed"),
    ("POST", MESSAGES, {"data": b'{"text": "\xff"}'}, "UTF-8"),
    ("POST", MESSAGES, {"json": {"text": " "}}, "empty"),
    ("POST", MESSAGES, {"json": {"text": "go", "sendr": "u"}}, "sendr"),
    ("POST", MESSAGES, {"json": {"text": "go"}, "last": "1"}, "Idempotency-Key"),
    ("POST", MESSAGES, {"json": {"text": "go"}, "key": "k" * 256}, "255"),
    ("POST", MESSAGES, {"json": {"text": "go"}, "key": "k", "last": "x"}, "not a cursor"),
    ("POST", path_of("a\nb", "messages"), {"json": {"text": "go"}}, "printable"),
    ("POST", path_of("s", "approve"), {"json": {"call_id": "c", "approved": "no"}}, "bool"),
    ("GET", "/v1/events?after=yesterday", {}, "not a cursor"),
    ("GET", "/v1/events?types=turn_ned", {}, "'turn_end'"),
    ("GET", "/v1/events?audience=user&audience=internal", {}, "twice"),
    ("GET", "/v1/usage?since=2026-01-01T00:00:00", {}, "timezone"),
    ("GET", "/v1/usage?since=0001-01-01T00:00:00%2B05:00", {}, "since"),
    ("GET", "/v1/sessions/s/turns/t/requests/0", {}, "from 1"),
    ("GET", "/v1/sessions/s/turns/%00/files/0", {}, "printable"),
    ("POST", "/v1/prune", {"json": {"older_than_days": -1}}, "older_than_days"),
    ("POST", path_of("s", "add"), {"json": {"text": " "}}, "empty"),
    ("GET", "/v1/usage?since=null", {}, "cannot be null"),
    ("GET", "/v1/events?since=2026", {}, "must be a time"),
    ("GET", "/v1/sessions?limit=0", {}, "limit"),
]


async def test_bad_input_gets_400_with_its_cause_and_starts_nothing(serve):
    client = await serve("Unused.")
    for method, path, arguments, cause in BAD_INPUT:
        status, refusal = await client.json(method, path, **arguments)
        assert status == 400, cause
        assert refusal["error"] == "invalid_input"
        assert cause in refusal["message"]
    assert await client.log() == []


async def test_odd_values_anywhere_get_a_response_that_the_openapi_document_describes(serve):
    """The quick relative of the schemathesis run in tests/benchmarks."""
    client, rng = await serve(*["Fine."] * 400), random.Random(1)
    _, document = await client.json("GET", "/openapi.json")
    words = ["a", "user", "1", "true", "null", "9" * 40, "-1", "é😀", "%", "x" * 600, "'; --"]
    values = [*words, "", "\0", "\ud800", None, True, False, 1.5, [], {}, [{"media_type": "image/png", "data": "AA=="}]]

    @cache
    def validator(schema):
        return jsonschema_rs.validator_for({**json.loads(schema), "components": document["components"]})

    def check(schema, value):
        validator(json.dumps(schema)).validate(value)

    statuses = set()
    for route in rng.choices([route for route in ROUTES if "v1" in route.path], k=400):
        operation = document["paths"][route.path][route.method.lower()]
        names = [
            one["name"] for one in operation.get("parameters", ()) if one["in"] == "query" and one["name"] != "follow"
        ]
        body = {
            name: rng.choice(words if name in ("text", "call_id") and rng.random() < 0.8 else values)
            for name in (route.body.__struct_encode_fields__ if route.body else ())
            if name in ("text", "call_id", "approved") or rng.random() < 0.2
        }
        async with client.request(
            route.method,
            re.sub("{.*?}", lambda _: quote(rng.choice(words), safe=""), route.path),
            params={name: rng.choice(words) for name in names if rng.random() < 0.2},
            json=body,
            **{name: rng.choice(words) for name in ("key", "last") if rng.random() < 0.2},
        ) as response:
            text = await response.text()
        assert response.status < 500, (route.name, response.url, body, text)
        statuses.add(response.status)
        schema = operation["responses"][str(response.status)]["content"][response.content_type]["schema"]
        if response.content_type == "application/json":
            check(schema, json.loads(text))
        elif lines := [line for line in text.splitlines() if line.startswith("data: ")]:
            check(schema["properties"]["data"]["contentSchema"], json.loads(rng.choice(lines).removeprefix("data: ")))
    assert statuses >= {200, 400, 409}


async def test_a_store_that_fails_gives_503_and_keeps_its_details_from_the_client(serve, monkeypatch, caplog):
    async def down(*_, **__):
        raise StoreError("db.internal is down")

    client = await serve()
    for name in ("head", "events", "sessions"):
        monkeypatch.setattr(client.runtime.store, name, down)
    for path in ("/health", "/v1/sessions", "/v1/events?after=1", "/v1/events"):
        status, refusal = await client.json("GET", path)
        assert status == 503
        assert "db.internal" not in refusal["message"]
    assert "db.internal is down" in caplog.text
