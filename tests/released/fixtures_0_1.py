"""Made tests/fixtures/released with the code of ab4baa5. Those files never change; this says what is in them.

To make fixtures of another release, unpack it with `git archive`, copy this folder into it, and run from there:

    PYTHONPATH=.:plugins python -m tests.released.fixtures_0_1 FOLDER
"""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from ethos_runtime import Attachment, Personality, Runtime, Usage, hookimpl, tool
from ethos_runtime.events import ToolStart, TurnStart
from ethos_runtime.providers import ThinkingChunk
from ethos_runtime.store import Batch, NoteKey
from ethos_runtime.testing import ScriptedModel, call
from tests.support.servers import Postgres

PHOTO = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@tool
def weigh(parcel: str) -> str:
    """Weigh a parcel."""
    return f"{parcel} weighs 3 kg"


class Archive:
    """A plugin with one durable sink."""

    name = "archive"

    def __init__(self):
        self.events = []

    @hookimpl
    def ethos_sinks(self):
        return [self]

    async def write(self, events):
        self.events += events


async def fill(store, home):
    def opened(*replies, plugins=()):
        clerk = Personality(id="clerk", toolset=["weigh", "delegate_task"])
        model = ScriptedModel(*replies)
        return Runtime(model=model, personality=clerk, tools=[weigh], plugins=plugins, store=store, home=home)

    async with opened(
        [ThinkingChunk("Use the scale.", {"signature": "c2ln"}), call("weigh", parcel="P-1")],
        ["It weighs 3 kg.", Usage(input_tokens=90, output_tokens=9, cost_usd=0.25)],
        "Ann's parcel P-1 is 3 kg.",
        "On Monday.",
        call("delegate_task", task="Count the stamps"),
        "Twelve.",
        "Zwölf Briefmarken, 十二.",
        "Noted.",
        plugins=[Archive()],
    ) as runtime:
        post = runtime.session("post", tenant="acme")
        await post.ask(
            "How heavy is this parcel?", sender="ann", key="m1", attachments=[Attachment(PHOTO, "image/png")]
        )
        await post.compact()
        await post.ask("When does it leave?", sender="bob")
        await runtime.session("stamps", tenant="globex").ask("Stamps for my parcel?")
        await runtime.session("gone").ask("A private parcel")
        await runtime.delete_session("gone")
        await runtime.store.write_note(NoteKey(personality="clerk", tenant="acme"), "Closed on Sundays.\n")
        ann = NoteKey(personality="clerk", tenant="acme", sender="ann")
        await runtime.store.write_note(ann, "Lives in Lyon.\n")
        await runtime.store.write_note(ann, "Sends P-1.\n", append=True, session="post")
        await runtime.store.search("parcel", tenant="acme")

    # The sink has not seen what follows, and SQLite has not indexed it.
    async with opened("At nine.") as runtime:
        await runtime.session("late").ask("When does the parcel desk open?")
        lease, header = await runtime.store.acquire("cut-off"), {"session": "cut-off", "turn": "turn_1"}
        start = ToolStart(seq=2, call_id="call_1", tool="weigh", args={"parcel": "P-2"}, **header)
        await runtime.store.append(lease, Batch(events=[TurnStart(seq=1, text="Weigh P-2", **header), start]))
        await runtime.store.release(lease)


def main(fill, folder):
    with Postgres() as server, tempfile.TemporaryDirectory() as home:
        for name, store in {"sqlite": f"sqlite:{folder}/sqlite.db", "postgresql": server.url()}.items():
            asyncio.run(fill(store, home))
            export = ["sessions", "export", "--store", store, folder / f"{name}.jsonl"]
            subprocess.run([sys.executable, "-m", "ethos_runtime", *export], check=True)
        dump = [
            (server.bin / "initdb").resolve().with_name("pg_dump"),
            "--inserts",
            "--no-owner",
            "--schema=ethos",
            server.url(),
        ]
        lines = subprocess.check_output(dump, text=True).splitlines()
        # Only psql understands a line that starts with a backslash.
        statements = [line + "\n" for line in lines if line and not line.startswith(("--", "\\"))]
        (folder / "postgresql.sql").write_text("".join(statements))


if __name__ == "__main__":
    main(fill, Path(sys.argv[1]).absolute())
