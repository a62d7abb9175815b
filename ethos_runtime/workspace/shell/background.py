"""A background command, whose whole state is three files, so that any process can follow or stop it.

Its processes inherit a lock on the log. That tells whether any is alive, where a process id could have been reused.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...text import clip, to_json
from ...tools import ToolError
from ...tools.files.confinement import Workspace
from ..content import read_bytes
from .launch import Launch, signal_group
from .state import paths_like, state_folder

_ID = r"mon_[0-9a-f]{8}"
_GRACE_SECONDS = 0.4
_MAX_RECORD_BYTES = 2_000_000
_RECORD_FIELDS = {"pid": int, "command": str, "cwd": str, "started_ns": int}
_MAX_LOG_BYTES = 256 * 1024 * 1024
# The outer shell outlives the command, to record how it ended. It also watches the log's size, since the host may be
# gone by then.
_WRAPPER = """
while sleep 1 && kill -0 $$ && size=$(wc -c < "$2"); do
    [ $size -le $3 ] || {{ printf '\\n[killed: the log is over %s bytes]\\n' $3 >> "$2"; kill -s KILL 0; }}
done > /dev/null &
{run} > "$1"
kill $!
"""
# A pipe or `ulimit -f` would change how the command runs. Descriptor 9 keeps the lock in a child that redirects its
# output.
_ON_THE_HOST = _WRAPPER.format(run='(shift 3; exec "$@" 2>&1 9>&1); echo $?')
# A confined command gets a pipe. With the log itself it could drop the lock, and so could no longer be stopped.
_CONFINED = _WRAPPER.format(
    run='exec 4>&1; code=$(shift 3; { { "$@" 2>&1 3>&- 4>&-; echo $? >&3; } | cat >&4; } 3>&1); echo $code'
)


class Monitor:
    def __init__(self, folder: Path, id: str, record: dict[str, Any]) -> None:
        self.id, self.record = id, record
        self._metadata, self._log, self._status = (folder / f"{id}.{kind}" for kind in ("json", "log", "exit"))

    @classmethod
    def start(cls, files: Workspace, tenant: str | None, command: str, cwd: str, launch: Launch) -> Monitor:
        wrapper = _CONFINED if files.options.shell == "confined" else _ON_THE_HOST
        record = {"command": command, "cwd": files.display(cwd), "started_ns": time.time_ns()}
        monitor = cls(state_folder(files, tenant, create=True), f"mon_{os.urandom(4).hex()}", record)
        log = os.open(monitor._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(log, fcntl.LOCK_EX)
            process = subprocess.Popen(
                ["sh", "-c", wrapper, "sh", monitor._status, monitor._log, str(_MAX_LOG_BYTES), *launch.arguments],
                stdout=log,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                **launch.options,
            )
            threading.Thread(target=process.wait, name="ethos-monitor", daemon=True).start()
            record["pid"] = process.pid
            monitor._metadata.write_text(to_json(record), "utf-8")
        except BaseException:
            monitor.stop()
            raise
        finally:
            os.close(log)
        return monitor

    @classmethod
    def find(cls, files: Workspace, tenant: str | None, id: str) -> Monitor:
        folder = state_folder(files, tenant)
        if re.fullmatch(_ID, id):
            with suppress(ToolError, ValueError, RecursionError):
                record = json.loads(read_bytes(str(folder / f"{id}.json"), id, _MAX_RECORD_BYTES))
                if isinstance(record, dict) and all(
                    type(record.get(key)) is kind for key, kind in _RECORD_FIELDS.items()
                ):
                    return cls(folder, id, record)
        raise ToolError("monitor_not_found", f"There is no monitor {clip(id, 50)}. See monitor_list.", id=clip(id, 50))

    @classmethod
    def all(cls, files: Workspace, tenant: str | None) -> list[Monitor]:
        """The tenant's own, newest first."""
        monitors = []
        for path in paths_like("mon_*.json", state_folder(files, tenant)):
            with suppress(ToolError):
                monitors.append(cls.find(files, tenant, path.stem))
        return sorted(monitors, key=lambda monitor: monitor.record["started_ns"], reverse=True)

    @property
    def exit_code(self) -> int | None:
        try:
            return int(read_bytes(str(self._status), self.id, 16))
        except (ToolError, ValueError):
            return None

    @property
    def running(self) -> bool:
        return self.has_processes and self.exit_code is None

    @property
    def has_processes(self) -> bool:
        """True also when the command has ended and left a child running."""
        try:
            log = self._open_log()
        except OSError:
            return False
        try:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(log)
        return False

    def read(self, offset: int, size: int) -> bytes:
        log = self._open_log()
        try:
            return os.pread(log, size, offset) if offset < os.fstat(log).st_size else b""
        finally:
            os.close(log)

    def stop(self) -> None:
        group = self.record.get("pid", 0)
        if group > 1 and self.has_processes and signal_group(group, signal.SIGTERM):
            deadline = time.monotonic() + _GRACE_SECONDS
            while signal_group(group, 0) and time.monotonic() < deadline:
                time.sleep(0.01)
            signal_group(group, signal.SIGKILL)
        for path in (self._metadata, self._log, self._status):
            path.unlink(missing_ok=True)

    def _open_log(self) -> int:
        return os.open(self._log, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)


def sweep_monitors(files: Workspace) -> int:
    finished = [monitor for monitor in Monitor.all(files, None) if not monitor.has_processes]
    for monitor in finished:
        monitor.stop()
    return len(finished)
