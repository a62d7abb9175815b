"""A Chat Completions server for benchmarks. It runs in a process of its own, so that its CPU is not counted.

The last user message decides the replies:

- `say ...`: a short answer
- `script <code>`: one run_code call, then its result as the answer
- `read <count>`: that many read_file calls at once, then a short answer
- anything else is the standard turn: ten steps with one call each, then an answer in 200 chunks
"""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager

from aiohttp import web

STEPS, CHUNKS = 10, 200
sent = {"request_bytes": 0, "tool_result_bytes": 0}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def plan(messages):
    """The calls to make, or else the pieces of the answer."""
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    results = [text_of(message) for message in messages[start:] if message["role"] == "tool"]
    sent["tool_result_bytes"] = sum(len(result.encode()) for result in results)
    kind, _, rest = text_of(messages[start]).partition(" ")
    if kind == "say":
        return [], [rest]
    if kind == "script":
        return ([], results) if results else ([("run_code", {"code": rest})], [])
    if kind == "read":
        return ([], ["Done."]) if results else ([("read_file", {"path": f"{n}.txt"}) for n in range(int(rest))], [])
    if len(results) < STEPS:
        return [(f"tool_{len(results)}", {"n": len(results)})], []
    return [], ["word "] * CHUNKS


async def complete(request):
    body = await request.read()
    sent["request_bytes"] += len(body)
    messages = json.loads(body)["messages"]
    calls, pieces = plan(messages)
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces)]
    for index, (name, args) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(args)}
        call = {"index": index, "id": f"call_{len(messages)}_{index}", "type": "function", "function": function}
        deltas.append({"tool_calls": [call]})
    events = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]})
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(deltas)}
    events.append({"choices": [], "usage": usage | {"total_tokens": sum(usage.values())}})

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    header = {"id": f"chatcmpl-{len(messages)}", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    for event in events:
        await response.write(f"data: {json.dumps(header | event)}\n\n".encode())
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def take_counts(request):
    counts, sent["request_bytes"] = dict(sent), 0
    return web.json_response(counts)


async def serve():
    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/counts", take_counts)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends when the benchmark does


@contextmanager
def model_server():
    """Gives the server's base URL."""
    with subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        yield child.stdout.readline().strip()


if __name__ == "__main__":
    asyncio.run(serve())
