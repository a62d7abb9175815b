"""Whose a session is. Its turns store that, and a later handle gets it unless it names something else."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from attrs import asdict, evolve, frozen

from ..errors import ConfigError
from ..eventlog.journal import Journal
from ..events import Notice, TurnStart
from ..personality.loader import Personalities, PersonalityChoice, PersonalityRef
from ..personality.model import Personality
from ..store import Store
from ..store.kinds import SessionState
from ..store.rules import wrong_tenant
from .binding import SessionBinding

_EVENTS_AT_A_TIME = 500


@frozen(kw_only=True)
class SessionProfile:
    """What a turn of a session's handle would run under. `private` is None while nobody has said."""

    personality: Personality
    workspace: Path
    tenant: str | None
    bot: str | None
    private: bool | None
    # The personality that the session began with, if hand-offs have led away from it.
    handed_from: Personality | None
    taken_over_by: str | None


async def read_profile(store: Store, personalities: Personalities, handle: SessionBinding) -> SessionProfile:
    binding = await read_binding(store, personalities, handle)
    state = await store.state(binding.session)
    return SessionProfile(
        personality=personalities.get(binding.personality),
        workspace=binding.workspace,
        tenant=binding.tenant,
        bot=binding.bot,
        private=binding.private,
        handed_from=personalities.get(binding.handed_from) if binding.handed_from else None,
        taken_over_by=next(iter(state.get("taken_over_by", ())), None),
    )


async def read_binding(store: Store, personalities: Personalities, binding: SessionBinding) -> SessionBinding:
    """The binding that a turn would get, for a reader that holds no lease."""
    if not (found := await store.sessions(id=binding.session)):
        return binding
    if binding.tenant not in (None, found[0].tenant):
        raise wrong_tenant(binding.session)
    state = await with_personality(store, binding.session, await store.state(binding.session))
    return completed(evolve(binding, tenant=found[0].tenant), state, personalities)


async def with_personality(store: Store, session: str, stored: Mapping[str, Any]) -> SessionState:
    """The state of a session that has had a turn. Releases 0.1 and 0.2 kept its personality only in the log."""
    state = cast(SessionState, stored)
    if "personality" in state or not await store.sessions(id=session):
        return state
    latest, seen = None, 0
    while page := await store.events(session=session, after_seq=seen, types=("turn_start",), limit=_EVENTS_AT_A_TIME):
        for start in page:
            if isinstance(start, TurnStart) and start.personality and start.origin != "job" and not start.resumes:
                latest = start.personality
        seen = page[-1].seq or 0
    return state | {"personality": {"id": latest}} if latest else state


def completed(binding: SessionBinding, state: SessionState, personalities: Personalities) -> SessionBinding:
    """The binding, with what is stored in the place of all that its handle did not name.

    A personality or workspace that is gone fails the turn when it is needed. The exception is one that the session
    had only as a runtime's default, so that a deploy to a new folder does not end every conversation.
    """
    bot = state.get("bot")
    if bot and binding.bot not in (None, bot):
        raise ConfigError("This session belongs to another bot. Give each bot session ids of its own.")
    personality, workspace, was_named = binding.personality, binding.workspace, state.get("named", ())
    if "personality" in state and "personality" not in binding.named:
        stored = PersonalityRef(**state["personality"])
        # The settings' default may be `engineer`, which no session is to become by accident.
        if "personality" in was_named or not personalities.has_own or personalities.has(stored):
            personality = stored
    folder = state.get("workspace")
    if folder and "workspace" not in binding.named and ("workspace" in was_named or os.path.isdir(folder)):
        workspace = Path(folder)
    private = state.get("private") if binding.private is None else binding.private
    binding = evolve(binding, personality=personality, workspace=workspace, bot=bot or binding.bot, private=private)
    return after_handoffs(binding, state, personalities)


def after_handoffs(binding: SessionBinding, state: Mapping[str, Any], personalities: Personalities) -> SessionBinding:
    """A hand-off holds even for a handle that names the personality which it began from, as a bot's always does."""
    own, handed = binding.handed_from or binding.personality, state.get("handed")
    if handed and handed["from"] == personalities.ref(own).id and _leads_to(handed["to"], own, personalities):
        return evolve(binding, personality=PersonalityRef(id=handed["to"]), handed_from=own)
    return evolve(binding, personality=own, handed_from=None) if binding.handed_from else binding


def _leads_to(target: str, own: PersonalityChoice | PersonalityRef, personalities: Personalities) -> bool:
    """Whether today's `handoffs` still do. One that they list and this runtime lacks fails the turn with its name."""
    reached = [personalities.ref(own).id]
    for id in reached:  # which grows on the way
        choice = own if id == reached[0] else PersonalityRef(id=id)
        if id == target or (isinstance(choice, PersonalityRef) and not personalities.has(choice)):
            return True
        reached += [one for one in dict.fromkeys(personalities.get(choice).handoffs) if one not in reached]
    return False


def remember_owner(binding: SessionBinding, journal: Journal, personalities: Personalities) -> None:
    """Store what has changed. A job or a resume runs under rights of its own, and so only fills in what is missing."""
    state, facts = journal.state, SessionState()
    if (binding.ceiling or not binding.is_kept) and "personality" in state:
        return
    own = personalities.ref(choice := binding.handed_from or binding.personality)
    facts["personality"] = asdict(own, filter=lambda _, value: bool(value))
    if (handed := state.get("handed")) and handed["from"] != own.id:
        facts["handed"] = {}
    elif handed and not _leads_to(handed["to"], choice, personalities):
        facts["handed"] = {}
        message = f"No hand-off leads to {handed['to']} any more, so the session is back with {own.id}."
        journal.emit(Notice, kind="session", message=message, audience="dashboard")
    facts["workspace"] = str(binding.workspace)
    if named := binding.named.union(state.get("named", ())):
        facts["named"] = sorted(named)
    if binding.bot:
        facts["bot"] = binding.bot
    if binding.private is not None:
        facts["private"] = binding.private
    if any(state.get(key) != value for key, value in facts.items()):
        _tell_of_moves(state, facts, binding, journal)
        journal.remember(**facts)


def _tell_of_moves(old: SessionState, new: SessionState, binding: SessionBinding, journal: Journal) -> None:
    before = {"personality": old.get("personality", {}).get("id"), "workspace": old.get("workspace")}
    after = {"personality": new["personality"]["id"], "workspace": new["workspace"]}
    for what in before:
        if what not in binding.named and before[what] not in (None, after[what]):
            message = f"The session's {what} {before[what]} is not here, so from now on it is {after[what]}."
            journal.emit(Notice, kind="session", message=message, audience="dashboard")
