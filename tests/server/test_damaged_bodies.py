"""A body that is damaged at any depth is answered or refused, and is never the server's own error."""

import json
from itertools import chain

import pytest

from tests.support.mutation import ROUNDS, mutants, reshaped

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = f"data:image/png;base64,{PNG}"
CALL = {"id": "c", "type": "function", "function": {"name": "paint", "arguments": "{}"}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
BODIES = {
    "/v1/sessions/s/messages": {
        "text": "Hi.",
        "sender": "ann",
        "attachments": [{"media_type": "image/png", "data": PNG, "name": "a.png"}],
        "metadata": {"tags": ["a", {"b": 1}]},
    },
    "/v1/sessions/s/schedules": {"id": "j", "text": "Hi.", "cron": "0 9 1 1 *", "timezone": "Europe/Berlin"},
    "/v1/chat/completions": {
        "model": "assistant",
        "user": "ann",
        "stream": True,
        "stream_options": {"include_usage": True},
        "tool_choice": "none",
        "response_format": {"type": "json_object"},
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
            {"role": "user", "name": "Ann", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}]},
            {"role": "assistant", "content": "A dot.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "Painted."},
            {"role": "user", "content": [{"type": "file", "file": {"filename": "a.txt", "file_data": "aGk="}}]},
        ],
    },
    "/v1/responses": {
        "model": "assistant",
        "instructions": "Be brief.",
        "previous_response_id": None,
        "text": {"format": {"type": "text", "name": "n", "schema": SCHEMA}},
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": IMAGE}]},
            {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "A dot."}]},
            {"type": "function_call_output", "call_id": "c", "output": "Painted."},
            {"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "aGk="}]},
        ],
    },
    "/v1/ag-ui": {
        "threadId": "t",
        "runId": "r",
        "state": {"page": 1},
        "forwardedProps": {},
        "context": [{"description": "Page", "value": "Home"}],
        "tools": [{"name": "paint", "description": "Paints.", "parameters": SCHEMA}],
        "messages": [
            {"id": "1", "role": "user", "content": [{"type": "binary", "mimeType": "image/png", "data": PNG}]},
            {"id": "2", "role": "assistant", "content": "A dot.", "toolCalls": [CALL]},
            {"id": "3", "role": "tool", "toolCallId": "c", "content": "Painted."},
            {"id": "4", "role": "user", "content": [{"type": "text", "text": "Thanks."}]},
        ],
    },
}


@pytest.mark.parametrize("path", BODIES)
async def test_a_damaged_body_is_answered_or_refused(serve, caplog, path):
    client, statuses = await serve(*["{}"] * ROUNDS, store="memory", personality="assistant"), set()
    reshapings = (json.dumps(body).encode() for body in reshaped(BODIES[path], rounds=ROUNDS // 15))
    whole = json.dumps(BODIES[path]).encode()
    for number, data in enumerate(chain([whole], reshapings, mutants(whole, rounds=ROUNDS // 15))):
        # A few bodies in a row share a session.
        session = f"s{number // 3}"
        body = data.replace(b'"threadId": "t"', f'"threadId": "{session}"'.encode())
        async with client.request("POST", path.replace("/s/", f"/{session}/"), data=body) as response:
            text = await response.text()
        assert response.status < 500 and "Traceback" not in caplog.text, (data, text)
        statuses.add(response.status // 100)
    assert statuses == {2, 4}
