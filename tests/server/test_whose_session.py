"""What a client gets of a session that is someone's: a folder, a personality, and the right to approve."""

import pytest

from ethos_runtime import ProviderError
from ethos_runtime.server.tenancy import tenant_folder
from ethos_runtime.testing import call
from tests.support.serving import TOKEN, USER_TOKEN

ACME, GLOBEX = "acme-token-0123456789", "globex-token-0123456789"
TOKENS = [
    {"secret": TOKEN},
    {"secret": USER_TOKEN, "audience": "user"},
    {"secret": ACME, "tenant": "acme"},
    {"secret": GLOBEX, "tenant": "globex", "approves": True},
]


def writes(request):
    last = request.messages[-1]
    return call("write_file", path=last.text, content="x") if last.role == "user" else "Written."


async def post(client, session, text, token=TOKEN, **body):
    body |= {"text": text, "stream": False}
    return await client.json("POST", f"/v1/sessions/{session}/messages", json=body, token=token)


async def test_each_tenant_works_in_a_folder_of_its_own_by_every_route(serve, workspace, tmp_path):
    client = await serve(*[writes] * 14, settings={"tokens": TOKENS}, toolset=["write_file"])
    await client.runtime.session("by-default", tenant="acme").add("Hello")
    await client.runtime.session("by-choice", tenant="acme", workspace=tmp_path).add("Hello")
    await post(client, "s", "own", ACME)
    await post(client, "s", "own", GLOBEX)
    await post(client, "tenant:acme:s", "operator")
    await post(client, "new", "named", tenant="acme")
    await post(client, "by-default", "hosts", ACME)
    await post(client, "by-choice", "chosen", ACME)
    chat = {"model": "test", "messages": [{"role": "user", "content": "openai"}]}
    await client.json("POST", "/v1/chat/completions", json=chat, token=ACME)

    made = {str(path.relative_to(workspace / "tenants")) for path in workspace.glob("tenants/*/[!.]*")}
    assert made == {"globex/own", *(f"acme/{name}" for name in ("own", "operator", "named", "hosts", "openai"))}
    assert (tmp_path / "chosen").exists()


def test_no_name_of_a_tenant_leads_to_anothers_folder(workspace):
    names = ["acme", "Acme", "acme/", "acme/..", "..", ".", "", "a" * 99, "a" * 100, "é", "e\u0301", "_"]
    folders = [tenant_folder(workspace, name) for name in names]
    assert {folder.resolve().parent for folder in folders} == {workspace / "tenants"}
    assert len({folder.name.casefold() for folder in folders}) == len(names)


@pytest.mark.parametrize(("token", "status"), [(TOKEN, 200), (USER_TOKEN, 403), (ACME, 403), (GLOBEX, 200)])
async def test_a_customers_token_approves_only_if_the_operator_says_so(serve, token, status):
    client = await serve(call("bash", command="true"), "Ran.", settings={"tokens": TOKENS}, toolset=["bash"])
    assert (await post(client, "s", "Run it", token, defer=True))[1]["status"] == "paused"
    answer = {"answers": True, "stream": False}
    assert (await client.json("POST", "/v1/sessions/s/resume", json=answer, token=token))[0] == status


async def test_a_session_keeps_its_personality_if_that_is_offered(serve, workspace):
    settings = {"personalities": ["reviewer"]}
    client = await serve("Hello.", writes, writes, settings=settings, toolset=["write_file"])
    await post(client, "review", "Hello", personality="reviewer")
    await post(client, "review", "made")
    assert not (workspace / "made").exists()

    await client.runtime.session("terminal", personality="engineer").add("Hello")
    status, body = await post(client, "terminal", "made")
    assert (status, "not offered" in body["message"]) == (403, True)


async def test_a_customer_does_not_get_the_folder_of_a_terminals_session(serve, open_runtime, workspace, tmp_path):
    client = await serve(*[writes] * 4, toolset=["write_file"])
    terminal = await open_runtime(toolset=["write_file"], workspace=tmp_path)
    for token, folder in ((TOKEN, tmp_path), (USER_TOKEN, workspace)):
        await terminal.session(folder.name).add("Hello")
        await post(client, folder.name, "made", token)
        assert (folder / "made").exists()


async def test_a_tenant_is_told_nothing_of_the_operators_provider(serve):
    client = await serve(ProviderError("auth", message="org-ours"), settings={"tokens": TOKENS})
    assert "org-ours" not in repr(await post(client, "s", "Hello", ACME))
    for token, is_told in ((ACME, False), (USER_TOKEN, False), (TOKEN, True)):
        async with client.request("GET", "/v1/events", token=token) as response:
            assert ("org-ours" in await response.text()) == is_told


@pytest.mark.parametrize("stream", [True, False])
async def test_a_key_with_another_text_gets_no_answer(serve, stream):
    client = await serve("The first answer.")
    await client.turn("s", "One", key="k")
    status, body = await client.json("POST", "/v1/sessions/s/messages", key="k", json={"text": "Two", "stream": stream})
    assert (status, "another message" in body["message"]) == (400, True)
