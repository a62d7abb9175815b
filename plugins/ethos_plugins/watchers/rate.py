"""A ceiling on how fast one session makes calls."""

import math
import time
from collections import deque

from ethos_runtime import ToolCall, Verdict


class RateRule:
    name = "rate"
    only_calls = True

    def __init__(self, limit: int, window_s: float) -> None:
        self._limit, self._window_s = limit, window_s

    def before_call(self, call: ToolCall) -> Verdict | None:
        if (allowed := call.state.get(self)) is None:
            allowed = call.state[self] = deque(maxlen=self._limit)
        now = time.monotonic()
        if len(allowed) == self._limit and (wait := allowed[0] + self._window_s - now) > 0:
            return Verdict.deny(
                f"This session may make {self._limit} tool calls in {self._window_s:g} s. "
                f"The next is allowed in {math.ceil(wait)} s."
            )
        allowed.append(now)
        return None
