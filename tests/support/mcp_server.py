"""An MCP server on stdio that can misbehave. It needs no SDK, so it starts in a blink.

Usage: mcp_server.py FOLDER. It appends what happens to FOLDER/log, and reads FOLDER/plan.json at each start.
"""

import json
import os
import sys
import threading
from pathlib import Path

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
TOOLS = [
    {"name": "add", "description": "Add two numbers.", "inputSchema": NUMBERS},
    *({"name": name} for name in ("reply", "env", "pid", "die", "wait", "freeze", "refuse")),
]


class FakeServer:
    """The test's side: the settings that start the server, and what it has done."""

    def __init__(self, folder, **plan):
        self.folder = folder
        folder.mkdir()
        (folder / "log").touch()
        self.plan(**plan)

    def plan(self, **plan):
        (self.folder / "plan.json").write_text(json.dumps(plan))

    def entry(self, **more):
        """As another client's file has it."""
        return {"command": sys.executable, "args": ["-IS", __file__, str(self.folder)], **more}

    def settings(self, **more):
        return self.entry(**{"auto_approve": True, **more})

    def logged(self, kind):
        lines = (line.partition(" ") for line in (self.folder / "log").read_text().splitlines())
        return [rest for first, _, rest in lines if first == kind]

    def running(self):
        return [int(pid) for pid in self.logged("start") if _alive(int(pid))]


def _alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def serve(folder):
    def log(line):
        with open(folder / "log", "a") as file:
            print(line, file=file)

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def text(value, **more):
        return {"content": [{"type": "text", "text": str(value)}], **more}

    def page(cursor):
        tools, start, size = plan.get("tools", TOOLS), int(cursor or 0), plan.get("page", 1000)
        following = str(start + size) if start + size < len(tools) else plan.get("last_cursor")
        listed = [{"inputSchema": {"type": "object"}, **tool} for tool in tools[start : start + size]]
        return {"tools": listed} | ({"nextCursor": following} if following else {})

    def call(request, name, args):
        log(f"call {name}")
        if name == "die":
            sys.exit("out of cheese")
        if name == "freeze":
            threading.Event().wait()
        if name == "wait":
            token = request["params"]["_meta"]["progressToken"]
            return send(method="notifications/progress", params={"progressToken": token, "progress": 1, "total": 3})
        if name == "refuse":
            return send(id=request["id"], error={"code": -32602, "message": "not today"})
        if name == "add":
            result = text(total := args["a"] + args["b"], structuredContent={"sum": total})
        else:
            known = {"reply": args, "env": text(json.dumps(dict(os.environ))), "pid": text(os.getpid())}
            result = known.get(name) or text(json.dumps([name, args]))
        return send(id=request["id"], result=result)

    plan = json.loads((folder / "plan.json").read_text())
    log(f"start {os.getpid()}\nparent {os.getppid()}")
    print("A banner, which is not JSON.", flush=True)
    if plan.get("crash"):
        sys.exit(f"bad key {os.environ.get('KEY')}")
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request["method"], request.get("params", {})
        if method == "notifications/cancelled":
            log("cancelled")
        elif "id" not in request or plan.get("silent"):
            pass
        elif method == "initialize":
            about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "fake", "version": "1"}}
            send(id=request["id"], result={"protocolVersion": "2025-06-18", **about})
        elif method == "tools/list":
            send(id=request["id"], result=page(params.get("cursor")))
            send(method="notifications/tools/list_changed")
        elif method == "tools/call":
            call(request, params["name"], params.get("arguments", {}))
        else:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
