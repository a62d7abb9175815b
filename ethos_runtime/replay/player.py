"""Runs one recording as a turn of its own. That turn has the runtime's guards, and a store that is then dropped."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs
import msgspec
from attrs import evolve, frozen

from ..agent.model_view import Compacted, ModelView
from ..agent.output import JsonSchema, Output
from ..agent.requests import RequestLog
from ..eventlog.reader import paged_events
from ..eventlog.turns import usage_of
from ..events import Event, Handoff, TurnEnd, TurnStart, UsageEvent
from ..personality.loader import PersonalityRef
from ..personality.model import Personality
from ..providers import Provider, Usage
from ..session.binding import SessionBinding
from ..session.jobs.kinds import ScriptFailed
from ..session.kinds.ask import assemble_loop, run_loop
from ..session.kinds.child import run_child
from ..session.kinds.steps import screened, take_session, working
from ..session.options import TurnOptions
from ..session.turn.cache import SessionCache
from ..session.turn.end import Paused
from ..session.turn.handle import Turn
from ..session.turn.queue import TurnQueue
from ..session.turn.services import Services
from ..session.turn.state import RunningTurn
from ..store import MemoryStore
from ..tools import ContextContributor, ToolContext
from ..tools.files.attachments import AttachmentCopy, FileSource
from ..tools.rules import Rules
from ..tools.scope import Scope
from .allowance import Allowance
from .answers import Answers, is_cut
from .calls import calls_in
from .case import Call, CallOutcome, EndOfRecord, NotReplayable, Run
from .cues import RecordedModel, RecordedSteers
from .differences import differences
from .history import show_history
from .recording import Opening, Recording
from .scripts import RehearsedScripts
from .stand_ins import AnsweringDispatcher, StandIns

Replies = Literal["live", "recorded"]
DepsFor = Callable[[TurnStart], Any]


@frozen(kw_only=True)
class Conditions:
    """What the turns of one replay run under. None leaves a thing to the runtime, and then to the record."""

    replies: Replies
    personality: Personality | None
    model: str | Provider | None
    workspace: Path | None
    deps_for: DepsFor | None
    # For a turn that has none on record.
    own_workspace: Path
    # For a turn whose workspace is gone, and whose scripts must not see another's.
    empty_folder: Callable[[], Path]
    # Whether `personality` is also for the delegated turns of other personalities.
    is_for_all: bool = False


@frozen(kw_only=True)
class Comparison:
    """What came of playing a recording."""

    before: Run
    after: Run = Run()
    differences: Sequence[str] = ()
    skipped: str | None = None
    notes: Sequence[str] = ()


class Player:
    """Plays the recordings of one replay, any number at a time."""

    def __init__(self, services: Services, conditions: Conditions, allowance: Allowance) -> None:
        self.conditions, self.allowance = conditions, allowance
        self.stand_ins = stand_ins = StandIns(services.policies.catalog)
        dispatcher = AnsweringDispatcher(services.dispatcher, stand_ins.answers)
        scripts = RehearsedScripts(services.policies.scripts, dispatcher, stand_ins.answers)
        self.services = evolve(
            services,
            is_replay=True,
            dispatcher=dispatcher,
            policies=evolve(services.policies, make_scripts=lambda: scripts, checks_toolsets=False),
            requests=RequestLog(services.store, enabled=False),
            # Another model's answer would pass for this one's.
            models=evolve(services.models, fallbacks=()),
        )

    async def play(self, recording: Recording, files: FileSource) -> Comparison:
        return await _Play(self, recording).compare(files)


class _Play:
    """One recording, from the making of its turn to the comparison."""

    def __init__(self, player: Player, recording: Recording) -> None:
        self._player, self._conditions, self._recording = player, player.conditions, recording
        services, plays_replies = player.services, player.conditions.replies == "recorded"
        rewrites_calls = services.middleware.has("on_call")
        self._answers = Answers(recording, services.masker, rewrites_calls=rewrites_calls, plays_replies=plays_replies)
        # Without the middleware that changed it, the request is played as the model got it.
        self._opening = (services.middleware.has("on_request") and recording.built) or recording.opening
        self._playback = RecordedModel(recording) if plays_replies and self._opening else None
        self._counted = 0
        self._notes: list[str] = []

    async def compare(self, files: FileSource) -> Comparison:
        recording, answers = self._recording, self._answers
        before = run_in(recording.events, recording.asides, [one.call for one in answers.recorded.values()])
        try:
            running = await self._make_turn(files)
        except NotReplayable as reason:
            return Comparison(before=before, skipped=str(reason))
        self._player.stand_ins.answers[running.id] = answers
        try:
            async with Turn(lambda: running.start(self._work)) as turn:
                await turn.wait()
        finally:
            del self._player.stand_ins.answers[running.id]
        events = await self._count_cost(running)

        after = run_in(events, (), _with_new(calls_in(events), answers.new_calls))
        if self._conditions.replies == "recorded":
            after = evolve(after, usage=Usage(cost_usd=0))
        stop = running.error if isinstance(running.error, EndOfRecord | NotReplayable) else answers.stop
        if isinstance(running.error, EndOfRecord) or isinstance(stop, NotReplayable) or answers.new_calls:
            after = evolve(after, status=None, cause=None)
        if after.cause in ("invalid", "store") or (after.cause == "provider" and not self._playback):
            stop = NotReplayable(f"The replay failed: {running.result and running.result.detail}")
        if isinstance(stop, NotReplayable):
            return Comparison(before=before, after=after, skipped=str(stop), notes=self._notes)
        found = differences(before, after, answers.tools)
        if after.status is None and (str(stop) or not found):
            found.append(str(stop) or "The turn would go where its record cannot follow.")
        return Comparison(before=before, after=after, differences=found, notes=self._notes)

    async def _make_turn(self, files: FileSource) -> RunningTurn:
        start, setting, conditions = self._recording.start, self._recording.setting, self._conditions
        shared, sessions = self._player.services, self._player.services.config.sessions
        personality, is_as_recorded = self._personality()
        contributors = [] if is_as_recorded else [_StablePart(one) for one in shared.contributors]
        services = evolve(
            shared,
            store=MemoryStore(),
            queue=TurnQueue(sessions),
            cache=SessionCache(sessions),
            policies=evolve(shared.policies, catalog=self._player.stand_ins.catalog(setting)),
            contributors=[*contributors, _RecordedContext(self._opening.context if self._opening else "")],
        )
        options = TurnOptions(sender=start.sender, approve=self._answers.approver)
        if conditions.deps_for:
            options["deps"] = conditions.deps_for(start)
        if playback := self._playback:
            # Middleware may send a request to any provider.
            providers = dict.fromkeys(shared.models.providers, playback)
            services = evolve(services, models=evolve(shared.models, providers=providers, settings={}))
            options["model"] = playback
        elif self._opening:
            self._player.allowance.check()
            options["model"] = (
                conditions.model or shared.model or personality.model or shared.config.model or start.model
            )
        if schema := setting.get("output_schema"):
            fit = (
                JsonSchema(schema, playback.problem_with) if playback else await shared.schema_checks.output_for(schema)
            )
            options["output"] = shape = Output(fit)
            shape.instructions = ""  # the recorded context has them
        running = RunningTurn(services, self._binding(personality), options, run_child)
        running.attachments = AttachmentCopy(files)
        return running

    def _personality(self) -> tuple[Personality, bool]:
        """The given one, or else today's of the recorded name, or else one made from the record, which is then said."""
        conditions, start, setting = self._conditions, self._recording.start, self._recording.setting
        personalities = self._player.services.personalities
        if (given := conditions.personality) and (
            conditions.is_for_all or not start.parent or given.id == start.personality
        ):
            return given, False
        by_id = PersonalityRef(id=start.personality or "")
        known_as = PersonalityRef(**setting["known_as"]) if "known_as" in setting else by_id
        # A delegated turn has a copy of its personality, with its parent's model.
        for ref in (known_as, by_id) if start.parent else (known_as,):
            if personalities.has(ref):
                return personalities.get(ref), False
        if any(isinstance(event, Handoff) for event in self._recording.events):
            raise NotReplayable(f"It was handed off, and this runtime has no personality {by_id.id!r} to follow that.")
        self._notes.append(f"This runtime has no personality {by_id.id!r}, so the recorded prompt and rules were used.")
        rights = {
            name: value for name, value in setting["personality"].items() if name in attrs.fields_dict(Personality)
        }
        rights.pop("handoffs", None)
        toolset = [tool["fields"]["name"] for tool in setting["tools"]]
        instructions = self._opening.instructions if self._opening else ""
        return Personality(**rights, toolset=toolset, instructions=instructions), True

    def _binding(self, personality: Personality) -> SessionBinding:
        start, setting, conditions = self._recording.start, self._recording.setting, self._conditions
        recorded = setting.get("workspace")
        workspace = conditions.workspace or (Path(recorded) if recorded else conditions.own_workspace)
        if not workspace.is_dir():
            workspace = conditions.empty_folder()
        ceiling = msgspec.convert(setting["ceiling"], Rules) if "ceiling" in setting else None
        if ceiling and os.fspath(workspace) != recorded:
            ceiling = evolve(ceiling, root=os.fspath(workspace), read_roots=None, write_roots=None)
        return SessionBinding(
            session=start.session,
            tenant=start.tenant,
            personality=personality,
            workspace=workspace,
            ceiling=ceiling,
            offers_tools=setting.get("offers_tools", True),
        )

    async def _work(self, turn: RunningTurn) -> None:
        """The kind of turn that a replay is."""
        start, end = self._recording.start, self._recording.end
        await take_session(turn)
        turn.open_log()
        turn.journal.restore(self._recording.setting["state"])
        if start.text and start.origin in ("person", None) and not start.parent:
            await screened(turn, start.text)  # it may halt the turn, but the history has the words as they were
        async with working(turn, asks_model=self._opening is not None) as scope:
            self._answers.tools = scope.policy.tools
            scope.shared.in_doubt.update(self._answers.in_doubt)
            await show_history(scope, self._recording, self._opening.messages if self._opening else ())
            await self._make_first_calls(turn, scope)
            if self._opening:
                await self._converse(turn, scope, self._opening)
            elif start.resumes and end.status == "paused":  # only a part of the pause was answered
                raise Paused(end.reason or "")
            elif start.model:
                raise EndOfRecord("The turn would go on to ask the model.")

    async def _make_first_calls(self, turn: RunningTurn, scope: Scope) -> None:
        """Those that no reply asked for: the program's own, a job's script, or what a resume released."""
        for recorded in self._answers.recorded.values():
            if (call := recorded.call).step or call.parent_id:
                continue
            if is_cut(recorded.args):
                raise NotReplayable("The log has only the start of its call's arguments.")
            released = self._answers.released(recorded)
            result = await turn.services.dispatcher.dispatch(
                scope, call.tool, recorded.args, call.id, released=released
            )
            if result.code != call.code and self._opening:  # the history tells of how it ended then
                self._answers.stop = self._answers.stop or EndOfRecord()
            scope.raise_if_stopped()
            if result.is_error and self._recording.end.cause == "script":
                raise ScriptFailed(result.error)

    async def _converse(self, turn: RunningTurn, scope: Scope, opening: Opening) -> None:
        recorded_turn = self._recording.start.turn
        messages = [evolve(one, turn=turn.id) if one.turn == recorded_turn else one for one in opening.messages]
        turn.hold.cached.view = ModelView(messages, Compacted())
        first = next((one for one in self._recording.events if isinstance(one, Handoff | UsageEvent)), None)
        if isinstance(first, Handoff) and not scope.handoffs:  # a resume that went on as another personality
            scope.handoffs.append(first.to)
        loop = await assemble_loop(turn, scope)
        loop.steers = RecordedSteers(self._recording, loop.history, partial(self._before_step, turn))
        await run_loop(turn, loop)

    async def _before_step(self, turn: RunningTurn) -> None:
        if self._answers.stop:
            raise self._answers.stop
        if not self._playback:
            await turn.journal.commit()
            await self._count_cost(turn)
            self._player.allowance.check()

    async def _count_cost(self, turn: RunningTurn) -> list[Event]:
        """Charge the allowance with what is new. Gives all of the turn's events."""
        events = [event async for event in paged_events(turn.services.store, None)]
        used = [event for event in events if isinstance(event, UsageEvent)]
        for event in used[self._counted :] if not self._playback else ():
            self._player.allowance.add(usage_of(event), event.model)
        self._counted = len(used)
        return events


