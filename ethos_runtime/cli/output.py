"""Writing to the terminal. Results go to stdout, everything else to stderr, and no text can drive the terminal."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from ..text import as_one_line, printable


def say(text: str, *, end: str = "\n") -> None:
    """A result. A pipe gets it exactly; a terminal gets its control codes spelled out."""
    sys.stdout.write((printable(text) if sys.stdout.isatty() else text) + end)
    sys.stdout.flush()


def say_json(value: object) -> None:
    """Print a value to stdout as JSON."""
    say(as_one_line(json.dumps(value, ensure_ascii=sys.stdout.isatty())))


def note(text: str) -> None:
    """Tell the user something on stderr, which leaves stdout to results."""
    click.echo(printable(text), err=True)


@contextmanager
def private_file(file: str) -> Iterator[BinaryIO]:
    """A place for users' words, where - is stdout. Only its owner can read it, and it replaces a file once whole."""
    if file == "-":
        yield sys.stdout.buffer
        sys.stdout.flush()
    elif os.path.exists(file) and not os.path.isfile(file):  # a pipe or a device
        with open(file, "wb") as output:
            yield output
    else:
        path = Path(file).resolve()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder, open(Path(folder, "draft"), "wb") as output:
            os.fchmod(output.fileno(), 0o600)
            yield output
            output.flush()
            os.fsync(output.fileno())
            os.replace(output.name, path)
