"""The steps that the kinds of turn share, in the order in which they take them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from attrs import evolve
from msgspec import Struct

from ...errors import ConfigError
from ...eventlog.journal import Journal
from ...events import Notice, TurnEnd
from ...personality.model import Personality
from ...providers import Message, Text
from ...providers.messages import Origin
from ...store import RecordKind, StoredRecord
from ...tools.notes import NoteReach
from ...tools.scope import Budget, Scope, SharedState
from ...tools.turn_result import TurnResult
from ..attachments import check_amount, take_in
from ..kept_changes import change_log, recover_workspace
from ..keys import check_repeat, fingerprint
from ..pauses.pause import pausing
from ..pauses.record import read_pauses
from ..turn.end import FAILURE, Repeated, usage_in
from ..turn.handoff import hand_off
from ..turn.requests import ask_model, recorder_of, with_setting
from ..turn.state import RunningTurn


async def take_session(turn: RunningTurn, content: str | None = None, *, output_if_repeated: object = None) -> None:
    """Wait until the turn holds its session. Raises Repeated if its key came before with the same `content`."""
    if repeated := await take_session_again(turn, content, output_if_repeated):
        raise repeated


async def take_session_again(
    turn: RunningTurn, content: str | None = None, output_if_repeated: object = None
) -> Repeated | None:
    """As `take_session`, for a kind that may have more to do than the earlier turn with its key did."""
    await turn.take_lease()
    store, session, key = turn.services.store, turn.binding.session, turn.options.get("key")
    if key and content is not None:
        turn.fingerprint = await fingerprint(content, turn.options)
    if not key or (earlier := await store.turn_for_key(session, key)) is None:
        return None
    if turn.fingerprint:
        await check_repeat(store, session, earlier, turn.fingerprint)
    events = await store.events(session=session, turn=earlier, types=("usage", "notice", "turn_end"), limit=100_000)
    if not events or not isinstance(end := events[-1], TurnEnd):
        return None
    result = TurnResult(
        turn=earlier, status=end.status, cause=end.cause, text=end.text, reason=end.reason, usage=usage_in(events)
    )
    details = (event.message for event in events if isinstance(event, Notice) and event.kind == FAILURE)
    result = evolve(result, detail=next(details, end.reason))
    if end.status == "paused":
        pauses = await read_pauses(store, session=session, tenant=None)
        still_open = [pause for pause in pauses if pause.is_named(earlier) and not pause.is_expired]
        result = evolve(result, pending=[call for pause in still_open for call in pause.pending()])
    elif end.status == "completed":
        with suppress(ValueError):
            shape = turn.options.get("output")
            result = evolve(result, output=output_if_repeated or (shape and shape.parse(end.text)))
    return Repeated(result, end)


class Received(Struct, frozen=True):
    """A message that has been accepted, and the records that hold its files."""

    message: Message
    records: Sequence[StoredRecord] = ()

    def keep_files(self, journal: Journal) -> None:
        """Call it in the step that adds the message, so that the two are stored together."""
        for record in self.records:
            journal.put_record(record)


async def screened(turn: RunningTurn, text: str) -> str:
    """A person's words after `on_message`. A child's task was written by a model, so it is left as it is."""
    middleware = turn.services.middleware
    if turn.parent is None and middleware.has("on_message"):
        await turn.find_deps()
        return await middleware.on_message(turn.context, text)
    return str(text)  # a plain string, even if it came as Filtered


async def receive(turn: RunningTurn, text: str, origin: Origin = "person", *, again: bool = False) -> Received:
    """Make the turn's message of a text and its options. Raises if it is refused, and then none of it is stored.

    One that is sent `again` comes from the store, so middleware has seen it already.
    """

    async def screen(text: str) -> str:
        return text if again else await screened(turn, text)

    turn.opens_with(origin=origin)
    turn.opens_with(text=(text := await screen(text)))
    given, name = turn.options.get("attachments", ()), turn.options.get("sender_name")
    if not (given or text.strip()):
        raise ConfigError("The message is empty. Send some text or a file.")
    check_amount(given, turn.services.config.sessions.max_attachments_mb)
    files = await take_in(given, turn.context, turn.masker, screen)
    words = [Text(text=turn.masker.mask(text))] if text.strip() else []
    message = Message(
        role="user",
        origin=origin,
        parts=(*words, *files.parts),
        sender=turn.context.sender,
        sender_name=turn.masker.mask(await screen(name)).strip() or None if name else None,
        files=tuple(files.described),
        turn=turn.id,
    )
    turn.opens_with(sender_name=message.sender_name)
    return Received(message, files.records)


def start_writing(turn: RunningTurn, *, is_users: bool = False) -> None:
    """In the place of `working`, for a turn that runs no tool and asks no model, and so needs no policy.

    Its sender is one of the session's users only with `is_users`: staff do not make a private chat a shared one.
    """
    turn.start_work(turn.services.personalities.ref(turn.binding.personality).id, None, is_users=is_users)
    keep_key(turn)


@asynccontextmanager
async def working(turn: RunningTurn, *, asks_model: bool = False, keeps_key: bool = True) -> AsyncIterator[Scope]:
    """Log the turn's start, and give the scope of its calls. Raises Paused if the block ends with calls held.

    A kind that has more to check passes `keeps_key=False`, and calls `keep_key` itself.
    """
    personality = turn.services.personalities.get(turn.binding.personality)
    if not turn.binding.offers_tools:
        personality = evolve(personality, toolset=(), handoffs=(), plugins=(), mcp_servers=())
    model = turn.services.choose_model(personality, turn.options.get("model")) if asks_model else None
    await turn.find_deps()
    turn.start_work(personality.id, model)
    scope = turn.scope = with_setting(turn, await _open_scope(turn, personality))
    if keeps_key:
        keep_key(turn)
    try:
        async with pausing(turn):
            yield scope
    finally:
        recorder = recorder_of(turn, scope)
        turn.client = turn.scope = None  # the client holds the scope, which holds the turn
        if recorder and turn.inbox.is_open:  # one that was interrupted must end at once, and is never replayed
            await recorder.finish()


def keep_key(turn: RunningTurn) -> None:
    """Only once the turn is sure to run, so that a message which was refused can be sent again."""
    if key := turn.options.get("key"):
        turn.journal.remember_key(key)
    if turn.fingerprint:
        session, data = turn.binding.session, {"digest": turn.fingerprint}
        turn.journal.put_record(
            StoredRecord(session=session, kind=RecordKind.FINGERPRINT, key=turn.id, turn=turn.id, data=data)
        )


async def _open_scope(turn: RunningTurn, personality: Personality) -> Scope:
    services, binding, options, journal = turn.services, turn.binding, turn.options, turn.journal
    policy = await services.policies.derive(personality, binding.workspace, binding.ceiling, turn.attachments)
    if binding.timezone:
        policy = evolve(policy, timezone=binding.timezone)
    if notice := services.sandbox.take_notice():
        journal.emit(Notice, kind="sandbox", message=notice, audience="dashboard")
    if not services.is_replay:
        await recover_workspace(policy.files, journal)
    changes = change_log(
        services.store, journal, policy.files, session=binding.session, turn=turn.id, has_model=turn.model is not None
    )
    scope = Scope(
        policy=policy,
        shared=SharedState(
            budget=Budget(policy.rules.max_tool_calls),
            session=journal,
            labels=journal.labels,
            watcher_state=turn.hold.cached.watcher_state,
            senders=set(journal.state.get("senders", ())),
            notes=NoteReach(session=binding.session, turn=turn.id, private=binding.private, project=binding.project),
            changes=changes,
            model_calls=Budget(policy.rules.max_model_calls),
            model_slots=asyncio.Semaphore(services.config.limits.max_model_calls_at_once),
        ),
        guards=services.dispatcher.guards,
        recorder=journal,
        masker=turn.masker,
        session=binding.session,
        turn=turn.id,
        tenant=binding.tenant,
        sender=options.get("sender"),
        deps=options.get("deps"),
        approve=options.get("approve"),
        clarify=options.get("clarify"),
        personality=personality,
        workspace=binding.workspace,
        store=services.store,
        middleware=services.middleware,
        run_child=partial(turn.run_child, turn),
        ask_model=partial(ask_model, turn),
        hand_off=partial(hand_off, turn),
    )
    if turn.parent:
        scope = turn.parent.adopt(scope)
    turn.inbox.shared, turn.spending.cap = scope.shared, policy.rules.max_cost_usd
    return scope
