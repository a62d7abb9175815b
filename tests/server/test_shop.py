"""The manual's shop, as two real workers on PostgreSQL that are restarted in the middle of turns."""

import asyncio
import json
import runpy
import shutil
import signal
from collections import Counter
from contextlib import AsyncExitStack, suppress

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from ethos_runtime import Runtime, Secret
from tests.support.chat_server import calls_reply, streamed, text_reply
from tests.support.machine import eventually
from tests.support.manual import ROOT, blocks
from tests.support.serving import Client, path_of, serve_process

CUSTOMERS = {shop: {name: f"{shop}-{name}-credential" for name in ("ann", "bob")} for shop in ("acme", "globex")}
EVERYONE = [(shop, name) for shop in CUSTOMERS for name in CUSTOMERS[shop]]
TOKENS = {
    f"{shop.upper()}_{role}_TOKEN": f"{shop}-{role}-0123456789" for shop in CUSTOMERS for role in ("SITE", "MANAGER")
}


class Outside:
    """The shops' API, and a model that tries a refund again whenever its outcome is unknown."""

    def __init__(self):
        self.refunds, self.prompts = [], []
        # Requests of this kind get no answer until it changes.
        self.stalls, self.stalled = None, 0

    async def stall(self, kind):
        self.stalled += self.stalls == kind
        await eventually(lambda: self.stalls != kind, timeout=120)

    async def order(self, request):
        return web.json_response({"paid": 50, "seen_with": request.headers["Authorization"]})

    async def refund(self, request):
        self.refunds.append((request.match_info["shop"], request.headers["Authorization"], await request.json()))
        await self.stall("refund")
        return web.json_response({"refunded": True})

    async def model(self, request):
        body = await request.json()
        self.prompts.append(json.dumps(body))
        last, tools = str(body["messages"][-1]["content"]), {tool["function"]["name"] for tool in body["tools"]}
        if "refund" not in tools:
            reply = calls_reply(("handoff", {"to": "billing", "note": "Broken."}))
        elif "now with billing" in last:
            await self.stall("model")
            reply = calls_reply(("order_status", {"order": 7}))
        elif "paid" in last:
            reply = calls_reply(("refund", {"order": 7, "dollars": 50}))
        elif "outcome unknown" in self.prompts[-1] and "not made again" not in self.prompts[-1]:
            reply = calls_reply(("refund", {"order": 7, "dollars": 20}))
        else:
            reply = text_reply("That is dealt with.")
        return streamed(*reply, prompt_tokens=request.content_length // 4)


async def test_every_message_is_answered_once_and_no_refund_runs_twice(workspace, database):
    shutil.copy(ROOT / "docs/examples/shop.py", workspace)
    (workspace / "customers.json").write_text(json.dumps(CUSTOMERS))
    outside, app = Outside(), web.Application()
    app.router.add_post("/v1/chat/completions", outside.model)
    app.router.add_get("/{shop}/orders/{order}", outside.order)
    app.router.add_post("/{shop}/refunds", outside.refund)

    async with AsyncExitStack() as stack:
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        env = TOKENS | {"SHOP_API": url, "DATABASE_URL": database, "ETHOS_MODEL": "openai:local"}
        env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "loopback-key-0123"}

        async def start():
            worker = await stack.enter_async_context(
                serve_process(workspace, "--runtime", "shop:make_runtime", env=env)
            )
            worker.client = await stack.enter_async_context(Client(worker.url))
            return worker

        async def post(shop, name, route, who="SITE", /, key=None, **body):
            """As a load balancer's client: the same request goes to the next worker until one sees it through."""
            for worker in list(workers):
                with suppress(aiohttp.ClientError):
                    token = TOKENS[f"{shop.upper()}_{who}_TOKEN"]
                    status, result = await worker.client.json(
                        "POST", path_of(name, route), json=body, key=key, token=token
                    )
                    if status != 503 and result.get("cause") != "shutdown":
                        return result
            raise AssertionError("no worker answered")

        async def restart_during(kind, stop, requests):
            outside.stalls, outside.stalled = kind, 0
            sent = asyncio.gather(*requests)
            await eventually(lambda: outside.stalled == len(EVERYONE))
            await stop(old := workers.pop(0))
            await old.wait()
            outside.stalls = None
            workers.append(await start())
            return await sent

        async def shut_down(worker):
            worker.send_signal(signal.SIGTERM)
            assert b"to finish" in await worker.stderr.readline()
            worker.send_signal(signal.SIGTERM)

        async def kill(worker):
            worker.kill()

        def say(shop, name, key, text):
            return post(shop, name, "messages", key=key, text=text, sender=name, defer=True, stream=False)

        workers = list(await asyncio.gather(start(), start()))
        paused = await restart_during("model", shut_down, [say(*who, "m1", "Order 7 broke.") for who in EVERYONE])
        assert [[held["args"] for held in one["pending"]] for one in paused] == [[{"order": 7, "dollars": 50}]] * 4

        def approve(who, result, role):
            answers = {result["pending"][0]["call_id"]: {"approved": True, "args": {"order": 7, "dollars": 20}}}
            return post(*who, "resume", role, key="press", answers=answers, by="mo", stream=False)

        assert "may not answer approvals" in str(await approve(EVERYONE[0], paused[0], "SITE"))
        presses = [approve(who, result, "MANAGER") for who, result in zip(EVERYONE, paused, strict=True)]
        assert [one["text"] for one in await restart_during("refund", kill, presses)] == ["That is dealt with."] * 4
        assert sorted(outside.refunds, key=str) == [
            (shop, f"Bearer {CUSTOMERS[shop][name]}", {"order": 7, "dollars": 20}) for shop, name in EVERYONE
        ]

        assert "may not take" in str(await post("acme", "ann", "take-over", by="ann"))
        await post("acme", "ann", "take-over", "MANAGER", by="mo")
        assert (await say("acme", "ann", "m2", "Only $20?"))["cause"] == "taken_over"
        assert "may not reply" in str(await post("acme", "ann", "add", text="All of it.", role="assistant"))
        await post("acme", "ann", "add", "MANAGER", text="The rest is a voucher.", role="assistant")
        await post("acme", "ann", "hand-back", "MANAGER")
        assert (await say("acme", "ann", "m3", "Thanks."))["text"] == "That is dealt with."
        assert "The rest is a voucher." in outside.prompts[-1]
        assert "Please sign in" in (await say("acme", "eve", "m1", "Hello."))["reason"]

        logs = [await workers[0].client.log(token=TOKENS[f"{shop.upper()}_MANAGER_TOKEN"]) for shop in CUSTOMERS]
        answers = [one for log in logs for one in log if one["type"] == "message" and not one["sender"]]
        assert Counter((one["tenant"], one["session"]) for one in answers) == Counter([*EVERYONE, ("acme", "ann")])
        assert "-credential" not in repr([logs, outside.prompts])


async def test_the_stand_in_answers_both_of_the_shops_tools(monkeypatch, capsys):
    shop, stand_in = (runpy.run_path(ROOT / "docs/examples" / name) for name in ("shop.py", "shop_api.py"))
    options = {"deps": shop["Customer"]("acme", Secret(value="anns-own-token")), "approve": lambda *_: True}
    async with TestServer(stand_in["app"]) as api, Runtime(tools=[shop["order_status"], shop["refund"]]) as runtime:
        monkeypatch.setenv("SHOP_API", f"http://127.0.0.1:{api.port}")
        assert (await runtime.call_tool("order_status", {"order": 7}, **options)).data["dollars"] == 50
        assert (await runtime.call_tool("refund", {"order": 7, "dollars": 20}, **options)).data == {"refunded": 20}
    assert capsys.readouterr().out.startswith("acme refunds $20")


def test_the_example_is_short():
    assert len((ROOT / "docs/examples/shop.py").read_text().splitlines()) < 100


def test_the_guide_quotes_the_example():
    assert blocks("support-bot")
    assert all(block in (ROOT / "docs/examples/shop.py").read_text() for block in blocks("support-bot"))
