"""Says which program must answer a pause, if a command cannot: it would lack that program's tools, guards or chat."""

from collections.abc import Sequence
from pathlib import Path

from ..runtime import Runtime
from ..session.pauses.record import Pause
from ..session.rights import Rights

_MOST_NAMED = 3
_BOTS_SESSIONS = ("telegram:", "slack:", "discord:")


async def other_answerer(runtime: Runtime, pause: Pause) -> str | None:
    """That program and the reason, in words. None if this runtime has all that the pause's own had."""
    if await _is_a_bots(runtime, pause):
        return "its chat, or through `bot.resume`, since only the bot can show what follows"
    lacking = []
    if program := pause.program:
        here = {name for name, plugin in runtime.plugins.items() if not (plugin.disabled or plugin.error)}
        lacking += [*program.own_parts, *(f"the plugin {name}" for name in program.plugins if name not in here)]
    for rights in (pause.rights, *_rights_by_call(pause).values()):
        if rights.personality not in runtime.personalities() and not _has_folder(rights):
            lacking.append(f"the personality {rights.personality}")
        if not Path(rights.workspace).is_dir():
            lacking.append(f"the workspace {rights.workspace}")
    return _program_with(pause, lacking)


async def missing_tools(runtime: Runtime, pause: Pause) -> str | None:
    """As `other_answerer`, for what only an open runtime can tell. A call with no tool would use up its approval."""
    tools: dict[str, set[str]] = {}
    lacking = []
    for entry, rights in zip(pause.unsettled, _rights_by_call(pause).values(), strict=True):
        if rights.personality not in tools:
            choice = rights.personality if rights.personality in runtime.personalities() else rights.personality_folder
            tools[rights.personality] = set((await runtime.policy(choice)).tools)
        if entry.call.files is None and entry.call.tool not in tools[rights.personality]:
            lacking.append(f"the tool {entry.call.tool}")
    return _program_with(pause, lacking)


def has_a_bots_id(session: str, tenant: str | None) -> bool:
    """Before 0.3 only its id said that a session was a bot's. The id may start with the bot's tenant."""
    return session.removeprefix(f"{tenant}:" if tenant else "").startswith(_BOTS_SESSIONS)


async def _is_a_bots(runtime: Runtime, pause: Pause) -> bool:
    return has_a_bots_id(pause.session, pause.rights.tenant) or "bot" in await runtime.store.state(pause.session)


def _rights_by_call(pause: Pause) -> dict[str, Rights]:
    calls = (entry.call for entry in pause.unsettled)
    return {call.call_id: Rights.from_json(call.rights) if call.rights else pause.rights for call in calls}


def _has_folder(rights: Rights) -> bool:
    return rights.personality_folder is not None and Path(rights.personality_folder).is_dir()


def _program_with(pause: Pause, parts: Sequence[str]) -> str | None:
    if not (parts := list(dict.fromkeys(parts))):
        return None
    more = f" and {len(parts) - _MOST_NAMED} more" if len(parts) > _MOST_NAMED else ""
    name = pause.program.name if pause.program else "that paused it"
    return f"the program {name}, which has {', '.join(parts[:_MOST_NAMED])}{more}"
