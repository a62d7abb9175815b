"""ethos script"""

from pathlib import Path
from typing import Any

import click

from ..config.files import MAX_BYTES, decode_text
from ..runtime import Runtime
from ..script.skills import RUNTIMES
from .options import with_runtime
from .single_call import call_and_print


@click.command()
@click.argument("file")
@click.argument("argv", metavar="[ARGS]...", nargs=-1)
@click.option("--runtime", "language", type=click.Choice(["python", "js", "bash"]), help="Default: by file name.")
@click.option("--timeout-ms", type=click.IntRange(min=1), help="At most 300000.")
@click.option("--max-calls", type=click.IntRange(min=1), help="Raise the cap of 50 tool calls.")
@click.option("--write/--dry-run", default=None, help="A dry run lists the changes to files, and applies none.")
@click.option("--files", multiple=True, metavar="GLOB", help="Copy files in before the start. It is seldom needed.")
@click.option("--package", "packages", multiple=True, metavar="NAME", help="Install a package for the script.")
@click.option("--keep", is_flag=True, help="Use the kept namespace, which ends with this command.")
@click.option("-v", "--verbose", is_flag=True, help="Show each of the script's tool calls.")
@with_runtime("personality workspace session sandbox config yes json")
async def command(runtime: Runtime, file: str, argv: tuple[str, ...], language: str | None, **rest: Any) -> int:
    """Run FILE (or - for stdin) as one run_code call, and print what a model would get.

    On a terminal, a failure is shown as plain lines in place of JSON.

    FILE may also be a skill's script, as <skill>/scripts/x.py. Put -- before ARGS that start with a dash.
    """
    args = {
        "runtime": language or RUNTIMES.get(Path(file).suffix.lower(), "python"),
        **await _source(runtime, file),
        "args": list(argv) or None,
        "files": list(rest.pop("files")) or None,
        "packages": list(rest.pop("packages")) or None,
        "write": rest.pop("write"),
        **{name: rest.pop(name) or None for name in ("timeout_ms", "max_calls", "keep")},
    }
    return await call_and_print(runtime, "run_code", args, **rest)


async def _source(runtime: Runtime, file: str) -> dict[str, str]:
    """A file on disk comes before a skill's script of the same name."""
    try:
        with click.open_file(file, "rb") as stream:
            return {"code": decode_text(stream.read(MAX_BYTES + 1), "<stdin>" if file == "-" else file)}
    except OSError as error:
        if any(file.startswith(f"{skill.name}/") for skill in await runtime.session().skills()):
            return {"script": file}
        raise click.BadParameter(f"{file!r}: {error.strerror}", param_hint="'FILE'") from None
