"""The routes. The router and the OpenAPI document are both built from this table."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Literal

from aiohttp import web
from attrs import frozen
from msgspec import Struct

from . import shapes
from .api import Api
from .call import Call
from .handlers import ag_ui, conversation, history, operations, pauses, schedules, signals
from .openai import handlers as openai
from .openai.shapes import ChatHeaders, ChatRequest, Completion, Model, ModelList, Response, ResponseRequest


@frozen
class Route:
    """One operation. Its handler's docstring is its summary in the OpenAPI document."""

    name: str
    method: str
    path: str
    handle: Callable[[Api, Call], Awaitable[web.StreamResponse]]
    # The statuses that it refuses with, besides those that follow from having a token, parameters or a body.
    refusals: tuple[int, ...] = ()
    returns: type | None = shapes.Ok
    # What it sends besides JSON: our own events, another protocol's, or a file.
    sends: Literal["events", "foreign events", "file"] | None = None
    query: type[Struct] | None = None
    headers: type[Struct] | None = None
    body: type[Struct] | None = None
    takes_files: bool = False
    public: bool = False
    # Whether it refuses in the shape that OpenAI's SDKs read.
    openai: bool = False


@cache
def _document() -> dict[str, object]:
    from .openapi import document

    return document(ROUTES)


async def _describe(api: Api, call: Call) -> web.Response:
    """This document."""
    return web.json_response(_document())


_SESSION = "/v1/sessions/{session}"
_TURN = f"{_SESSION}/turns/{{turn}}"

# What the routes of one kind share.
_runs_a_turn = partial(
    Route, returns=shapes.Result, sends="events", query=shapes.AudienceQuery, headers=shapes.MessageHeaders
)
_reads_events = partial(Route, returns=None, sends="events", query=shapes.EventsQuery, headers=shapes.ResumeHeaders)
_runs_as_openai = partial(Route, sends="foreign events", headers=ChatHeaders, takes_files=True, openai=True)
_lists_by_tenant = partial(Route, refusals=(403,), query=shapes.TenantQuery)

ROUTES: tuple[Route, ...] = (
    Route("health", "GET", "/health", operations.health, public=True),
    Route("health_head", "HEAD", "/health", operations.health, public=True),
    Route("openapi", "GET", "/openapi.json", _describe, returns=dict),
    Route(
        "list_sessions", "GET", "/v1/sessions", history.sessions, (403,), shapes.SessionList, query=shapes.SessionsQuery
    ),
    _runs_a_turn(
        "post_message",
        "POST",
        f"{_SESSION}/messages",
        conversation.post_message,
        (403, 429),
        body=shapes.MessageBody,
        takes_files=True,
    ),
    _runs_a_turn("retry", "POST", f"{_SESSION}/retry", conversation.retry, (403, 429), body=shapes.RetryBody),
    _runs_a_turn("resume", "POST", f"{_SESSION}/resume", pauses.resume, (403, 409, 429), body=shapes.ResumeBody),
    Route(
        "transcript",
        "GET",
        f"{_SESSION}/messages",
        history.transcript,
        (403,),
        shapes.Transcript,
        query=shapes.TranscriptQuery,
    ),
    _reads_events("session_events", "GET", f"{_SESSION}/events", history.events, (403, 429)),
    _reads_events("events", "GET", "/v1/events", history.events, (403, 429)),
    Route("cancel", "POST", f"{_SESSION}/cancel", signals.cancel, (403, 409)),
    Route("steer", "POST", f"{_SESSION}/steer", signals.steer, (403, 409), body=shapes.SteerBody),
    Route("approve", "POST", f"{_SESSION}/approve", signals.approve, (403, 409), body=shapes.ApprovalBody),
    Route("answer", "POST", f"{_SESSION}/answer", signals.answer, (403, 409), body=shapes.AnswerBody),
    Route(
        "add",
        "POST",
        f"{_SESSION}/add",
        conversation.add,
        (403, 429),
        shapes.Result,
        headers=shapes.KeyHeaders,
        body=shapes.AddBody,
        takes_files=True,
    ),
    Route(
        "take_over",
        "POST",
        f"{_SESSION}/take-over",
        conversation.take_over,
        (403, 429),
        shapes.Result,
        body=shapes.TakeOverBody,
    ),
    Route("hand_back", "POST", f"{_SESSION}/hand-back", conversation.hand_back, (403, 429), shapes.Result),
    Route("rewind", "POST", f"{_SESSION}/rewind", conversation.rewind, (429,), shapes.Result, body=shapes.RewindBody),
    Route(
        "annotate",
        "POST",
        f"{_TURN}/annotate",
        conversation.annotate,
        (429,),
        shapes.Result,
        body=shapes.AnnotationBody,
    ),
    _lists_by_tenant("pending", "GET", "/v1/pending", pauses.list_pending, returns=shapes.PendingList),
    _lists_by_tenant("session_pending", "GET", f"{_SESSION}/pending", pauses.list_pending, returns=shapes.PendingList),
    _lists_by_tenant("schedules", "GET", "/v1/schedules", schedules.list_jobs, returns=shapes.JobList),
    _lists_by_tenant("session_schedules", "GET", f"{_SESSION}/schedules", schedules.list_jobs, returns=shapes.JobList),
    Route("add_job", "POST", f"{_SESSION}/schedules", schedules.add_job, (403,), shapes.Job, body=shapes.JobBody),
    Route("cancel_job", "DELETE", f"{_SESSION}/schedules/{{job}}", schedules.cancel_job, (404,)),
    Route("list_files", "GET", f"{_TURN}/files", history.list_files, returns=shapes.SentFileList),
    Route("get_file", "GET", f"{_TURN}/files/{{index}}", history.get_file, (404,), returns=None, sends="file"),
    Route(
        "recorded_request",
        "GET",
        f"{_TURN}/requests/{{step}}",
        operations.recorded_request,
        (403, 404),
        shapes.RecordedRequest,
    ),
    Route("usage", "GET", "/v1/usage", operations.usage, (403,), shapes.UsageTotals, query=shapes.UsageQuery),
    Route("delete_session", "DELETE", _SESSION, operations.delete_session, (403, 404)),
    Route("forget", "POST", "/v1/forget", operations.forget_sender, (403,), shapes.Forgotten, body=shapes.ForgetBody),
    Route("prune", "POST", "/v1/prune", operations.prune, (403,), shapes.Pruned, body=shapes.PruneBody),
    Route(
        "ag_ui",
        "POST",
        "/v1/ag-ui",
        ag_ui.run,
        (403, 429, 501),
        returns=None,
        sends="foreign events",
        query=shapes.RunQuery,
        body=shapes.RunBody,
        takes_files=True,
    ),
    Route("list_models", "GET", "/v1/models", openai.list_models, returns=ModelList, openai=True),
    Route("get_model", "GET", "/v1/models/{model}", openai.get_model, (404,), Model, openai=True),
    _runs_as_openai(
        "chat_completions",
        "POST",
        "/v1/chat/completions",
        openai.complete,
        (404, 424, 429),
        Completion,
        body=ChatRequest,
    ),
    _runs_as_openai(
        "responses",
        "POST",
        "/v1/responses",
        openai.create_response,
        (404, 424, 429),
        Response,
        body=ResponseRequest,
    ),
)
