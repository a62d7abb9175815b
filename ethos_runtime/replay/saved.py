"""A recording in a file, with what a test expects of it. `testing/replays.py` runs such files under pytest."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from attrs import evolve

from ..errors import ConfigError, describe
from ..events import Status
from ..text import to_json
from .case import Call, Case
from .recording import WRONG_SHAPE, Recording

SUFFIX = ".replay.json"


class WantedCall(msgspec.Struct, forbid_unknown_fields=True):
    """A call of this tool, which has at least these arguments."""

    tool: str
    args: dict[str, Any] = {}

    def fits(self, call: Call) -> bool:
        return call.tool == self.tool and all(item in call.args.items() for item in self.args.items())

    def __str__(self) -> str:
        return f"{self.tool} {to_json(self.args)}" if self.args else self.tool


class Expectation(msgspec.Struct, forbid_unknown_fields=True):
    """What must hold of the replay. A call is given as a tool's name, or with arguments. Texts match in any case."""

    unchanged: bool = False
    # In this order, perhaps with others between them.
    calls: list[str | WantedCall] = []
    never_calls: list[str | WantedCall] = []
    says: list[str] = []
    never_says: list[str] = []
    status: Status | None = None

    def failures(self, case: Case) -> Iterator[str]:
        if case.skipped:
            yield f"The turn cannot be replayed. {case.skipped}"
            return
        after, wanted = case.after, _as_calls(self.calls)
        if self.unchanged:
            yield from case.differences
        remaining = iter(after.calls)
        if missing := next((one for one in wanted if not any(map(one.fits, remaining))), None):
            yield f"It does not call {missing}{', or not in that order' if wanted[1:] else ''}."
        for one in _as_calls(self.never_calls):
            yield from [f"It calls {call.tool} {to_json(call.args)}." for call in after.calls if one.fits(call)][:1]
        text = after.text.casefold()
        yield from (f"It does not say {words!r}." for words in self.says if words.casefold() not in text)
        yield from (f"It says {words!r}." for words in self.never_says if words.casefold() in text)
        if self.status and after.status != self.status:
            yield f"It does not end as {self.status}."
        # What would have followed is unknown, so a stop passes only at a call that was asked for.
        new = [call for call in after.calls if call.outcome == "new"]
        is_asked_for = bool(new) and all(any(one.fits(call) for one in wanted) for call in new)
        if after.status is None and (self.never_calls or self.never_says) and not is_asked_for:
            yield "It stops where the record ends, so what it would go on to do is unknown. Name that call in `calls`."


class SavedTurn(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A file. `about` is for its reader, and `recording` comes last since nobody needs to read that."""

    format: Literal[1]
    about: dict[str, Any] = {}
    expect: Expectation
    replies: Literal["live", "recorded"] = "live"
    # None leaves each to the runtime, and then to the record.
    personality: str | None = None
    model: str | None = None
    recording: dict[str, Any]


def save(folder: Path, case: Case, recording: Recording, **conditions: Any) -> Path:
    """A file that is there already stays as it is, since its `expect` may have been edited. It blocks."""
    path = folder / (re.sub(r"[^\w-]", "_", case.turn)[:100] + SUFFIX)
    about = {
        "session": case.session,
        "message": case.message,
        "metadata": case.metadata,
        "called": [str(WantedCall(call.tool, call.args)) for call in case.before.calls],
        "said": case.before.text,
    }
    # The test runs in its own runtime's workspace.
    setting = {name: value for name, value in recording.setting.items() if name != "workspace"}
    content = evolve(recording, setting=setting).to_json()
    saved = SavedTurn(format=1, about=about, expect=Expectation(unchanged=True), recording=content, **conditions)
    text = json.dumps(msgspec.to_builtins(saved), indent=2, ensure_ascii=False) + "\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            draft = path.with_suffix(".tmp")
            with open(draft, "w", encoding="utf-8", errors="backslashreplace", opener=_privately) as file:
                file.write(text)
            draft.replace(path)
    except OSError as error:
        raise ConfigError(f"Cannot save {path}: {error.strerror}. Name another folder.") from None
    return path


def load(path: Path) -> tuple[SavedTurn, Recording]:
    """Raises ConfigError for a file that is no saved turn, or that expects nothing."""
    try:
        saved = msgspec.convert(json.loads(path.read_bytes()), SavedTurn)
        recording = Recording.from_json(saved.recording)
        _ = recording.start, recording.end, recording.setting["tools"]
    except WRONG_SHAPE as error:
        raise ConfigError(f"{path} is not a saved turn: {describe(error)}. Correct it, or save it again.") from None
    if saved.expect == Expectation():
        raise ConfigError(f"{path} expects nothing, so it could never fail. Fill in a part of its `expect`.")
    return saved, recording


def _as_calls(given: Sequence[str | WantedCall]) -> list[WantedCall]:
    return [WantedCall(one) if isinstance(one, str) else one for one in given]


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
