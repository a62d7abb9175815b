"""Jobs over HTTP."""

from datetime import UTC, datetime

from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.serving import TOKENS, USER_TOKEN, Client, path_of, serve_process, until

SCHEDULES = path_of("s", "schedules")


async def test_a_job_is_made_listed_and_cancelled(serve):
    client = await serve()
    _, job = await client.post("s", "schedules", text="Report.", cron="0 9 * * *", timezone="Asia/Tokyo", tenant="acme")
    assert datetime.fromisoformat(job["due"]).astimezone(UTC).hour == 0
    assert job["fires_here"] is False
    for path in (SCHEDULES, "/v1/schedules", "/v1/schedules?tenant=acme"):
        assert (await client.json("GET", path))[1]["jobs"] == [job]

    assert (await client.post("s", "schedules", text="Ours.", cron="0 9 * * *", tenant="globex"))[0] == 400
    assert (await client.json("DELETE", path_of("other", f"schedules/{job['id']}")))[0] == 404
    assert (await client.json("DELETE", f"{SCHEDULES}/{job['id']}"))[0] == 200
    assert (await client.json("GET", SCHEDULES))[1]["jobs"] == []


REFUSED_JOBS = [
    ({"text": "go"}, 400, "`at`"),
    ({"text": "go", "cron": "often"}, 400, "often"),
    ({"text": "go", "at": "2001-01-01T00:00:00Z"}, 400, "2001"),
    ({"text": "go", "at": "9999-12-31T23:59:59-12:00"}, 400, "years"),
    ({"text": "go", "cron": "0 9 * * *", "timezone": "Mars/Olympus"}, 400, "Mars"),
    ({"text": "go", "cron": "0 9 * * *", "personality": "engineer"}, 403, "not offered"),
    ({"script": "print(1)", "cron": "0 9 * * *"}, 403, "internal"),
]


async def test_a_job_that_is_refused_is_not_kept(serve):
    client = await serve()
    for body, status, cause in REFUSED_JOBS:
        answered, refusal = await client.json("POST", SCHEDULES, json=body, token=USER_TOKEN)
        assert answered == status, body
        assert cause in refusal["message"]
    assert await client.runtime.schedules() == []


async def test_the_real_command_fires_a_job_whose_approval_waits_in_the_store(workspace):
    async with (
        ChatServer(calls_reply(("bash", {"command": "touch done"})), text_reply("Done.")) as model,
        serve_process(workspace, "-p", "engineer", "--sandbox", "embedded", env=model.env | TOKENS) as process,
        Client(process.url) as client,
    ):
        _, job = await client.post("s", "schedules", text="Touch it.", at=datetime.now(UTC).isoformat())
        assert job["fires_here"]
        async with client.stream("GET", path_of("s", "events?follow=true")) as events:
            assert (await until(events, "turn_end"))[-1]["status"] == "paused"
        assert (await client.post("s", "resume", answers=True, stream=False))[1]["text"] == "Done."
    assert (workspace / "done").exists()
