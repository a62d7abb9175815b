"""Seeing and taking back changes in a real terminal."""

import json

from tests.support.chat_server import ChatServer, calls_reply, text_reply
from tests.support.terminal import Terminal
from tests.support.workspaces import lay_out, snapshot

RENAME = """
from pathlib import Path
for path in Path("src").iterdir():
    path.write_bytes(path.read_bytes().replace(b"old", b"new"))
"""


def chat(server, workspace):
    return Terminal("chat", "--sandbox", "embedded", cwd=workspace, env=server.env)


async def test_a_script_changes_100_files_and_diff_and_undo_cover_them(workspace):
    lay_out(workspace, {f"src/{number:02}.py": f"old_{number} = 'é'\r\n" for number in range(100)})
    lay_out(workspace, {"AGENTS.md": "Run the tests with `just check`.", "src/00.py": "old = 'é'".encode("cp1252")})
    before = snapshot(workspace)
    script = calls_reply(("run_code", {"code": RENAME, "write": True}))
    async with ChatServer(script, text_reply("Renamed.")) as server, chat(server, workspace) as screen:
        await screen.asks()
        assert "! Files: changed 100 (src/00.py, " in await screen.send("Rename old to new")
        assert "just check" in json.dumps(server.requests[0])
        shown = await screen.send("/diff")
        assert "│ 100 paths: 100 changed; 100 lines added and 100 removed.\n  │   changed  src/00.py (+1 -1)" in shown
        assert "345 more lines. /more shows the next page" in shown
        shown += await screen.send("/more") + await screen.send("/more")
        assert shown.count("│ +new") == 100
        assert "no more to show" in await screen.send("/more")
        assert (await screen.send("/diff src/42.py")).count("│ +new") == 1
        assert "Undid the changes to 100 paths" in await screen.send("/undo")
        assert "No file has been changed" in await screen.send("/diff")
    assert snapshot(workspace) == before


async def test_an_edit_shows_a_short_diff_and_a_todo_list_is_shown(workspace):
    lay_out(workspace, {"a.txt": "one\ntwo\n"})
    edits = calls_reply(
        ("edit_file", {"path": "a.txt", "old_string": "two", "new_string": "\x1b[2Jdos"}),
        ("write_file", {"path": "long.txt", "content": "line\n" * 40}),
        ("todo_set", {"todos": [{"content": "Count in Spanish", "activeForm": "Counting"}]}),
    )
    async with ChatServer(edits, text_reply("Done.")) as server, chat(server, workspace) as screen:
        await screen.asks()
        shown = await screen.send("Edit")
    assert "│ -two\n  │ +\\x1b[2Jdos" in shown
    assert "│ … 28 more lines; /diff shows all" in shown
    assert "│ [ ] t1 Count in Spanish" in shown


async def test_retry_asks_again_with_the_attached_file_and_a_skill_is_a_command(workspace):
    skill = "---\nname: release-notes\ndescription: Writes release notes.\n---\nBe brief."
    lay_out(workspace, {".agents/skills/release-notes/SKILL.md": skill, "memo.txt": "Ship on Friday."})
    replies = map(text_reply, ("First try.", "Second try.", "Notes."))
    async with ChatServer(*replies) as server, chat(server, workspace) as screen:
        await screen.asks()
        await screen.send("/attach memo.txt")
        await screen.send("Hello")
        assert "Second try." in await screen.send("/retry")
        assert "First try." not in json.dumps(server.requests[1])
        assert "Ship on Friday." in json.dumps(server.requests[1])
        assert "Writes release notes." in await screen.send("/help")
        await screen.send("/release-notes for 0.2")
    assert server.requests[2]["messages"][-1]["content"].startswith('Use the skill "release-notes"')
    assert server.requests[2]["messages"][-1]["content"].endswith("for 0.2")
