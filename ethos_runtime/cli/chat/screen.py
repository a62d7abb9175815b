"""What a chat needs of its screen, and the screen for pipes."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from textwrap import indent
from typing import Protocol

from ...events import Event, MessageEvent
from ...text import printable
from ...tools import Clarifier
from ..output import note, say
from ..preview import Preview
from ..progress import AskApproval, Progress, approver
from ..stdin import Lines

PROMPT = "you > "
ANSWER = "ethos > "

# For each command, its description and what may follow it.
Completions = Mapping[str, tuple[str, Sequence[str]]]
# Offers a line to the running turn, and says whether the turn took it.
Steering = Callable[[str], Awaitable[bool]]


class Screen(Protocol):
    @property
    def approver(self) -> AskApproval | None: ...

    @property
    def clarifier(self) -> Clarifier | None: ...

    def greet(self, title: str) -> None: ...

    def offer(self, completions: Completions, workspace: str) -> None: ...

    async def read(self) -> str | None:
        """The next message, or None when the user leaves."""

    def working(
        self, progress: Progress, cancel: Callable[[], object], steer: Steering
    ) -> AbstractAsyncContextManager[None]:
        """Entered while a turn runs. A line that `steer` does not take is the next that `read` gives."""

    async def show(self, event: Event, progress: Progress) -> None: ...

    def recall(self, asked: str, answered: str) -> None:
        """Show the last exchange of a session that is taken up again."""

    def tell(self, text: str, *, problem: bool = False) -> None:
        """Something from the chat itself, and not from the model."""

    def table(self, rows: Sequence[tuple[str, str]]) -> None: ...

    def quote(self, part: Preview) -> None:
        """A diff or a list, marked so that none of its lines can pass for the chat's own."""


class Plain:
    """One message a line. Whole answers go to stdout and all else to stderr, with no styling."""

    clarifier = None

    def __init__(self) -> None:
        self.approver = approver(yes=False)
        self._lines = Lines()

    def greet(self, title: str) -> None:
        if sys.stdin.isatty():
            note(title)

    def offer(self, completions: Completions, workspace: str) -> None:
        pass

    async def read(self) -> str | None:
        if sys.stdin.isatty():
            print(PROMPT, end="", file=sys.stderr, flush=True)
        return await self._lines.read()

    @asynccontextmanager
    async def working(self, progress: Progress, cancel: Callable[[], object], steer: Steering) -> AsyncIterator[None]:
        yield

    async def show(self, event: Event, progress: Progress) -> None:
        if isinstance(event, MessageEvent) and event.final:
            say(printable(ANSWER + event.text))  # spelled out even for a pipe, which often ends at a terminal
        else:
            progress.show(event)

    def recall(self, asked: str, answered: str) -> None:
        pass

    def tell(self, text: str, *, problem: bool = False) -> None:
        note(text)

    def table(self, rows: Sequence[tuple[str, str]]) -> None:
        width = max(len(name) for name, _ in rows)
        say(printable("\n".join(f"{name:<{width}}  {text}".rstrip() for name, text in rows)))

    def quote(self, part: Preview) -> None:
        note(indent(part.text, "  │ ", lambda _: True))
