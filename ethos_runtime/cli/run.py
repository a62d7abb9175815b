"""ethos run"""

import sys

import click

from ..config.files import MAX_BYTES, decode_text
from ..events import event_to_dict
from ..runtime import Runtime
from .attachments import read_attachment
from .bookmarks import Bookmarks
from .options import chosen_session, with_runtime
from .output import note, say, say_json
from .phrases import why_unfinished, works_elsewhere
from .progress import Progress, approver, follow


@click.command()
@click.argument("prompt")
@click.option("-a", "--attach", "paths", metavar="FILE", multiple=True, help="Send this file too. Give it once a file.")
@click.option("-v", "--verbose", is_flag=True, help="Also show the tool calls that scripts make.")
@with_runtime("personality workspace model session sandbox config yes json")
async def command(
    runtime: Runtime, prompt: str, paths: tuple[str, ...], session: str | None, yes: bool, as_json: bool, verbose: bool
) -> int:
    """Send PROMPT (or - for stdin) and print the answer. With --json, print every event as a line instead."""
    if prompt == "-":
        prompt = decode_text(sys.stdin.buffer.read(MAX_BYTES + 1), "The prompt")
    files = [read_attachment(path, runtime.config.sessions.max_attachments_mb) for path in paths]
    handle = chosen_session(runtime, session)
    # A setup problem is exit status 2, not a failed turn.
    profile = await handle.profile()
    runtime.model(profile.personality)
    await runtime.policy(profile.personality)
    if profile.workspace != runtime.workspace:
        note(f"  · {works_elsewhere(profile.workspace)}")

    progress = Progress(verbose=verbose)
    chosen = click.get_current_context().params
    Bookmarks(runtime).keep(handle.id, chosen["personality"], chosen["model"])
    async with handle.turn(prompt, approve=approver(yes), attachments=files) as turn:
        await follow(turn, (lambda event: say_json(event_to_dict(event))) if as_json else progress.show)
    if session is None and sys.stderr.isatty():
        note(f"  · carry on with: ethos chat -c, or ethos run -s {handle.id}")
    if turn.result.status != "completed":
        note(f"ethos: {why_unfinished(turn.result, handle.id)}")
        return 1
    if not as_json:
        say(turn.result.text)
    return 0
