import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from prompt_toolkit.input.vt100_parser import Vt100Parser

from ethos_runtime.cli.chat.draft import TypedText
from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.manual import blocks
from tests.support.terminal import ALT_ENTER, CTRL_C, CTRL_D, ENTER, TAB, UP, Terminal
from tests.support.workspaces import lay_out

COUNT = "print(sum('TODO' in ethos.call('read_file', {'path': f'{n}.md'})['value'] for n in range(12)))"
SCRIPT = calls_reply(("run_code", {"runtime": "python", "code": COUNT}))


@pytest.fixture
def chat(workspace):
    @asynccontextmanager
    async def start(server, *arguments, **env):
        async with Terminal("chat", "--sandbox", "embedded", *arguments, cwd=workspace, env=server.env | env) as screen:
            await screen.asks()
            yield screen

    return start


class HeldServer(ChatServer):
    """Streams each piece that the test puts in `pieces`. None ends the reply."""

    def __init__(self):
        super().__init__()
        self.pieces = asyncio.Queue()

    async def _answer(self, request):
        self.requests.append(await request.json())
        pieces, response = self.pieces, web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while (delta := await pieces.get()) is not None:
            await response.write(f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta}]})}\n\n".encode())
        if not request.transport or request.transport.is_closing():
            return response
        await response.write(b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n')
        return response

    def send(self, *pieces):
        for piece in pieces:
            self.pieces.put_nowait({"content": piece} if isinstance(piece, str) else piece)


def said(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


async def test_a_script_is_one_chip_until_verbose_reveals_its_calls(chat, workspace):
    for number in range(12):
        (workspace / f"{number}.md").write_text("TODO" if number < 3 else "done")
    replies = SCRIPT, text_reply("**3** of 12 files contain TODO")
    async with ChatServer(*replies, *replies) as server, chat(server) as screen:
        quiet = await screen.send("Which files contain TODO?")
        await screen.send("/verbose")
        verbose = await screen.send("Again")
        usage = await screen.send("/usage")
        screen.type(CTRL_D)
        assert await screen.exit_status() == 0
        assert screen.echoes

    assert "you >" + re.sub(r"\d+\.\ds", "2.1s", quiet) == blocks("terminal", "text")[0] + "\nyou >"
    assert re.findall(r"#(\d+) ✓ read_file \(\d+\.md\)", verbose) == [str(number) for number in range(1, 13)]
    assert "4,000,000 in (0 cached), 28 out" in usage
    assert "26 (24 in scripts)" in usage


async def test_text_shows_as_it_streams_and_ctrl_c_cancels_only_the_turn(chat):
    async with HeldServer() as server, chat(server) as screen:
        screen.type("Tell me a story" + ENTER)
        server.send("Once upon", " a time")
        await screen.shows("ethos > Once upon a time")
        screen.type(CTRL_C)
        await screen.shows("ethos > Once upon a time\n  Cancelled.")
        await screen.asks()
        server.send(None)

        server.pieces = asyncio.Queue()
        screen.type("A list, then" + ENTER)
        lines = [f"line_{number}" for number in range(60)]
        server.send("Here:\n\n```\n", *(line + "\n" for line in lines))
        await screen.shows("line_59")
        server.send("```\n\nThat is all.", None)
        await screen.shows("That is all.")
        await screen.asks()

        screen.type("One more" + ENTER)
        await screen.shows("working")
        screen.process.terminate()
        assert await screen.exit_status() == 1
        assert screen.echoes
        server.send(None)

    assert re.findall(r"line_\d+", screen.text) == lines, "a block taller than the screen is there once, whole"
    assert "· Ctrl-C cancels" not in screen.text


async def test_a_line_typed_during_a_turn_is_shown_steers_it_and_approves_nothing(chat, workspace):
    [*deltas], _ = calls_reply(("bash", {"command": "touch made"}))
    async with HeldServer() as server, chat(server) as screen:
        screen.type("Make it" + ENTER)
        await screen.shows("working")
        screen.type("use tabz\x7fs")
        await screen.asks("you > use tabs")
        screen.type(f"{ENTER}\x1b[200~one\rtwo\x1b[201~{ENTER}y{ENTER}ye")
        await screen.shows("you > use tabs\nyou > one\n      two\nyou > y\n")
        server.send(*deltas, None, "Left alone.", None)
        await screen.asks("Allow?")
        screen.type("n" + ENTER)
        await screen.shows("Left alone.")
        await screen.asks("you > ye")
    assert "\n".join(said(server.requests[1])).split("\n") == ["Make it", "use tabs", "one", "two", "y"]
    assert not (workspace / "made").exists()


async def test_a_command_typed_during_a_turn_waits_with_what_follows_it_unless_cancelled(chat):
    async with HeldServer() as server, chat(server) as screen:
        screen.type("First" + ENTER)
        await screen.shows("working")
        screen.type(f"/new{ENTER}Second{ENTER}")
        await screen.shows("  next: /new\n  next: Second")
        server.send("One.", None, "Two")
        await screen.shows("you > Second\nethos > Two")
        screen.type(f"/exit{ENTER}half{CTRL_C}")
        await screen.shows("Cancelled.")
        await screen.asks()
        server.send(None)
    assert [said(request) for request in server.requests] == [["First"], ["Second"]]


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("ac\x1b[Db\x1b[Cd", "abcd"),
        ("bc\x01a\x1b[3~\x05d", "acd"),
        ("one two  \x17three", "one three"),
        ("gone\x15é\t\x1b[A", "é"),
        (f"a{ALT_ENTER}b\\{ENTER}c", "a\nb\nc"),
    ],
)
def test_a_line_can_be_edited_during_a_turn(keys, text):
    draft, lines = TypedText(), []
    Vt100Parser(lambda press: lines.append(draft.press(press))).feed_and_flush(keys + ENTER)
    assert list(filter(None, lines)) == [text]


