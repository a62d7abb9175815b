"""The guide to a data job, followed as it is printed, against a model on loopback."""

import asyncio
import json
import os
import subprocess

import pytest

from tests.support.analysis import analysis_config
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.manual import PATH, blocks, follow, save_programs

TOPICS = {"leaks": "fault", "boils": "praise", "late": "delivery", "bright": "praise", "broke": "fault"}


class Analyst(ChatServer):
    """It labels a review by a word in it. Given tools, it runs the guide's chart and repeats what that printed."""

    async def _answer(self, request):
        body = await request.json()
        last = body["messages"][-1]
        if not body.get("tools"):
            reply = text_reply(json.dumps(next(topic for word, topic in TOPICS.items() if word in last["content"])))
        elif last["role"] == "tool":
            reply = text_reply(last["content"])
        else:
            reply = calls_reply(("run_code", {"code": blocks("data-job")[0]}))
        self.replies.append(reply)
        return await super()._answer(request)


@pytest.mark.docker
async def test_each_command_prints_what_the_guide_shows(workspace):
    save_programs("data-job", workspace)
    make_data, ask_the_agent = blocks("data-job", "sh")
    async with Analyst() as server:
        # These settings have the guide's packages ready, so that the test needs no index.
        settings = {"PATH": PATH, "ETHOS_CONFIG": str(analysis_config()), "ETHOS_SANDBOX": "docker"}
        how = {"cwd": workspace, "env": os.environ | server.env | settings}
        await asyncio.to_thread(follow, blocks("data-job", "console"), first=make_data, **how)
        assert (workspace / "stars.png").read_bytes().startswith(b"\x89PNG")
        assert "topic" not in (workspace / "reviews.csv").read_text()

        command = ["bash", "-ec", ask_the_agent]
        asked = await asyncio.to_thread(subprocess.run, command, input="", capture_output=True, text=True, **how)
    assert "'kettle': 2.7" in asked.stdout, asked.stderr
