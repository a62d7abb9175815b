"""What real chats send, on each route that takes one, to the personality that a default server offers."""

import base64

import pytest

from ethos_runtime.providers import Image
from tests.support.ag_ui import run_input

JPEG = b"\xff\xd8\xff"
CHATS = ["chat/completions", "responses", "ag-ui"]


def image(route, data=None, url=None):
    """A message's part, with the image itself or only its address."""
    encoded = data and base64.b64encode(data).decode()
    address = url or f"data:image/jpeg;base64,{encoded}"
    source = {"type": "url", "value": url} if url else {"type": "data", "mimeType": "image/jpeg", "value": encoded}
    return {
        "chat/completions": {"type": "image_url", "image_url": {"url": address}},
        "responses": {"type": "input_image", "image_url": address},
        "ag-ui": {"type": "image", "source": source},
        "sessions/s/messages": {"media_type": "image/jpeg", "data": encoded},
    }[route]


async def send(client, route, *contents):
    """The user's messages, each of which is a text or a list of parts. Gives the status and the body."""
    messages = [{"id": f"m{number}", "role": "user", "content": one} for number, one in enumerate(contents)]
    body = {
        "chat/completions": {"model": "assistant", "messages": messages},
        "responses": {"model": "assistant", "input": messages},
        "ag-ui": run_input(messages=messages),
        "sessions/s/messages": {"text": "", "attachments": contents[-1]},
    }[route]
    async with client.request("POST", f"/v1/{route}", json=body) as response:
        return response.status, await response.text()


def images_seen(client):
    (request,) = client.model.requests
    return [part.data for message in request.messages for part in message.parts if isinstance(part, Image)]


@pytest.fixture
async def client(serve):
    return await serve("Fish.", personality="assistant")


@pytest.mark.parametrize("size", [900_000, 3_000_000])
@pytest.mark.parametrize("route", [*CHATS, "sessions/s/messages"])
async def test_a_photo_is_answered(client, route, size):
    status, text = await send(client, route, [image(route, photo := JPEG + bytes(size))])
    assert (status, "Fish." in text, images_seen(client)) == (200, True, [photo])


@pytest.mark.parametrize("route", CHATS)
async def test_a_photo_that_was_refused_as_too_large_does_not_end_its_chat(client, route):
    photo = [image(route, JPEG + bytes(21 * 2**20))]
    _, text = await send(client, route, photo)
    assert ("max_attachments_mb" in text, client.model.requests) == (True, [])
    status, text = await send(client, route, photo, "What do cats eat?")
    assert (status, "Fish." in text, images_seen(client)) == (200, True, [])


@pytest.mark.parametrize("route", CHATS)
async def test_an_odd_part_of_an_old_message_is_left_out_and_the_model_is_told(client, route):
    parts = [
        image(route, url="https://images.invalid/cat.png"),
        image(route, url="data:image/png;base64,not base64!"),
        image(route, url="file:///cat.png"),
        {"type": "hologram"},
        {"type": "text", "text": None},
        None,
        [],
    ]
    status, text = await send(client, route, *([part] for part in parts), "What do they eat?")
    assert (status, "Fish." in text, images_seen(client)) == (200, True, [])
    told = "".join(message.text for message in client.model.requests[0].messages)
    assert told.count("was left out") == len(parts)


@pytest.mark.parametrize("route", [*CHATS, "sessions/s/messages"])
async def test_thousands_of_tiny_images_are_refused_and_start_nothing(client, route):
    status, text = await send(client, route, [image(route, JPEG)] * 7000)
    assert (status, await client.log()) == (400, [])
    assert "1,000 parts" in text or "length <= 20" in text


@pytest.mark.parametrize("route", CHATS)
async def test_thousands_of_tiny_images_in_an_old_message_are_left_out(client, route):
    status, text = await send(client, route, [image(route, JPEG)] * 7000, "What do cats eat?")
    assert (status, "Fish." in text, images_seen(client)) == (200, True, [])
