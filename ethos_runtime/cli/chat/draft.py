"""The line that is typed while a turn runs, when no prompt is open to edit it."""

import re

from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys


class TypedText:
    """A text with a cursor, which lies between `before` and `after`."""

    def __init__(self) -> None:
        self.before = self.after = ""
        self._after_escape = False

    @property
    def text(self) -> str:
        return self.before + self.after

    def take(self) -> str:
        text, self.before, self.after = self.text, "", ""
        return text

    def press(self, press: KeyPress) -> str | None:
        """The finished line, if this key ends one."""
        with_alt, self._after_escape = self._after_escape, press.key == Keys.Escape
        match press.key:
            case Keys.Enter | Keys.ControlJ if with_alt or self.before.endswith("\\"):
                self.before = (self.before if with_alt else self.before[:-1]) + "\n"
            case Keys.Enter | Keys.ControlJ:
                return self.take()
            case Keys.BracketedPaste:
                self.before += re.sub(r"\r\n?", "\n", press.data)
            case Keys.Backspace:
                self.before = self.before[:-1]
            case Keys.Delete:
                self.after = self.after[1:]
            case Keys.ControlW:
                self.before = "".join(re.findall(r"\s+|\S+", self.before.rstrip())[:-1])
            case Keys.ControlU:
                self.before = ""
            case Keys.Left:
                self._move_to(len(self.before) - 1)
            case Keys.Right:
                self._move_to(len(self.before) + 1)
            case Keys.Home | Keys.ControlA:
                self._move_to(0)
            case Keys.End | Keys.ControlE:
                self._move_to(len(self.text))
            case character if not isinstance(character, Keys):
                self.before += character
        return None

    def _move_to(self, position: int) -> None:
        text, position = self.text, max(0, position)
        self.before, self.after = text[:position], text[position:]
