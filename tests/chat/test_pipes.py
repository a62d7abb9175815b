import asyncio
import json
import re

from ethos_runtime import ToolContext, tool
from ethos_runtime.cli.bookmarks import Bookmarks
from ethos_runtime.cli.chat.conversation import Conversation
from ethos_runtime.cli.chat.details import Details
from ethos_runtime.cli.chat.screen import Plain
from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_server import ChatServer, calls_reply, text_reply


async def piped(ethos, server, lines, *arguments):
    arguments = "chat", "--sandbox", "embedded", *arguments
    return await asyncio.to_thread(ethos, *arguments, input="\n".join(lines), env=server.env)


def test_with_no_model_it_says_what_to_set(quick_ethos):
    done = quick_ethos("chat", input="Hello\n")
    assert done.returncode == 2
    assert done.stdout == ""
    assert "OPENAI_API_KEY" in done.stderr
    assert "ETHOS_MODEL" in done.stderr


async def test_each_line_is_a_message_and_only_answers_go_to_stdout(ethos, workspace):
    replies = calls_reply(("bash", {"command": "touch made"})), text_reply("**No**\x1b[2J"), text_reply("Fine")
    async with ChatServer(*replies) as server:
        done = await piped(ethos, server, ["Make it", "", "y", "/exit", "never sent"])
    assert done.returncode == 0
    assert done.stdout == "ethos > **No**\\x1b[2J\nethos > Fine\n"
    assert "✗ bash (touch made)" in done.stderr
    assert not (workspace / "made").exists(), "a piped line must not approve a call"


async def test_mistakes_and_failed_turns_are_explained_and_the_chat_goes_on(ethos):
    lines = ["/hlep", "/model nope:x", "/personality enginer", "/new now", "First", "/new", "/etc/hosts is a path"]
    async with ChatServer(401, text_reply("It is.")) as server:
        done = await piped(ethos, server, [*lines, "/help", "/personality"], "--continue")
    for hint in ("no earlier chat", "'/help'?", "no provider 'nope'", "'engineer'?", "takes nothing", "OPENAI_API_KEY"):
        assert hint in done.stderr
    assert done.returncode == 1
    assert done.stdout.startswith("ethos > It is.\n/help ")
    assert "* engineer " in done.stdout
    assert "First" not in json.dumps(server.requests[1])


async def test_continue_finds_a_run_passes_over_a_deleted_session_and_keeps_a_last_switch_of_model(ethos, quick_ethos):
    async with ChatServer(*map(text_reply, "ABC")) as server:
        await asyncio.to_thread(quick_ethos, "run", "Keep this", "--sandbox", "embedded", env=server.env)
        first = await piped(ethos, server, ["/model openai:other", "/new", "Erase this"], "--continue")
        quick_ethos("sessions", "delete", re.search(r"New session (\w+)", first.stderr)[1])
        await piped(ethos, server, ["Go on"], "--continue")
    assert server.requests[2]["model"] == "other"
    assert "Keep this" in json.dumps(server.requests[2])


async def test_the_history_is_what_the_store_still_has_of_this_workspace(open_runtime):
    runtime = await open_runtime(model=ScriptedModel(*"ABCDE"), tools=[])
    bookmarks = Bookmarks(runtime)
    for session, text in [("a", "first"), ("b", "regretted"), ("a", "third")]:
        bookmarks.keep(session, None, None)
        await runtime.session(session).ask(text)
    await runtime.session("a").ask("from a bot", sender="ada")
    await runtime.session("elsewhere").ask("another project")
    assert await bookmarks.messages() == ["first", "regretted", "third"]
    await runtime.delete_session("b")
    assert await bookmarks.messages() == ["first", "third"]


async def test_compact_replaces_the_history_with_a_summary(ethos):
    replies = map(text_reply, ["Noted.", "Also noted.", "The gist of it.", "Yes."])
    async with ChatServer(*replies) as server:
        done = await piped(ethos, server, ["/compact", "Opening words", "More words", "/compact", "Still there?"])
    assert done.stdout == "ethos > Noted.\nethos > Also noted.\nethos > Yes.\n"
    last = json.dumps(server.requests[-1])
    assert "The gist of it." in last
    assert "Opening words" not in last


async def test_an_attached_file_is_saved_under_the_home_whatever_its_name_and_goes_with_its_session(
    open_runtime, home, capsys
):
    @tool
    async def export(ctx: ToolContext) -> str:
        """Send a table."""
        ctx.attach(b"1,2", "text/csv", "../../table.csv")
        return "sent"

    class Typed(Plain):
        lines = iter(["Export it"])

        async def read(self):
            return next(self.lines, None)

    runtime = await open_runtime(model=ScriptedModel(call("export"), "Here."), tools=[export])
    unchosen = dict.fromkeys(["session", "model"])
    await Conversation(runtime, Typed(), Details(), await runtime.session().profile(), yes=False, **unchosen).run(
        expects_earlier=False
    )
    [saved] = (home / "chat/files").glob("*/*/1-table.csv")
    assert saved.read_bytes() == b"1,2"
    assert f"Saved {saved}" in capsys.readouterr().err
    [session] = await runtime.sessions()
    await runtime.delete_session(session.id)
    assert list((home / "chat/files").iterdir()) == []
