"""Runs the command that prints a secret, and runs it again when that value is old or has been refused."""

import asyncio
import logging
import math
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol
from weakref import WeakSet

from .errors import ConfigError

_TIMEOUT_SECONDS = 30
_PAUSE_AFTER_FAILURE_SECONDS = 30
_MAX_CHARS = 65_536
_SHOWN_ERROR_CHARS = 300

log = logging.getLogger("ethos_runtime")


class SecretListener(Protocol):
    def add_values(self, values: Sequence[str]) -> None: ...


class SecretCommand:
    """One secret's command. Callers that need a new value at the same time share one run, from any thread or loop."""

    def __init__(self, arguments: Sequence[str], refresh_s: float | None) -> None:
        self._arguments, self._refresh_s = arguments, refresh_s or math.inf
        # All that it has printed. An old key may still work, so none is forgotten.
        self.values: list[str] = []
        self._listeners: WeakSet[SecretListener] = WeakSet()
        self._current: str | None = None
        self._good_until = 0.0
        self._run: Future[str] | None = None
        self._lock = threading.Lock()

    def tell(self, listener: SecretListener) -> None:
        """Give the listener every value so far, and each later one before any caller gets it."""
        with self._lock:
            self._listeners.add(listener)
            listener.add_values(self.values)

    def value(self) -> str:
        found = self._value_or_run(None)
        return found if isinstance(found, str) else found.result()

    async def fetch(self, refused: str | None) -> str:
        found = self._value_or_run(refused)
        return found if isinstance(found, str) else await asyncio.wrap_future(found)

    def _value_or_run(self, refused: str | None) -> str | Future[str]:
        with self._lock:
            if refused == self._current:
                self._current = None
            # By the wall clock, since a key also grows old while the machine sleeps.
            if self._current and time.time() < self._good_until:
                return self._current
            if self._run is None:
                self._run = Future()
                self._run.set_running_or_notify_cancel()  # so that one caller's cancel does not end it for the others
                threading.Thread(target=self._refresh, args=[self._run], name="ethos-secret", daemon=True).start()
            return self._run

    def _refresh(self, run: Future[str]) -> None:
        try:
            value = self._output()
        except ConfigError as error:
            with self._lock:
                self._run, earlier = None, self._current
                self._good_until = time.time() + min(self._refresh_s, _PAUSE_AFTER_FAILURE_SECONDS)
            if earlier is None:
                return run.set_exception(error)
            log.warning("%s Its earlier value is used meanwhile.", error)
            return run.set_result(earlier)
        with self._lock:
            if value not in self.values:
                self.values.append(value)
                for listener in self._listeners:
                    listener.add_values([value])
            self._run, self._current, self._good_until = None, value, time.time() + self._refresh_s
        return run.set_result(value)

    def _output(self) -> str:
        program, *rest = self._arguments
        try:
            # Not in the working folder, from which `python -c` would load code that a model can write.
            done = subprocess.run(
                [os.path.expanduser(program), *rest],
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,  # so that it cannot prompt on the terminal
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not end within {_TIMEOUT_SECONDS} s") from None
        except (OSError, ValueError) as error:
            raise self._failure(f"cannot be started ({getattr(error, 'strerror', error)})") from None
        value = done.stdout.decode("utf-8-sig", errors="replace").strip()
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            for secret in filter(None, (value, *self.values)):
                said = said.replace(secret, "[masked]")
            said = " ".join(said.split())[-_SHOWN_ERROR_CHARS:]
            raise self._failure(f"ended with status {done.returncode}" + (f" ({said})" if said else ""))
        if not 0 < len(value) <= _MAX_CHARS:
            raise self._failure(f"printed over {_MAX_CHARS:,} characters" if value else "printed nothing")
        return value

    def _failure(self, cause: str) -> ConfigError:
        """Only the program is named, since its arguments may hold another secret."""
        return ConfigError(f"A secret's command, {self._arguments[0]}, {cause}. Check that it works in a terminal.")
