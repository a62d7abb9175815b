"""Everything that is typed: messages, answers to questions, and keys pressed while a turn runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.styles import Style

from .draft import TypedText
from .screen import PROMPT, Completions

_STYLE = Style.from_dict({"you": "bold ansicyan", "question": "bold ansiyellow", "hint": "ansibrightblack"})


class Interrupted(Exception):
    """Ctrl-C at a prompt. A KeyboardInterrupt in a task would stop the whole event loop."""


class Keyboard:
    def __init__(self, history: Sequence[str]) -> None:
        self.completer = _Completer()
        self._input = create_input()
        # What is typed during a turn must never answer a question. It steers the turn, or waits for the next prompt.
        self.draft = TypedText()
        self.waiting = deque[str]()
        self._on_line: Callable[[], object] = lambda: None
        self._cancel: Callable[[], object] = lambda: None
        # Keys that nothing has acted on yet.
        self._early: list[KeyPress] = []
        self._messages = PromptSession[str](
            [("class:you", PROMPT)],
            input=self._input,
            style=_STYLE,
            history=InMemoryHistory(history),
            completer=self.completer,
            complete_while_typing=Condition(lambda: get_app().current_buffer.text.startswith("/")),
            key_bindings=_message_keys(),
            prompt_continuation=" " * len(PROMPT),
            enable_suspend=True,
            interrupt_exception=Interrupted,
        )

    async def message(self) -> str | None:
        store_typeahead(self._input, self._early)
        self._early, cursor = [], len(self.draft.before)
        try:
            with patch_stdout():
                return await self._messages.prompt_async(default=Document(self.draft.take(), cursor))
        except EOFError:
            return None
        finally:
            self._early = get_typeahead(self._input)

    async def answer(self, label: str) -> str:
        """Raises Interrupted for Ctrl-C or Ctrl-D."""
        prompt = PromptSession[str](
            [("class:question", label)],
            input=self._input,
            style=_STYLE,
            interrupt_exception=Interrupted,
            eof_exception=Interrupted,
        )
        self._take_keys()
        try:
            with patch_stdout():
                return await prompt.prompt_async(handle_sigint=False)
        finally:
            self._mark_pastes(True)
            self._early += get_typeahead(self._input)
            self._take_keys()

    @contextmanager
    def listening(self, cancel: Callable[[], object], on_line: Callable[[], object]) -> Iterator[None]:
        """In raw mode Ctrl-C is only a key, so it does not also kill sandbox workers and MCP servers.

        `on_line` is called when a line has joined `waiting`.
        """
        self._cancel, self._on_line = cancel, on_line
        with self._input.raw_mode(), self._input.attach(self._take_keys):
            self._mark_pastes(True)
            try:
                self._take_keys()
                yield
            finally:
                self._mark_pastes(False)

    def _take_keys(self) -> None:
        presses, self._early = [*self._early, *self._input.read_keys()], []
        for press in presses:
            if press.key == Keys.ControlC:
                self.draft.take()
                self.waiting.clear()
                self._early.clear()
                self._cancel()
            elif press.key == Keys.ControlD and not self.draft.text:
                self._early.append(press)  # it leaves the chat at the next prompt
            elif (line := self.draft.press(press)) and line.strip():
                self._messages.history.append_string(line)
                self.waiting.append(line)
                self._on_line()
        if self._input.closed:
            self._cancel()

    def _mark_pastes(self, on: bool) -> None:
        """Unless the terminal marks a paste, each of its lines would be a message."""
        output = self._messages.output
        (output.enable_bracketed_paste if on else output.disable_bracketed_paste)()
        output.flush()


def _message_keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter", filter=Condition(lambda: get_app().current_buffer.document.text_before_cursor.endswith("\\")))
    def continue_line(event: KeyPressEvent) -> None:
        event.current_buffer.delete_before_cursor()
        new_line(event)

    @keys.add("c-c", filter=Condition(lambda: bool(get_app().current_buffer.text)))
    def clear(event: KeyPressEvent) -> None:
        event.current_buffer.reset()

    return keys


class _Completer(Completer):
    def __init__(self) -> None:
        self.commands: Completions = {}
        self.workspace = "."
        self._paths = PathCompleter(get_paths=lambda: [self.workspace], expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        name, space, argument = document.text_before_cursor.partition(" ")
        if space and name in self.commands:
            for choice in self.commands[name][1]:
                if choice.startswith(argument):
                    yield Completion(choice, -len(argument))
        elif not space and (matches := [command for command in self.commands if name and command.startswith(name)]):
            for command in matches:
                yield Completion(command, -len(name), display_meta=self.commands[command][0])
        elif complete_event.completion_requested:
            word = document.get_word_before_cursor(WORD=True)
            yield from self._paths.get_completions(Document(word), complete_event)
