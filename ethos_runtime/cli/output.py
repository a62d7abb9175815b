"""Writing to the terminal. Results go to stdout, everything else to stderr, and no text can drive the terminal."""

import json
import re
import sys

import click

from ..text import printable

_NOT_PLAIN = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


def say(text: str, *, end: str = "\n") -> None:
    """A result. A pipe gets it exactly; a terminal gets its control codes spelled out."""
    sys.stdout.write((printable(text) if sys.stdout.isatty() else text) + end)
    sys.stdout.flush()


def say_json(value: object) -> None:
    """One line, also for readers that take NEL or a Unicode separator for a line's end."""
    line = json.dumps(value, ensure_ascii=sys.stdout.isatty())
    say(line if line.isascii() else _NOT_PLAIN.sub(lambda match: f"\\u{ord(match[0]):04x}", line))


def note(text: str) -> None:
    click.echo(printable(text), err=True)
