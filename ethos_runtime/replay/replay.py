"""One replay: the turns that were chosen, each read, played and perhaps saved, a few at a time."""

import asyncio
import logging
import os
import tempfile
from collections import deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import ExitStack, aclosing
from functools import cache, partial
from pathlib import Path
from typing import Any, TypedDict

import attrs

from ..checks import check_part, check_path, wrong_type
from ..concurrency import stop
from ..errors import ConfigError, describe
from ..eventlog.turns import read_turns
from ..events import Event, TurnStart
from ..providers import Provider
from ..session.attachments import StoredFiles
from ..session.binding import PersonalityChoice, check_personality, directory
from ..session.turn.services import Services
from ..store import TurnFilter, TurnInfo, position_of
from . import saved
from .allowance import Allowance
from .calls import calls_in
from .case import Case, NotReplayable
from .player import Comparison, Conditions, DepsFor, Player, Replies, run_in
from .reader import RecordingReader
from .recording import WRONG_SHAPE, Recording

log = logging.getLogger("ethos_runtime")


class ReplayOptions(TypedDict, total=False):
    """What the turns of a replay run under.

    Attributes:
        personality: By default each turn has its own, as it is today. If the runtime lacks that, the recorded prompt
            and rules are used, and the case's `notes` say so. A delegated turn of another personality keeps its own.
        model: By default the one that the settings name, or else the recorded one. It has no fallbacks.
        replies: "recorded" plays the recorded replies back, and asks no model.
        workspace: What scripts read. By default the turn's own, or an empty folder if that is gone.
        deps_for: Is given a turn's `TurnStart`, and returns the `deps` that the guards need.
        max_cost_usd: The turns past this cap are skipped. The default is $5, and counts a model with no known price
            at $5 for a million tokens. Any other cap but `inf` needs a price.
        at_once: How many turns are replayed at a time. The default is 1.
        save: The folder in which each turn is saved as a test. A file that is already there stays as it is.
    """

    personality: PersonalityChoice | None
    model: str | Provider | None
    replies: Replies
    workspace: str | os.PathLike[str] | None
    deps_for: DepsFor | None
    max_cost_usd: float | None
    at_once: int
    save: str | os.PathLike[str] | None


class Replay:
    """It takes the `ReplayOptions`, and checks them at once."""

    def __init__(
        self,
        services: Services,
        own_workspace: Path,
        *,
        personality: PersonalityChoice | None = None,
        model: str | Provider | None = None,
        replies: Replies = "live",
        workspace: str | os.PathLike[str] | None = None,
        deps_for: DepsFor | None = None,
        max_cost_usd: float | None = None,
        at_once: int = 1,
        save: str | os.PathLike[str] | None = None,
    ) -> None:
        check_personality(personality)
        check_part("model", model, method="stream")
        check_path("save", save or "")
        if replies not in ("live", "recorded"):
            raise ConfigError(f'`replies` is "live" or "recorded", not {replies!r:.80}.')
        if model and replies == "recorded":
            raise ConfigError("Recorded replies need no model. Leave out the one or the other.")
        if not (isinstance(at_once, int) and at_once > 0):
            raise ConfigError(f"`at_once` is a number of turns, from 1, not {at_once!r:.80}.")
        if not (deps_for is None or callable(deps_for)):
            raise wrong_type("deps_for", "a function that is given a turn's start", deps_for)
        if model:
            services.models.resolve(model)
        self._services, self._at_once, self._allowance = services, at_once, Allowance(max_cost_usd)
        self._folder, self._has_warned = None if save is None else Path(save).expanduser(), False
        # What a saved test is to run under. An object cannot be put in a file.
        named = {"personality": personality, "model": model}
        self._for_saving = {name: os.fspath(one) for name, one in named.items() if isinstance(one, str | os.PathLike)}
        self._scratch = ExitStack()
        self._conditions = Conditions(
            replies=replies,
            personality=None if personality is None else services.personalities.get(personality),
            model=model,
            workspace=None if workspace is None else directory(workspace),
            deps_for=deps_for,
            own_workspace=own_workspace,
            empty_folder=cache(lambda: Path(self._scratch.enter_context(tempfile.TemporaryDirectory("-ethos-replay")))),
        )
        # How many of the chosen turns have been gone through, with those that had nothing to replay.
        self.turns_done = 0

    async def cases(self, chosen: TurnFilter) -> AsyncGenerator[Case]:
        """In the order in which their turns began. Turns that begin meanwhile are left out."""
        store, masker = self._services.store, self._services.masker
        conditions = attrs.evolve(self._conditions, is_for_all=bool(chosen.personality or chosen.turn))
        case_of = partial(
            self._case_of, RecordingReader(store, masker), Player(self._services, conditions, self._allowance)
        )
        head = position_of(await store.head())
        running: deque[asyncio.Task[Case | None]] = deque()
        try:
            async with aclosing(read_turns(store, chosen)) as turns:
                while True:
                    while len(running) < self._at_once and (turn := await anext(turns, None)):
                        if position_of(turn.cursor) > head:
                            await turns.aclose()
                        else:
                            running.append(asyncio.create_task(case_of(turn)))
                    if not running:
                        break
                    case = await running[0]
                    running.popleft()
                    self.turns_done += 1
                    if case:
                        yield case
        finally:
            await stop(running)
            self._scratch.close()
        if chosen.turn and not self.turns_done:
            raise ConfigError(f"No stored turn {chosen.turn!r:.80} meets the filters. It may have been pruned.")

    async def case_from(self, recording: Recording) -> Case:
        """For a recording that was saved. Raises ConfigError."""
        player = Player(self._services, attrs.evolve(self._conditions, is_for_all=True), self._allowance)
        with self._scratch:
            try:
                return _case(recording.start, recording.start.metadata, await player.play(recording, recording))
            except WRONG_SHAPE as error:
                advice = "If its `recording` was edited, correct that. Or else save it again."
                raise ConfigError(f"The saved turn cannot be replayed: {describe(error)}. {advice}") from error

    async def _case_of(self, reader: RecordingReader, player: Player, turn: TurnInfo) -> Case | None:
        events = await reader.events(turn)
        if not (events and isinstance(start := events[0], TurnStart)):
            return None
        try:
            if (recording := await reader.recording(events)) is None:
                return None
        except NotReplayable as reason:
            return _case(start, turn.metadata, _skipped(events, reason))
        files = StoredFiles(self._services.store, await reader.users_session(start))
        case = _case(start, turn.metadata, await player.play(recording, files))
        return await self._saved(case, await reader.with_attachments(recording)) if self._folder else case

    async def _saved(self, case: Case, recording: Recording) -> Case:
        assert self._folder
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "The files saved in %s hold users' words, notes and tools' results, and no erasure reaches them. "
                "Read them before you commit or share them.",
                self._folder,
            )
        conditions = {"replies": self._conditions.replies, **self._for_saving}
        path = await asyncio.to_thread(saved.save, self._folder, case, recording, **conditions)
        return attrs.evolve(case, saved=str(path))


def _skipped(events: Sequence[Event], reason: NotReplayable) -> Comparison:
    return Comparison(before=run_in(events, (), calls_in(events)), skipped=str(reason))


def _case(start: TurnStart, metadata: Mapping[str, Any], comparison: Comparison) -> Case:
    return Case(
        session=start.session,
        turn=start.turn,
        tenant=start.tenant,
        started=start.time,
        message=start.text,
        metadata=metadata,
        **attrs.asdict(comparison, recurse=False),
    )