async def test_an_approval_shows_the_command_or_the_diff_and_the_answer_decides(chat, workspace):
    (workspace / ".git").mkdir()
    (workspace / ".git/config").write_text("one\ntwo\n")
    write = calls_reply(("write_file", {"path": ".git/config", "content": "one\n2\n"}))
    touch = [calls_reply(("bash", {"command": f"touch {name}"})) for name in "abc"]
    async with ChatServer(write, touch[0], touch[1], text_reply("Done."), touch[2]) as server, chat(server) as screen:
        assert "│  one\n  │ -two\n  │ +2\n" in await screen.send("Go", until="Allow?")
        assert "│ $ touch a\n" in await screen.send("leave git alone", until="Allow?")
        assert (await screen.send("a")).count("✓ bash") == 2
        await screen.send("Once more", until="Allow?")
        screen.type(CTRL_C)
        await screen.shows("Cancelled.")
        await screen.asks()

    assert "leave git alone" in server.requests[1]["messages"][-1]["content"]
    assert (workspace / ".git/config").read_text() == "one\ntwo\n"
    assert [(workspace / name).exists() for name in "abc"] == [True, True, False]


async def test_a_question_is_answered_by_number_or_in_words(chat):
    question = calls_reply(("clarify", {"question": "Which colour?", "options": ["Red", "Blue"]}))
    async with ChatServer(question, question, text_reply("Noted.")) as server, chat(server) as screen:
        assert "? Which colour?\n    1. Red\n    2. Blue" in await screen.send("Paint it", until="Answer:")
        await screen.send("2", until="Answer:")
        await screen.send("Teal")
    assert "Blue" in server.requests[1]["messages"][-1]["content"]
    assert "Teal" in server.requests[2]["messages"][-1]["content"]


async def test_lines_completion_and_history_work_and_continue_picks_the_chat_up(chat, workspace, home):
    (workspace / "quarterly.txt").touch()
    skill = "---\nname: nitpick\ndescription: Finds nits.\n---\nBe thorough."
    lay_out(home / "personalities/reviewer", {"toolset.yaml": "[skill_view]", "skills/nitpick/SKILL.md": skill})
    async with ChatServer(*map(text_reply, ["First.", "Second.", "Third."])) as server:
        async with chat(server) as screen:
            screen.type(f"one{ALT_ENTER}two\\{ENTER}see quar{TAB}")
            await screen.asks("see quarterly.txt")
            await screen.send("")
            screen.type("/personality rev")
            await screen.shows("reviewer")
            screen.type(TAB)
            await screen.asks("reviewer")
            screen.type(ENTER)
            await screen.shows("reviewer · openai:local")
            await screen.asks()
            screen.type("/nit")
            await screen.shows("Finds nits.")
            screen.type(CTRL_C)
            await screen.asks()
            await screen.send("/model openai:other")
            await screen.send("next")
        async with chat(server, "--continue") as screen:
            assert "reviewer · openai:other" in screen.text
            assert "you > next\nethos > Second." in screen.text
            screen.type(UP)
            await screen.asks("you > next")
            await screen.send("")
    assert [text.splitlines()[:3] for text in said(server.requests[2])] == [
        ["one", "two", "see quarterly.txt"],
        ["next"],
        ["next"],
    ]
    assert [request["model"] for request in server.requests] == ["local", "other", "other"]
    assert not any(b"quarterly" in file.read_bytes() for file in (home / "chat").iterdir()), "only the store has it"


async def test_no_control_code_reaches_the_terminal_and_no_color_means_no_colour(chat):
    codes = "\x1b]0;title\x07 \x1b[41m \x9b2J \u202e &#x202e; <http://a/%1b%5B41m> [red]x[/red] List<String>"
    calls = calls_reply(("bash", {"command": f"echo {codes}"}), (f"no{codes}", {}), ("read_file", {"path": codes}))
    async with ChatServer(calls, text_reply(codes)) as server, chat(server, "-v", NO_COLOR="1") as screen:
        await screen.send("Go", until="Allow?")
        shown = await screen.send("n")
    assert "ethos > \\x1b]0;title\\x07 \\x1b[41m" in shown
    assert "[red]x[/red] List<String>" in " ".join(shown.split())
    for code in ("\x1b]", "\x07", "\x9b", "\u202e"):
        assert code.encode() not in screen.raw
    styles = {int(number) for found in re.findall(rb"\x1b\[([\d;]+)m", screen.raw) for number in found.split(b";")}
    assert max(styles) < 30


async def test_ethos_run_asks_with_the_same_preview(workspace):
    async with (
        ChatServer(calls_reply(("bash", {"command": "touch made"})), text_reply("Made.")) as server,
        Terminal("run", "Make it", "--sandbox", "embedded", cwd=workspace, env=server.env) as screen,
    ):
        await screen.shows("│ $ touch made\n  Allow?")
        screen.type("y" + ENTER)
        assert await screen.exit_status() == 0
    assert (workspace / "made").exists()
