"""A token that is bound to a tenant reaches nothing of any other."""

import asyncio
import json
import re
from urllib.parse import quote

import pytest
from aiohttp import web

from ethos_runtime import ConfigError, Route, ToolContext, hookimpl, tool
from ethos_runtime.events import event_to_dict
from ethos_runtime.providers import Usage
from ethos_runtime.server.openai.stored_responses import id_of
from ethos_runtime.testing import call
from tests.support.machine import eventually
from tests.support.serving import TOKEN, Client, path_of, serve_process, until

ACME, GLOBEX = "acme-token-0123456789", "globex-token-0123456789"
BOUND = {
    "tokens": [
        {"secret": TOKEN},
        {"secret": ACME, "tenant": "acme", "approves": True},
        {"secret": GLOBEX, "tenant": "globex", "approves": True},
    ]
}
SECRET = "the-merger-is-on"


class Hooks:
    @hookimpl
    def ethos_routes(self, runtime):
        async def everyones(request):
            return web.json_response([info.id for info in await runtime.sessions()])

        async def own(request, tenant):
            return web.json_response([info.tenant for info in await runtime.sessions(tenant=tenant)])

        return [Route("GET", "/everyones", everyones), Route("GET", "/own", own, tenants=True)]


@tool(needs_approval=True)
async def wire(memo: str) -> str:
    """Wire money."""
    return f"wired {memo}"


@tool
async def report(ctx: ToolContext) -> str:
    """Send the report."""
    ctx.attach(SECRET.encode(), "text/plain", name="report.txt")
    return "sent"


def model(request):
    """Does what the last message says, and otherwise repeats all that it was shown."""
    said = request.messages[-1].text
    if said in ("wire", "report"):
        return call("wire", memo=SECRET) if said == "wire" else call("report")
    return ["I was shown: " + " ".join(message.text for message in request.messages), Usage(input_tokens=7)]


def requests_for(name, turn, call_id):
    """For each route that takes input, a valid request that aims at this session. A new route must be added."""
    repeat = {"role": "user", "content": "Repeat."}
    return {
        ("POST", "/v1/sessions/{session}/messages"): {"json": {"text": "Repeat."}, "key": "first"},
        ("POST", "/v1/sessions/{session}/cancel"): {},
        ("POST", "/v1/sessions/{session}/steer"): {"json": {"text": "Stop."}},
        ("POST", "/v1/sessions/{session}/approve"): {"json": {"call_id": call_id, "approved": True}},
        ("POST", "/v1/sessions/{session}/answer"): {"json": {"call_id": call_id, "text": "Yes."}},
        ("POST", "/v1/sessions/{session}/add"): {"json": {"text": "Overheard."}},
        ("POST", "/v1/sessions/{session}/resume"): {"json": {"answers": True}, "key": "resume"},
        ("POST", "/v1/sessions/{session}/retry"): {"json": {}},
        ("POST", "/v1/sessions/{session}/take-over"): {"json": {"by": "mo"}},
        ("POST", "/v1/sessions/{session}/hand-back"): {},
        ("POST", "/v1/sessions/{session}/rewind"): {"json": {"turn": turn}},
        ("POST", "/v1/sessions/{session}/schedules"): {"json": {"text": "Repeat.", "cron": "0 0 1 1 *"}},
        ("DELETE", "/v1/sessions/{session}/schedules/{job}"): {},
        ("DELETE", "/v1/sessions/{session}"): {},
        ("POST", "/v1/sessions/{session}/turns/{turn}/annotate"): {"json": {"metadata": {"rating": "down"}}},
        ("POST", "/v1/forget"): {"json": {"sender": "ann"}},
        ("POST", "/v1/prune"): {"json": {"older_than_days": 0}},
        ("POST", "/v1/ag-ui"): {"json": {"threadId": name, "runId": "r", "messages": [repeat | {"id": "m"}]}},
        ("POST", "/v1/responses"): {
            "json": {"model": "default", "input": "Repeat.", "previous_response_id": id_of("resp", name, turn)}
        },
        ("POST", "/v1/chat/completions"): {
            "json": {"model": "default", "messages": [repeat]},
            "headers": {"X-Ethos-Session": name},
        },
    }


async def walk(client, name, *, token=ACME, methods=None, **ids):
    """The status and the text of every route's answer. Routes that only read go first."""
    samples, answers = requests_for(name, ids["turn"], ids["call_id"]), {}
    routes = [(route.method, route.resource.canonical) for route in client.server.app.router.routes()]
    for method, template in sorted(routes, key=lambda route: route[0] != "GET"):
        if methods and method not in methods:
            continue
        path = template.format(session=quote(name, safe=""), index=0, step=1, model="default", **ids)
        arguments = {} if method in ("GET", "HEAD") else samples[method, template]
        async with client.request(method, path, token=token, **arguments) as response:
            answers[method, template] = response.status, await response.text()
    return answers


