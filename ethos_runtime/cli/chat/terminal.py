"""The chat's screen in a terminal. What is finished scrolls; beneath it, what is still changing is redrawn."""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from textwrap import indent

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from ...concurrency import stop
from ...events import ApprovalResult, Event, MessageEvent, Notice, Steer, TextDelta, ThinkingDelta, ToolEnd, TurnEnd
from ...text import printable
from ...tools import Approval, ToolCall
from ...tools.held_calls import Pending
from ..phrases import count, one_line
from ..preview import Preview, preview
from ..progress import Progress, choices, decision
from .answer import LiveAnswer
from .keyboard import Interrupted, Keyboard
from .screen import PROMPT, Completions, Steering

_THEME = Theme({"markdown.label": "bold green", "markdown.code": "cyan", "markdown.h1": "bold underline"})
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.08
_RECALLED_CHARS = 1500
# Of what is typed during a turn: the waiting lines that are shown, and the characters on each side of the cursor.
_SHOWN_LINES, _SHOWN_CHARS = 3, 100


class Terminal:
    def __init__(self, history: Sequence[str]) -> None:
        self._console = Console(theme=_THEME, markup=False, highlight=False, emoji=False)
        self._keyboard = Keyboard(history)
        self._answer = LiveAnswer(self._console)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        # Held while a question is open, so that nothing prints over it.
        self._floor = asyncio.Lock()
        self._cancel: Callable[[], object] = lambda: None
        self._inner_calls = 0
        self._thinking = False
        for handler in logging.getLogger("ethos_runtime").handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.setStream(_CurrentStderr())

    def offer(self, completions: Completions, workspace: str) -> None:
        self._keyboard.completer.commands, self._keyboard.completer.workspace = completions, workspace

    def greet(self, title: str) -> None:
        self._console.print(Text.assemble(("ethos", "markdown.label"), "  ", printable(title)))
        self._console.print(Text("/help lists commands and keys. Ctrl-C cancels a turn, and Ctrl-D leaves.", "dim"))

    async def read(self) -> str | None:
        self._console.line()
        if self._keyboard.waiting:
            self._console.print(_said(line := self._keyboard.waiting.popleft()))
            return line
        while True:
            try:
                return await self._keyboard.message()
            except Interrupted:
                self.tell("Ctrl-D or /exit leaves the chat.")

    @asynccontextmanager
    async def working(self, progress: Progress, cancel: Callable[[], object], steer: Steering) -> AsyncIterator[None]:
        self._cancel, self._inner_calls, self._thinking = cancel, 0, False
        offers: list[asyncio.Task[None]] = []
        in_order = asyncio.Lock()

        async def offer_lines() -> None:
            """No line overtakes one that has to wait."""
            waiting = self._keyboard.waiting
            async with in_order:
                while waiting and await steer(line := waiting[0]):
                    if waiting and waiting[0] is line:  # Ctrl-C may have dropped it meanwhile
                        waiting.popleft()

        with self._keyboard.listening(cancel, lambda: offers.append(asyncio.create_task(offer_lines()))):
            self._start_drawing()
            animation = asyncio.create_task(self._animate(progress))
            try:
                yield
            finally:
                await stop([animation])
                self._stop_drawing()
        await asyncio.gather(*offers)

    async def show(self, event: Event, progress: Progress) -> None:
        async with self._floor:
            self._thinking = isinstance(event, ThinkingDelta)
            match event:
                case TextDelta():
                    self._answer.add(event.text)
                    return
                case MessageEvent():
                    self._end_answer(event.text)
                    return
                case TurnEnd() | Notice(kind="retry" | "fallback"):
                    self._end_answer()
                case Steer():
                    self._console.print(_said(event.text))
                case ToolEnd():
                    self._inner_calls = self._inner_calls + 1 if event.parent_id else 0
                case ApprovalResult(cause="timeout"):
                    self.tell("No answer came in time, so the call was denied.")
            if line := progress.line(event):
                self._console.print(_chip(line, faint=event.audience == "internal"))

    def recall(self, asked: str, answered: str) -> None:
        self._console.print(Text.assemble("\n", (PROMPT, "bold cyan"), one_line(asked, 300)))
        self._end_answer(answered if len(answered) <= _RECALLED_CHARS else answered[:_RECALLED_CHARS] + "…")

    def tell(self, text: str, *, problem: bool = False) -> None:
        self._console.print(_margin(Text(printable(text), "red" if problem else "dim")))

    def table(self, rows: Sequence[tuple[str, str]]) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="cyan", no_wrap=True)
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        self._console.print(_margin(table))

    def quote(self, part: Preview) -> None:
        self._console.print(_quoted(self._console, part))

    async def approver(self, call: ToolCall | Pending, reason: str) -> Approval:
        shown = [_quoted(self._console, part) for part in preview(call)]
        typed = await self._ask(reason, shown, choices(call), "  Allow? ")
        return decision(typed)

    async def clarifier(self, question: str, options: Sequence[str]) -> str:
        numbered = {str(number): option for number, option in enumerate(options, 1)}
        shown = [Text.assemble((f"    {key}. ", "cyan"), one_line(option, 500)) for key, option in numbered.items()]
        hint = "Type a number, or an answer of your own" if options else ""
        typed = (await self._ask(question, shown, hint, "  Answer: ")).strip()
        return numbered.get(typed, typed)

    async def _ask(self, heading: str, shown: Iterable[RenderableType], hint: str, label: str) -> str:
        async with self._floor:
            self._stop_drawing()
            try:
                title = Text.assemble(("  ? ", "bold yellow"), (indent(printable(heading), "    ").lstrip(), "bold"))
                self._console.print(Group(title, *shown, *([_margin(Text(hint, "dim"))] if hint else [])))
                return await self._keyboard.answer(label)
            except Interrupted:
                self._cancel()
            finally:
                self._start_drawing()
        return await asyncio.Future[str]()  # the turn's cancel ends this wait

    def _start_drawing(self) -> None:
        self._live = Live(Text(), console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def _stop_drawing(self) -> None:
        self._live.update(Text(), refresh=True)
        self._live.stop()

    def _end_answer(self, whole: str | None = None) -> None:
        if lines := self._answer.finish(whole):
            self._live.update(Text())
            self._console.print(Group(*lines))

    async def _animate(self, progress: Progress) -> None:
        began = time.monotonic()
        while True:
            async with self._floor:
                now = time.monotonic()
                finished = self._answer.take_finished()
                # What has scrolled off the top cannot be redrawn, so a tall block shows its end until it is finished.
                typed = self._typed()
                visible = self._answer.unfinished()[-max(1, self._console.height - 3 - len(typed)) :]
                self._live.update(Group(*visible, self._status(progress, now - began), *typed), refresh=not finished)
                if finished:
                    self._console.print(Group(*finished))
            # A block that is slow to draw is drawn less often, and leaves the loop free to read the stream.
            await asyncio.sleep(max(_FRAME_SECONDS, (time.monotonic() - now) * 4))

    def _typed(self) -> list[Text]:
        """The rows beneath the status: the lines that wait, and the one that is being typed."""
        waiting, draft = list(self._keyboard.waiting)[-_SHOWN_LINES:], self._keyboard.draft
        rows = [Text(f"  next: {one_line(line, 200)}", "dim", no_wrap=True, overflow="ellipsis") for line in waiting]
        if draft.text:
            before, after = (
                printable(part).replace("\n", "↵")
                for part in (draft.before[-_SHOWN_CHARS:], draft.after[:_SHOWN_CHARS])
            )
            before = f"…{before}" if len(draft.before) > _SHOWN_CHARS else before
            line = Text.assemble((PROMPT, "bold cyan"), before, (after[:1] or " ", "reverse"), after[1:])
            rows += line.wrap(self._console, self._console.width, overflow="fold")
        return rows

    def _status(self, progress: Progress, seconds: float) -> Text:
        running = [label for call_id, label in progress.running.items() if "#" not in call_id]
        doing = ", ".join(running) or ("thinking" if self._thinking else "working")
        calls = f" · {count(self._inner_calls, 'call')}" if running and self._inner_calls else ""
        frame = _SPINNER[int(seconds / _FRAME_SECONDS) % len(_SPINNER)]
        status = (f"{doing}{calls} · {seconds:.0f}s · Ctrl-C cancels", "dim")
        return Text.assemble((f"  {frame} ", "cyan"), status, no_wrap=True, overflow="ellipsis")


class _CurrentStderr:
    """The prompt and the live area each stand in for sys.stderr, to print above themselves and not across."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


def _said(text: str) -> Text:
    return Text.assemble((PROMPT, "bold cyan"), printable(text).replace("\n", "\n" + " " * len(PROMPT)))


def _chip(line: str, *, faint: bool) -> Text:
    text = Text(printable(line), "dim" if faint or line.startswith("  ·") else "")
    text.highlight_regex(r"^ +(#\d+ )?✓", "green")
    text.highlight_regex(r"^ +(#\d+ )?✗", "red")
    text.highlight_regex(r" \d+\.\ds( .*)?$", "dim")
    return text


def _margin(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)


def _quoted(console: Console, part: Preview) -> Group:
    """Every row gets the bar, wrapped ones too, so that no text in a call can pass for the chat's own."""
    code = Syntax("", part.syntax, theme="ansi_dark").highlight(part.text)
    code.remove_suffix("\n")
    rows = code.wrap(console, max(10, console.width - 4), justify="default", overflow="fold", no_wrap=False)
    return Group(*(Text.assemble(("  │ ", "yellow"), row) for row in rows))
