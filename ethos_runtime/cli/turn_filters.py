"""The flags that choose turns by how they ended and by their metadata."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

import click

from ..errors import Cause
from ..events import Status

Command = TypeVar("Command", bound=Callable[..., Any])


def turn_filters(command: Command) -> Command:
    """Give a command `status`, `cause` and `metadata`, as `runtime.turns` takes them."""
    status = click.option("--status", type=click.Choice(get_args(Status)), help="Only turns that ended so.")
    cause = click.option(
        "--cause", metavar="CAUSE", type=click.Choice(get_args(Cause)), help="Only turns with this, such as step_limit."
    )
    metadata = click.option(
        "--metadata", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="Only turns with this. Repeat for more."
    )
    return status(cause(metadata(command)))


def _pairs(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not of the form KEY=VALUE, such as rating=down.")
        if pairs.setdefault(key, value) != value:
            raise click.BadParameter(f"A turn has one value for {key!r}, so none could have both. Give one.")
    return pairs or None
