"""The shell commands of the support bot's guide, followed as they are printed."""

import asyncio
import os
import shutil
import subprocess

from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.machine import require
from tests.support.manual import PATH, ROOT, blocks
from tests.support.servers import free_port

REPLIES = (
    calls_reply(("handoff", {"to": "billing", "note": "A refund."})),
    calls_reply(("refund", {"order": 7, "dollars": 50})),
    text_reply("You get $20."),
)


async def test_the_commands_refund_what_the_manager_allows_and_take_the_chat_over(workspace):
    require(not (shutil.which("curl") and shutil.which("jq")) and "curl or jq is not installed")
    server, api = str(free_port()), str(free_port())
    shutil.copy(ROOT / "docs/examples/shop.py", workspace)
    (workspace / "shop_api.py").write_text((ROOT / "docs/examples/shop_api.py").read_text().replace("9000", api))
    start, message, approve, take_over = (
        block.replace("8765", server).replace("9000", api).replace("ethos serve", f"ethos serve --port {server}")
        for block in blocks("support-bot", "sh")
    )
    listing, resume = approve.split("\n", 1)
    script = [
        "trap 'kill %1 %2; wait' EXIT",
        start,
        f"curl -s --retry 10 --retry-connrefused http://127.0.0.1:{api}/acme/orders/7",
        message,
        f"id=$({listing} | jq -r '.pending[0].call_id')",
        resume.replace("CALL_ID", "'$id'"),
        take_over,
    ]
    async with ChatServer(*REPLIES) as model:
        how = {
            "cwd": workspace,
            "env": os.environ | model.env | {"PATH": PATH, "ETHOS_SANDBOX": "embedded", "no_proxy": "127.0.0.1"},
        }
        command = ["bash", "-ec", "\n".join(script)]
        printed = await asyncio.to_thread(subprocess.check_output, command, input="", text=True, **how)
        log = subprocess.check_output(["ethos", "log", "--type", "take_over,message,hand_back"], text=True, **how)
    assert "acme refunds $20.0 of order 7." in printed
    assert [line.split()[4] for line in log.splitlines()] == ["message", "take_over", "message", "hand_back"]
    assert "The rest comes as a voucher." in log
