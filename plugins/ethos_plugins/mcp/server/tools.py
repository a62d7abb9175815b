"""A personality's tools as an MCP server. Each call is a turn of its own, under the personality's policy."""

import base64
import logging
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from ethos_runtime import Approval, Attachment, EthosError, Runtime, Tool, ToolError, ToolResult, Turn
from ethos_runtime.tools import mark_untrusted

from .clients import KEEP_ID_SCHEMA, Sessions, client_of
from .questions import Ask, Person, Rounds

_EXPIRED = "The answer came too late, so the call was stopped. Calls that a script made before it asked have run."

log = logging.getLogger("ethos_runtime.mcp")


class ToolServer:
    """Answers the requests of any number of clients. A transport runs `server`, and calls `aclose` at the end."""

    def __init__(self, runtime: Runtime, *, session: str | None, approve_all: bool, is_local: bool = False) -> None:
        self._runtime, self._approve_all, self._is_local = runtime, approve_all, is_local
        self._sessions = Sessions(runtime, only=session)
        self._rounds = Rounds()
        self._turns: set[Turn] = set()
        self.server = Server(
            "ethos", version=version("ethos-runtime"), on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )

    async def aclose(self) -> None:
        """Cancel the calls in flight."""
        for turn in self._turns:
            turn.cancel()
        await self._rounds.aclose()

    async def _list_tools(self, ctx: ServerRequestContext[Any], _params: object) -> types.ListToolsResult:
        try:
            policy = await self._runtime.policy()
        except EthosError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        for sentence in policy.not_in_effect:
            log.info("Not in effect: %s", sentence)
        advertised = [tool for tool in policy.tools.values() if tool.advertised]
        return types.ListToolsResult(tools=[_describe(tool, client_of(ctx)) for tool in advertised])

    async def _call_tool(
        self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        call = partial(self._call, client_of(ctx), params.name, dict(params.arguments or {}))
        return await self._rounds.run(call, ctx, params) or _answer(ToolResult.failure("interrupted", _EXPIRED))

    async def _call(self, client: str | None, name: str, args: dict[str, Any], ask: Ask | None) -> types.CallToolResult:
        # The dispatcher may read other values as true, and none of them may keep variables in a shared session.
        keep = name == "run_code" and args.get("keep") not in (None, False, "false")
        keep_id = args.pop("keep_id", None) if name == "run_code" and client is None else None
        try:
            if keep_id and not keep:
                raise ToolError("invalid_input", "keep_id goes with keep: true. Pass both, or neither.")
            if keep and client is None:
                session = await self._sessions.for_keep_id(keep_id)
                answer = await self._run_turn(session, name, args, ask)
                note = f'[note] To see these variables again, pass keep_id "{session}" with keep.'
                answer.content.append(types.TextContent(text=note))
                return answer
            with self._sessions.use(client, keep=keep) as session:
                return await self._run_turn(session, name, args, ask)
        except ToolError as error:
            return _answer(ToolResult.failure(error.code, error.message))
        except EthosError as error:
            return _answer(ToolResult.failure("execution_failed", str(error)))

    async def _run_turn(self, session: str, name: str, args: dict[str, Any], ask: Ask | None) -> types.CallToolResult:
        person = Person(ask)
        runtime = self._runtime
        handle = runtime.session(
            session, personality=runtime.personality(), workspace=runtime.workspace, project_note=self._is_local
        )
        async with handle.call(
            name,
            args,
            approve=(lambda *_: Approval(True, by="--yes")) if self._approve_all else person.approve,
            clarify=person.clarify if ask else None,
        ) as turn:
            self._turns.add(turn)
            try:
                end = await turn.wait()
            finally:
                self._turns.discard(turn)
        code = "interrupted" if end.status == "cancelled" else "execution_failed"
        result: ToolResult = end.output or ToolResult.failure(code, end.detail or "The call did not run.")
        return _answer(result, end.attachments)


def _describe(tool: Tool, client: str | None) -> types.Tool:
    schema = {"type": "object", **tool.input_schema}
    if client is None and tool.name == "run_code" and "keep" in schema["properties"]:
        schema["properties"] = {**schema["properties"], "keep_id": KEEP_ID_SCHEMA}
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=not tool.can_change),  # clients skip their prompt on it
    )


def _answer(result: ToolResult, files: Sequence[Attachment] = ()) -> types.CallToolResult:
    """The face that a model reads. `data` stays here, since it is neither masked nor bounded."""
    images = [types.ImageContent(data=image.base64, mime_type=image.media_type) for image in result.images]
    source = None if result.is_error else result.meta.get("untrusted")  # a script has printed such text
    text = types.TextContent(text=mark_untrusted(result.text, source) if source else result.text)
    return types.CallToolResult(content=[text, *images, *map(_for_the_user, files)], is_error=result.is_error)


def _for_the_user(file: Attachment) -> types.EmbeddedResource:
    contents = types.BlobResourceContents(
        uri=f"attachment:///{quote(file.name or 'file', safe='')}",
        mime_type=file.media_type,
        blob=base64.b64encode(file.data).decode(),
    )
    return types.EmbeddedResource(resource=contents, annotations=types.Annotations(audience=["user"]))
