"""Runs `ethos` in a pseudo-terminal, and reads the screen as a person would see it."""

import asyncio
import os
import subprocess
import sys
import termios
from functools import cached_property

import pyte

from tests.support.machine import eventually

ENTER, CTRL_C, CTRL_D, ALT_ENTER, TAB, UP = "\r", "\x03", "\x04", "\x1b\r", "\t", "\x1b[A"
# Taking the terminal in a program of its own avoids running Python between fork and exec.
_START = "import os; os.login_tty(0); from ethos_runtime.cli import main; main()"


class Terminal:
    def __init__(self, *arguments, cwd, env, rows=24, columns=100):
        self.raw = b""
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (rows, columns))
        self._screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._screen.write_process_input = self.type  # answers a request for the cursor's position
        self._stream = pyte.ByteStream(self._screen)
        inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
        size = {"TERM": "xterm-256color", "COLUMNS": str(columns), "LINES": str(rows), "PYTHONUTF8": "1"}
        command = [sys.executable, "-c", _START, *arguments]
        self.process = subprocess.Popen(
            command, stdin=slave, stdout=slave, stderr=slave, cwd=cwd, env=inherited | size | env
        )
        self._slave = slave

    async def __aenter__(self):
        asyncio.get_running_loop().add_reader(self._master, self._take_output)
        return self

    async def __aexit__(self, *_):
        asyncio.get_running_loop().remove_reader(self._master)
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)
        assert b"Traceback" not in self.raw, self.text

    @cached_property
    def text(self):
        """The scrollback and then the screen. It is slow to read, so it is kept until more output comes."""
        columns = range(self._screen.columns)
        scrolled = ["".join(row[column].data for column in columns) for row in self._screen.history.top]
        return "\n".join(line.rstrip() for line in [*scrolled, *self._screen.display]).strip()

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    def type(self, keys):
        os.write(self._master, keys.encode())

    async def shows(self, wanted):
        await self._until(lambda: wanted in self.text, wanted)

    async def asks(self, prompt="you >"):
        """Wait until the last line on the screen is this prompt."""
        await self._until(lambda: self.text.rpartition("\n")[2].strip() == prompt, prompt)

    async def send(self, line, until="you >"):
        """Type a line, wait for the next prompt, and give what appeared in between."""
        before = self.text
        self.type(line + ENTER)
        await self._until(lambda: self.text.count("\n") > before.count("\n"), "a new line")
        await self.asks(until)
        return self.text[len(before) :]

    async def exit_status(self):
        await self._until(lambda: self.process.poll() is not None, "the end")
        return self.process.returncode

    async def _until(self, check, wanted):
        try:
            await eventually(check)
        except AssertionError:
            raise AssertionError(f"Waited for {wanted!r}. The screen:\n{self.text}") from None

    def _take_output(self):
        data = os.read(self._master, 1 << 16)
        self.raw += data
        self._stream.feed(data)
        vars(self).pop("text", None)
