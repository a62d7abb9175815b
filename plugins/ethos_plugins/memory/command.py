"""ethos memory"""

import asyncio
import tempfile
from collections.abc import Callable
from typing import Any

import attrs
import click

from ethos_runtime import EthosError, Runtime
from ethos_runtime.commands import chosen_session, note, say, say_json, with_runtime
from ethos_runtime.config import structure
from ethos_runtime.store import NoteKey
from ethos_runtime.tools import place_of_project, place_of_session

from .settings import Settings

_SESSIONS_CHECKED = 1000


def _choosing_a_note(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--tenant", metavar="ID", help="Needed for the note of a tenant."),
        click.option("--project", is_flag=True, help="The note that the terminal keeps for the workspace."),
        click.option("-s", "--session", metavar="ID", help="This session's note."),
        click.option("--sender", metavar="ID", help="This sender's note. Default: the shared note."),
    ):
        command = option(command)
    return command


async def _key(runtime: Runtime, sender: str | None, session: str | None, project: bool, tenant: str | None) -> NoteKey:
    if (sender is not None) + (session is not None) + project > 1:
        raise click.UsageError("--sender, --session and --project each choose a note. Give one of them.")
    if session is None:
        place = place_of_project(runtime.workspace) if project else None
        key = NoteKey(personality=runtime.personality().id, tenant=tenant, sender=sender, place=place)
        if tenant is None and not project:
            await _check_no_tenant_is_meant(runtime, key)
        return key
    if (found := await runtime.session_info(session)) is None:
        raise EthosError(f"There is no session {session!r}. See `ethos sessions list`.")
    personality = (await chosen_session(runtime, session).profile()).personality
    return NoteKey(personality=personality.id, tenant=found.tenant, place=place_of_session(session))


async def _check_no_tenant_is_meant(runtime: Runtime, key: NoteKey) -> None:
    """A note is one tenant's or none's, so without this an operator could edit one that no session reads."""
    readers = await runtime.sessions(personality=key.personality, sender=key.sender, limit=_SESSIONS_CHECKED)
    if not (tenants := sorted({one.tenant for one in readers if one.tenant is not None})):
        return
    advice = f"Each tenant has its own notes. Pass one with --tenant, such as {', '.join(tenants[:5])}."
    if all(one.tenant is not None for one in readers) and not await runtime.store.read_note(key):
        raise click.UsageError(advice)
    note(f"This is the note of the sessions that have no tenant. {advice}")


@click.group()
def command() -> None:
    """Show and edit a personality's memory notes."""


@command.command()
@_choosing_a_note
@with_runtime("personality workspace config json")
async def show(runtime: Runtime, as_json: bool, **chosen: Any) -> None:
    """Print a note."""
    key = await _key(runtime, **chosen)
    text = await runtime.store.read_note(key)
    if as_json:
        say_json(attrs.asdict(key) | {"text": text})
    elif text:
        say(text, end="")
    else:
        note(f"This note of {key.personality} is empty. Write it with `ethos memory edit`.")


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), required=False)
@_choosing_a_note
@with_runtime("personality workspace config")
async def edit(runtime: Runtime, file: str | None, **chosen: Any) -> None:
    """Open a note in $EDITOR, or replace it with FILE (- for standard input)."""
    key = await _key(runtime, **chosen)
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
    await runtime.store.write_note(key, text, session=chosen["session"])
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