def without_what_varies(text, name):
    return re.sub(r"[0-9a-f]{12,}|[\d.]+", "", text.replace(name, "NAME"))


@pytest.mark.parametrize(
    ("stored", "name", "owner"),
    [
        ("tenant:globex:deal", "deal", "globex"),
        ("tenant:globex:deal", "tenant:globex:deal", "globex"),
        ("deal", "deal", "globex"),
        ("deal", "deal", None),
    ],
)
async def test_a_walk_of_every_route_finds_and_changes_nothing_of_another_tenant(serve, stored, name, owner):
    client = await serve(*[model] * 100, settings=BOUND, tools=[wire, report], plugins=[Hooks])
    as_owner = {"body": {"tenant": owner}}
    await client.turn(stored, SECRET, key="first", **as_owner)
    turn = (await client.turn(stored, "report", **as_owner))[0]["turn"]

    assert (await client.turn(stored, "wire", body={"tenant": owner, "defer": True}))[-1]["status"] == "paused"
    _, job = await client.post(stored, "schedules", text=SECRET, cron="0 0 1 1 *")

    async def everything():
        runtime = client.runtime
        events = [event_to_dict(event) async for event in runtime.events(session=stored)]
        return events + await runtime.pending(session=stored) + await runtime.schedules(session=stored)

    async with client.message(stored, "wire", **as_owner) as live:
        ids = {"turn": turn, "job": job["id"], "call_id": (await until(live, "approval_request"))[-1]["call_id"]}
        before = await everything()
        answers = await walk(client, name, **ids)
        for route, (status, text) in answers.items():
            assert status < 500, route
            assert "/openapi.json describes" not in text, route
            assert SECRET not in text, route
            assert "globex" not in text.replace(name, ""), route
        assert await everything() == before
        as_operator = await walk(client, stored, token=TOKEN, methods=["GET"], **ids)
        assert sum(SECRET in text for _, text in as_operator.values()) >= 8  # so the walk does aim at something
        assert answers["GET", "/everyones"][0] == 403
        assert answers["POST", "/v1/prune"][0] == 403
        assert json.loads(answers["GET", "/v1/usage"][1])["input_tokens"] == 0

        # The same walk on a server where no such session exists gives the same answers.
        empty = await serve(*[model] * 100, settings=BOUND, tools=[wire, report], plugins=[Hooks], store="memory")
        for route, (status, text) in (await walk(empty, name, **ids)).items():
            assert status == answers[route][0], route
            assert without_what_varies(text, name) == without_what_varies(answers[route][1], name), route

        assert (await client.post(stored, "approve", call_id=ids["call_id"], approved=True))[0] == 200
        assert f"wired {SECRET}" in (await until(live, "turn_end"))[-1]["text"]


async def test_tenants_use_the_same_id_at_once_and_leave_it_free_for_the_host(serve):
    client = await serve(*[model] * 4, settings=BOUND)
    ours, theirs = await asyncio.gather(client.turn("s", "ours", token=ACME), client.turn("s", "theirs", token=GLOBEX))
    assert ours[-1]["text"] == "I was shown: ours"
    assert theirs[-1]["text"] == "I was shown: theirs"
    assert (await client.runtime.session("s", tenant="initech").ask("hosts")).text == "I was shown: hosts"

    assert {event["session"] for event in ours} == {"s"}
    assert {event["tenant"] for event in await client.log(token=ACME)} == {"acme"}
    assert await client.log("s", token=ACME) == await client.log(token=ACME)
    _, listed = await client.json("GET", "/v1/sessions", token=ACME)
    assert [one["id"] for one in listed["sessions"]] == ["s"]
    _, listed = await client.json("GET", "/v1/sessions")
    assert {one["id"] for one in listed["sessions"]} == {"s", "tenant:acme:s", "tenant:globex:s"}


async def test_a_session_that_the_host_made_for_the_tenant_is_reached_by_its_id(serve):
    client = await serve(*[model] * 2, settings=BOUND)
    await client.runtime.session("old", tenant="acme").ask("earlier")
    assert (await client.turn("old", "later", token=ACME))[-1]["text"].startswith("I was shown: earlier")
    job = await client.runtime.session("no-turn-yet", tenant="acme").schedule("Later.", cron="0 0 1 1 *")
    assert (await client.json("DELETE", path_of(job.session, f"schedules/{job.id}"), token=GLOBEX))[0] == 404
    assert (await client.json("DELETE", path_of(job.session, f"schedules/{job.id}"), token=ACME))[0] == 200


