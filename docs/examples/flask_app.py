"""An agent behind a synchronous Flask view. A Django view uses `AgentThread` in the same way.

    pip install flask
    flask --app flask_app run

It has no sign-in, so add yours before anyone else can reach it.
"""

import asyncio
import atexit
import threading
from concurrent.futures import Future

from flask import Flask, abort, request

from ethos_runtime import ConfigError, Runtime, SessionBusy, TurnResult, tool


@tool
async def order_status(order: int) -> str:
    """Say where an order is."""
    return f"Order {order} has shipped."


class AgentThread:
    """A Runtime works only in the event loop that opened it, so this gives it a loop in a thread of its own.

    Make one in each worker process, after the fork. Any thread may call `ask`, and their turns run side by side.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._stopping = runtime, asyncio.Event()
        opened: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._keep_open(opened),), daemon=True)
        self._thread.start()
        self._loop = opened.result()

    def ask(self, session: str, text: str) -> TurnResult:
        return asyncio.run_coroutine_threadsafe(self._ask(session, text), self._loop).result()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    async def _ask(self, session: str, text: str) -> TurnResult:
        return await self._runtime.session(session).ask(text)

    async def _keep_open(self, opened: Future) -> None:
        try:
            async with self._runtime:
                opened.set_result(asyncio.get_running_loop())
                await self._stopping.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)


def create_app(model=None) -> Flask:
    app = Flask(__name__)
    agent = app.extensions["agent"] = AgentThread(Runtime(model=model, tools=[order_status]))
    atexit.register(agent.close)
    app.register_error_handler(ConfigError, lambda error: ({"detail": str(error)}, 400))
    app.register_error_handler(SessionBusy, lambda error: ({"detail": str(error)}, 429))

    @app.post("/chats/<chat>")
    def ask(chat: str):
        if not isinstance(request.json, dict) or not isinstance(text := request.json.get("text"), str):
            abort(400, 'Send {"text": "..."}.')
        result = agent.ask(f"web:{chat}", text)
        return {"status": result.status, "text": result.text, "reason": result.reason}

    return app
