"""A Chat Completions server on loopback that gives planned replies."""

import json

from aiohttp import web


def text_reply(text):
    return [{"content": text[start : start + 5]} for start in range(0, len(text), 5)], "stop"


def calls_reply(*calls):
    deltas = []
    for index, (name, args) in enumerate(calls):
        arguments = json.dumps(args)
        deltas.append({"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": name}}]})
        for piece in (arguments[:7], arguments[7:]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    return deltas, "tool_calls"


def streamed(deltas, finish, prompt_tokens):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if finish:
        events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        events.append({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 7}})
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    return web.Response(text=body, content_type="text/event-stream")


class ChatServer:
    """A reply is (deltas, finish reason), or an HTTP status."""

    def __init__(self, *replies):
        self.replies, self.requests, self.headers = list(replies), [], []

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_post("/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "loopback-key-0123", "ETHOS_MODEL": "openai:local"}
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, request):
        self.requests.append(await request.json())
        self.headers.append(request.headers)
        reply = self.replies.pop(0)
        if isinstance(reply, int):
            message = f"Refused {request.headers.get('Authorization')}"
            return web.json_response({"error": {"message": message}}, status=reply, headers={"Retry-After": "0"})
        return streamed(*reply, prompt_tokens=1_000_000)
