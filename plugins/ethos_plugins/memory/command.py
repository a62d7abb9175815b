"""ethos memory"""

import asyncio
import tempfile

import click

from ethos_runtime import EthosError, Runtime
from ethos_runtime.commands import note, say, say_json, with_runtime
from ethos_runtime.config import structure
from ethos_runtime.store import NoteKey

from .settings import Settings

_sender = click.option("--sender", metavar="ID", help="This sender's note. Default: the shared note.")
_tenant = click.option("--tenant", metavar="ID", help="Default: no tenant.")


@click.group()
def command() -> None:
    """Show and edit a personality's memory notes."""


@command.command()
@_sender
@_tenant
@with_runtime("personality config json")
async def show(runtime: Runtime, sender: str | None, tenant: str | None, as_json: bool) -> None:
    """Print a note."""
    key = NoteKey(personality=runtime.personality().id, tenant=tenant, sender=sender)
    text = await runtime.store.read_note(key)
    if as_json:
        say_json({"personality": key.personality, "tenant": tenant, "sender": sender, "text": text})
    elif text:
        say(text, end="")
    else:
        note(f"This note of {key.personality} is empty. Write it with `ethos memory edit`.")


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), required=False)
@_sender
@_tenant
@with_runtime("personality config")
async def edit(runtime: Runtime, file: str | None, sender: str | None, tenant: str | None) -> None:
    """Open a note in $EDITOR, or replace it with FILE (- for standard input)."""
    key = NoteKey(personality=runtime.personality().id, tenant=tenant, sender=sender)
    limit = structure(runtime.config.plugins.get("memory", {}), Settings).max_note_chars
    before = await runtime.store.read_note(key)
    edited = _read(file, limit + 1) if file else await asyncio.to_thread(click.edit, before, extension=".md")
    if edited is None:
        return note("The note was not changed.")
    text = f"{edited.rstrip()}\n" if edited.strip() else ""

    problem = None
    if max(len(edited), len(text)) > limit:
        problem = (
            f"A note holds at most {limit} characters. Shorten it, or raise max_note_chars under [plugins.memory]."
        )
    elif (now := await runtime.store.read_note(key)).startswith(before):
        text += now[len(before) :]  # what the agent added while the editor was open
    else:
        problem = "The note was rewritten while you edited it. Compare yours with `ethos memory show`."
    if problem:
        raise EthosError(problem if file else f"{problem} Your text is in {_keep(edited)}.")
    await runtime.store.write_note(key, text)
    return note(f"Saved {len(text)} characters.")


def _read(file: str, chars: int) -> str:
    try:
        with click.open_file(file, encoding="utf-8") as stream:
            text: str = stream.read(chars)
    except UnicodeDecodeError:
        raise click.UsageError(f"{file} is not UTF-8 text. Convert it and try again.") from None
    return text


def _keep(text: str) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="ethos-note-", suffix=".md", delete=False) as file:
        file.write(text)
    return file.name
