"""The OpenAPI document."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import msgspec

from ..events.schema import event_schema
from . import shapes
from .call import MAX_ID_CHARS
from .openai.shapes import ChatError
from .refusal import REFUSALS

if TYPE_CHECKING:
    from .routes import Route

Json = dict[str, Any]
_SCHEMAS = "#/components/schemas/"
_FRAME = {
    "description": "One server-sent event.",
    "type": "object",
    "required": ["event", "data"],
    "properties": {
        "id": {"type": "string", "description": "The cursor of a stored event. Deltas have none."},
        "event": {"type": "string", "description": "The event's type."},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": {"$ref": f"{_SCHEMAS}Event"},
        },
    },
}
_SENT: Json = {
    "events": {"text/event-stream": {"schema": _FRAME}},
    "foreign events": {"text/event-stream": {"schema": {"description": "One server-sent event of that protocol."}}},
    "file": {"*/*": {}},
}
_ID = {"type": "string", "minLength": 1, "maxLength": MAX_ID_CHARS}
# A path's parameters, each with its description and its schema.
_IN_PATH: dict[str, tuple[str, Json]] = {
    "session": (
        "Any printable id, such as `chat:42`. A session exists from its first message on.",
        msgspec.json.schema(shapes.Name),
    ),
    "turn": ("A turn's id.", _ID),
    "step": ("A request to a model, counted from 1 in each turn.", {"type": "integer", "minimum": 1}),
    "job": ("A job's id.", _ID),
    "model": ("A personality's id.", _ID),
    "index": ("A file's place among those of its turn.", {"type": "integer", "minimum": 0}),
}


def document(routes: Sequence[Route]) -> Json:
    schemas: Json = {f"Event_{name}": schema for name, schema in event_schema()["$defs"].items()}
    schemas["Event"] = {"oneOf": [{"$ref": _SCHEMAS + name} for name in schemas]}
    paths: Json = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "ethos serve", "version": version("ethos-runtime")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": schemas},
    }


def _operation(route: Route, schemas: Json) -> Json:
    def content(shape: type) -> Json:
        (schema,), named = msgspec.json.schema_components([shape], ref_template=_SCHEMAS + "{name}")
        schemas.update(named)
        return {"application/json": {"schema": schema}}

    success: Json = {"description": "Done.", "content": content(route.returns) if route.returns else {}}
    if route.sends:
        success["content"] |= _SENT[route.sends]
    operation: Json = {"operationId": route.name, "summary": route.handle.__doc__, "responses": {"200": success}}
    statuses = {503, *route.refusals}
    if route.public:
        operation["security"] = []
    else:
        statuses.add(401)
    if parameters := list(_parameters(route)):
        operation["parameters"] = parameters
        statuses.add(400)
    if route.body:
        operation["requestBody"] = {"required": True, "content": content(route.body)}
        statuses |= {400, 408, 413}
    error = content(ChatError if route.openai else shapes.Error)
    for status in sorted(statuses):
        operation["responses"][str(status)] = {"description": REFUSALS[status][1], "content": error}
    if route.method == "HEAD":
        for response in operation["responses"].values():
            del response["content"]
    return operation


def _parameters(route: Route) -> Iterator[Json]:
    for name in re.findall("{(.*?)}", route.path):
        description, schema = _IN_PATH[name]
        yield {"name": name, "in": "path", "required": True, "description": description, "schema": schema}
    for place, shape in (("query", route.query), ("header", route.headers)):
        for field in msgspec.structs.fields(shape) if shape else ():
            schema = msgspec.json.schema(field.type)
            described = {"description": schema.pop("description")} if "description" in schema else {}
            # A parameter can be left out, but it cannot be null.
            schema = schema["anyOf"][0] if field.default is None else schema | {"default": field.default}
            yield {"name": field.encode_name, "in": place, **described, "schema": schema}
