"""Listing and erasing sessions over HTTP."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from ethos_runtime import ConfigError, Personality
from ethos_runtime.store import NoteKey
from ethos_runtime.testing import call
from tests.support.serving import TOKEN, USER_TOKEN, until

ACME = "acme-token-0123456789"
BOUND = {"tokens": [{"secret": TOKEN}, {"secret": ACME, "tenant": "acme"}]}


async def listed(client, token=TOKEN, **query):
    status, page = await client.json("GET", "/v1/sessions", params=query, token=token)
    assert status == 200, page
    return [one["id"] for one in page["sessions"]], page["next"]


async def test_pages_give_each_session_once_while_others_come_and_go(serve, store):
    client = await serve(store=store)
    names = [f"é/{number} ?&" for number in range(5)] + ["𝄞" * 512]
    for name in names:
        await client.runtime.session(name).add("Hello")
    first, after = await listed(client, limit=1)
    await client.runtime.session("late").add("Hello")
    await client.runtime.delete_session(first[0])
    second, after = await listed(client, limit=3, after=after)
    third, after = await listed(client, limit=2, after=after)
    assert (first + second + third, after) == (names[::-1], None)


async def test_each_filter_narrows_the_list(serve, store, quick_ethos):
    replies = call("delegate_task", task="Look"), "Found it", "Done"
    client = await serve(*replies, toolset=["delegate_task"], settings=BOUND, store=store)
    await client.turn("s", "Go", body={"sender": "ann"}, token=ACME)
    since = datetime.now(UTC).isoformat()
    await client.runtime.session("t", personality=Personality(id="billing", toolset=[])).add("Hi", sender="bob")

    (child,), _ = await listed(client, ACME, parent="s")
    assert child.startswith("s/")
    assert await listed(client, ACME) == await listed(client, ACME, sender="ann") == (["s", child], None)
    for query in ({"personality": "billing"}, {"sender": "bob"}, {"since": since}):
        assert await listed(client, **query) == (["t"], None)
        assert await listed(client, ACME, **query) == ([], None)
    _, page = await client.json("GET", "/v1/sessions")
    assert [one["personality"] for one in page["sessions"]] == ["billing", "test", "test"]
    if store == "sqlite":
        for flags in (["-p", "billing"], ["--sender", "bob"], ["--since", since]):
            (line,) = quick_ethos("sessions", "list", *flags).stdout.splitlines()
            assert line.startswith("t ") and line.endswith("1 messages  personality billing")


async def test_a_reader_is_told_if_events_after_its_cursor_were_pruned(serve, store):
    async def is_told(**query):
        async with client.request("GET", "/v1/events", params=query) as response:
            return response.headers.get("X-Ethos-Pruned")

    client = await serve("One.", "Two.", store=store)
    await client.turn("s", "First.")
    assert await is_told(after="1") is None
    last_pruned = await client.runtime.store.head()
    await client.runtime.prune(timedelta(0))
    await client.turn("t", "Second.")
    assert [await is_told(after="1"), await is_told(after=last_pruned), await is_told()] == ["true", None, None]


async def test_the_list_says_who_answers_now(serve, store):
    async def who_answers():
        (one,) = (await client.json("GET", "/v1/sessions"))[1]["sessions"]
        return one["personality"], one["handed_from"], one["taken_over_by"]

    triage, billing = Personality(id="triage", handoffs=["billing"]), Personality(id="billing", handoffs=["triage"])
    replies = call("handoff", to="billing"), "Billing here.", call("handoff", to="triage"), "Triage here."
    client = await serve(*replies, personality=triage, personalities=[billing], store=store)
    await client.turn("s", "I want my money.")
    assert await who_answers() == ("billing", "triage", None)
    assert [len(await client.runtime.sessions(personality=id)) for id in ("triage", "billing")] == [0, 1]
    await client.runtime.session("s").take_over(by="mo")
    assert await who_answers() == ("billing", "triage", "mo")
    await client.runtime.session("s").hand_back()
    await client.turn("s", "Something else.")
    assert await who_answers() == ("triage", None, None)


@pytest.mark.parametrize("cursor", ["", "7", "é", "bm8gdGltZQ", "MjAyNi0wMS0wMSBz", "MDAwMS0wMS0wMVQwMDowMCswOTowMCBz"])
async def test_a_wrong_cursor_is_refused(serve, cursor):
    client = await serve()
    status, refusal = await client.json("GET", "/v1/sessions", params={"after": cursor})
    assert (status, "previous page" in refusal["message"]) == (400, True)
    with pytest.raises(ConfigError, match="not a session's cursor"):
        await client.runtime.sessions(after=cursor)


async def test_deleting_a_session_stops_its_turn_and_erases_its_words(serve):
    client = await serve(lambda _: asyncio.Future())
    await client.post("other", "add", text="Public")
    async with client.message("s", "My card is 4242") as events:
        await until(events, "turn_start")
        assert (await client.json("DELETE", "/v1/sessions/s", token=USER_TOKEN))[0] == 403
        assert await client.json("DELETE", "/v1/sessions/s") == (200, {"status": "ok"})
        assert (await until(events, "turn_end"))[-1]["cause"] == "erased"
    assert "My card" not in str(await client.log())
    assert await listed(client) == (["other"], None)
    assert (await client.json("DELETE", "/v1/sessions/s"))[0] == 404


async def test_a_bound_token_erases_only_within_its_tenant(serve):
    client = await serve(settings=BOUND)
    await client.json("POST", "/v1/sessions/s/add", json={"text": "At acme", "sender": "ann"}, token=ACME)
    await client.post("g", "add", text="At globex", sender="ann", tenant="globex")
    notes = [NoteKey(personality="default", tenant=tenant, sender="ann") for tenant in ("acme", "globex")]
    for key in notes:
        await client.runtime.store.write_note(key, "Likes tea")

    assert (await client.json("DELETE", "/v1/sessions/g", token=ACME))[0] == 404
    assert (await client.json("POST", "/v1/forget", json={"sender": "ann", "tenant": "globex"}, token=ACME))[0] == 403
    assert await client.json("POST", "/v1/forget", json={"sender": "ann"}, token=ACME) == (
        200,
        {"sessions": ["s"], "files": []},
    )
    assert [await client.runtime.store.read_note(key) for key in notes] == ["", "Likes tea"]
    assert [event["text"] for event in await client.log() if event["type"] == "turn_start"] == ["[erased]", "At globex"]


async def test_a_customers_token_cannot_forget_anyone(serve):
    client = await serve()
    await client.post("s", "add", text="Hello", sender="ann")
    assert (await client.json("POST", "/v1/forget", json={"sender": "ann"}, token=USER_TOKEN))[0] == 403
    assert await listed(client) == (["s"], None)