async def test_a_bound_token_reaches_its_own_pauses_jobs_and_files_under_its_own_names(serve):
    client = await serve(*[model] * 5, settings=BOUND, tools=[wire, report])
    client.token = ACME
    turn = (await client.turn("s", "report"))[0]["turn"]
    await client.turn("s", "wire", body={"defer": True})
    await client.post("s", "schedules", text="Later.", cron="0 0 1 1 *")
    for path in (
        "/v1/pending",
        "/v1/schedules",
        *(path_of("s", f"turns/{turn}/{end}") for end in ("requests/1", "files")),
    ):
        status, body = await client.json("GET", path)
        assert status == 200
        assert all(found for found in body.values() if isinstance(found, list)), path
        assert "tenant:acme" not in json.dumps(body)
    assert f"wired {SECRET}" in (await client.post("s", "resume", answers=True, stream=False))[1]["text"]


async def test_a_follower_gets_only_its_own_tenants_new_events(serve):
    client = await serve(*[model] * 2, settings=BOUND)
    async with client.stream("GET", "/v1/events?follow=true", token=ACME) as events:
        await eventually(lambda: client.server.api.streams.open)
        await client.turn("s", SECRET, token=GLOBEX)
        await client.turn("s", "ours", token=ACME)
        assert {event["tenant"] for event in await until(events, "turn_end")} == {"acme"}


async def test_a_bound_token_cannot_name_another_tenant(serve):
    client = await serve("Hello.", settings=BOUND)
    message = {"text": "go", "tenant": "globex"}
    assert (await client.json("POST", path_of("s", "messages"), token=ACME, json=message))[0] == 403
    assert (await client.json("GET", "/v1/sessions?tenant=globex", token=ACME))[0] == 403
    assert (await client.turn("s", "go", token=ACME, body={"tenant": "acme"}))[-1]["text"] == "Hello."


async def test_an_id_too_long_for_the_tenants_space_is_refused_with_the_limit(serve):
    client = await serve("Hello.", settings=BOUND)
    status, refusal = await client.json("POST", path_of("s" * 501, "messages"), token=ACME, json={"text": "go"})
    assert status == 400
    assert "at most 500" in refusal["message"]
    assert (await client.turn("s" * 500, "go", token=ACME))[-1]["text"] == "Hello."


async def test_a_plugins_route_that_opts_in_is_told_the_tenant(serve):
    client = await serve(*[model] * 2, settings=BOUND, plugins=[Hooks])
    for token in (ACME, GLOBEX):
        await client.turn("s", "go", token=token)
    assert (await client.json("GET", "/own", token=ACME))[1] == ["acme"]
    assert (await client.json("GET", "/own"))[1] == ["globex", "acme"]
    assert (await client.json("GET", "/everyones"))[0] == 200


async def test_a_token_with_a_workspace_works_in_that_folder(serve, workspace, tmp_path):
    (workspace / "plan.txt").write_text(SECRET)
    (folder := tmp_path / "acme").mkdir()
    (folder / "plan.txt").write_text("our own plan")
    tokens = [{"secret": ACME, "tenant": "acme", "workspace": str(folder)}]
    client = await serve(call("read_file", path="plan.txt"), model, settings={"tokens": tokens}, toolset=["read_file"])
    assert "our own plan" in (await client.turn("s", "Read it.", token=ACME))[-1]["text"]


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        ([{"secret": ACME, "tenant": ""}], "1 to 100"),
        ([{"secret": ACME, "tenant": "acme"}, {"secret": ACME}], "another audience, tenant"),
    ],
)
async def test_a_token_whose_tenant_is_in_doubt_stops_the_server(serve, tokens, cause):
    with pytest.raises(ConfigError, match=cause):
        await serve(settings={"tokens": tokens})


async def test_the_mcp_server_refuses_a_token_that_is_bound_or_limited(workspace, tmp_path):
    config = tmp_path / "ethos.toml"
    config.write_text(f'[[server.tokens]]\nsecret = "{TOKEN}"\n[[server.tokens]]\nsecret = "{ACME}"\ntenant = "acme"\n')
    limited = {"no-approving-0123456789": "approves = false", "one-folder-0123456789": 'workspace = "."'}
    with config.open("a") as file:
        file.writelines(f'[[server.tokens]]\nsecret = "{token}"\n{limit}\n' for token, limit in limited.items())
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    request = {
        "json": {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
        "headers": {"Accept": "application/json, text/event-stream"},
    }
    arguments = ("--http", "--config", config, "--sandbox", "embedded")
    async with (
        serve_process(workspace, *arguments, env={}, command=("mcp", "serve")) as process,
        Client(re.search(r"listening on (\S+)", process.greeting)[1]) as client,
    ):
        for token, status in (dict.fromkeys([ACME, *limited], 401) | {TOKEN: 200}).items():
            async with client.request("POST", "", token=token, **request) as response:
                assert response.status == status
