"""The limits on one script's files. They do not count as tool calls."""

from ...sandbox.guest.local_tree import MAX_CHANGED_FILES
from ...tools import ToolError

MAX_FILES = MAX_CHANGED_FILES
MAX_ENTRIES = 200_000
MAX_BYTES = 1_000_000_000
# A script that keeps asking about names that are not there is not going to stop.
MAX_QUESTIONS = 500_000
# A longer name counts as several questions, since the host remembers names.
CHARS_PER_QUESTION = 200


class Allowance:
    """What is left of one limit."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit, self._what, self._used = limit, what, 0

    @property
    def left(self) -> int:
        return self._limit - self._used

    def spend(self, amount: int = 1) -> None:
        if self._used + amount > self._limit:
            message = f"One script may {self._what.format(f'{self._limit:,}')}. Split the work across scripts."
            raise ToolError("too_large", message)
        self._used += amount