def run_in(events: Sequence[Event], asides: Sequence[int], calls: Sequence[Call]) -> Run:
    """The turn that these are the events of."""
    start = next((event for event in events if isinstance(event, TurnStart)), None)
    end = next((event for event in events if isinstance(event, TurnEnd)), None)
    used = (usage_of(event) for event in events if isinstance(event, UsageEvent) and event.step not in asides)
    return Run(
        calls=calls,
        text=end.text if end else "",
        usage=sum(used, Usage(cost_usd=0)),
        status=end.status if end else None,
        cause=end.cause if end else None,
        personality=start.personality if start else None,
        model=start.model if start else None,
    )


def _with_new(calls: Sequence[Call], new: Collection[str]) -> list[Call]:
    """The log has these calls as failures, and so too the scripts that were stopped at them."""
    outcomes: dict[str | None, CallOutcome] = {call.parent_id: "ran" for call in calls if call.id in new}
    outcomes |= dict.fromkeys(new, "new")
    return [
        evolve(one, outcome=outcomes[one.id], code=None, error=None) if one.id in outcomes else one for one in calls
    ]


@frozen
class _StablePart:
    """What a plugin adds to the instructions today. What it added to the context is on record."""

    plugin: ContextContributor

    async def stable_context(self, ctx: ToolContext[Any]) -> str | None:
        applies = getattr(self.plugin, "applies_under", lambda _: True)
        contribute = getattr(self.plugin, "stable_context", None)
        return await contribute(ctx) if contribute and applies(ctx.policy) else None

    async def context(self, ctx: ToolContext[Any]) -> None:
        pass


@frozen
class _RecordedContext:
    """The notes, the date and the turn's own instructions, as they were."""

    text: str

    async def context(self, ctx: ToolContext[Any]) -> str:
        return self.text
