"""The chat's slash commands."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from ...errors import ConfigError, did_you_mean
from ...text import printable
from ..attachments import read_attachment
from ..log.timeline import family_events
from ..log.totals import Totals
from ..phrases import count, dollars, no_changes, one_line
from ..preview import Preview

if TYPE_CHECKING:
    from .conversation import Conversation

# One word only, so that a message may start with a path such as /etc/hosts.
_COMMAND = re.compile(r"\s*(/[a-z][a-z-]*)(?:[ \t]+(.*?))?\s*")
_SKILL = re.compile(r"\s*/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_PAGE_LINES = 200
_KEYS = [
    ("Enter", "Send the message. During a turn, it steers that turn."),
    ("Alt-Enter", "A new line. So is \\ and then Enter."),
    ("Tab", "Complete a command or a path."),
    ("Up, Ctrl-R", "Go back through earlier messages, or search them."),
    ("Ctrl-C", "Cancel the turn, or clear the line."),
    ("Ctrl-D", "Leave."),
]


@frozen
class Command:
    run: Callable[[Conversation, str], Awaitable[None]]
    description: str
    argument: str = ""


def is_command(text: str) -> bool:
    return _COMMAND.fullmatch(text) is not None


async def run(chat: Conversation, text: str) -> None:
    name, argument = [*text.split(maxsplit=1), ""][:2]
    if not (command := _COMMANDS.get("/exit" if name == "/quit" else name)):
        raise ConfigError(f"There is no command {name}.{did_you_mean(name, _COMMANDS)} /help lists them.")
    if argument and not command.argument:
        raise ConfigError(f"{name} takes nothing after it.")
    await command.run(chat, argument.strip())


async def message_for_skill(chat: Conversation, text: str) -> str | None:
    """What `/<skill> ...` says to the model. A command of the same name comes first."""
    if not (typed := _SKILL.fullmatch(text)) or f"/{typed[1]}" in (*_COMMANDS, "/quit"):
        return None
    if typed[1] not in [skill.name for skill in await chat.session.skills()]:
        return None
    return f'Use the skill "{typed[1]}": load it with skill_view, and follow it.\n\n{typed[2] or ""}'.rstrip()


async def offer_completions(chat: Conversation) -> None:
    config = chat.runtime.config
    models = {
        chat.runtime.model(chat.profile.personality, model=chat.model),
        config.model,
        *config.fallback_models,
        *config.models,
    }
    choices = {
        "/personality": chat.runtime.personalities(),
        "/model": sorted(filter(None, models)),
    }
    skills = {name: (description, ()) for name, description in await _skill_rows(chat)}
    own = {name: (command.description, choices.get(name, ())) for name, command in _COMMANDS.items()}
    chat.screen.offer(own | skills, str(chat.profile.workspace))


async def _skill_rows(chat: Conversation) -> list[tuple[str, str]]:
    rows = [(f"/{skill.name}", one_line(skill.description, 70)) for skill in await chat.session.skills()]
    return [row for row in rows if row[0] not in _COMMANDS]


async def _help(chat: Conversation, _: str) -> None:
    rows = [(f"{name} {command.argument}".strip(), command.description) for name, command in _COMMANDS.items()]
    chat.screen.table([*rows, *await _skill_rows(chat), ("", ""), *_KEYS])


async def _new(chat: Conversation, _: str) -> None:
    """It keeps the personality and the workspace, which the earlier session may have brought along."""
    earlier, was = chat.session_id, chat.profile
    chat.session_id = chat.runtime.session().id
    fresh = await chat.session.profile()
    if fresh.personality != was.personality:
        chat.chosen_personality = str(was.personality.directory or was.personality.id)
    if fresh.workspace != was.workspace:
        chat.chosen_workspace = str(was.workspace)
    chat.screen.tell(f"New session {chat.session_id}. `ethos chat -s {earlier}` goes back to the last one.")


async def _personality(chat: Conversation, name: str) -> None:
    if name:
        chat.runtime.model(name, model=chat.model)
        await chat.runtime.policy(name)
        chat.chosen_personality = name
        chat.profile = await chat.session.profile()
        chat.keep_place()
        await offer_completions(chat)
        chat.screen.tell(chat.title)
        return
    current, rows = chat.profile.personality, []
    for known in dict.fromkeys([*chat.runtime.personalities(), current.id]):
        try:
            description = (current if known == current.id else chat.runtime.personality(known)).description
        except ConfigError as error:
            description = f"broken: {error}"
        rows.append((f"{'*' if known == current.id else ' '} {known}", description))
    chat.screen.table(rows)


async def _model(chat: Conversation, name: str) -> None:
    if name:
        chat.model = chat.runtime.model(chat.profile.personality, model=name)
        chat.keep_place()
    chat.screen.tell(chat.title)


async def _usage(chat: Conversation, _: str) -> None:
    totals = Totals()
    async for event in family_events(chat.runtime, chat.session_id):
        totals.add(event)
    used = totals.usage
    cost = dollars(used.priced_cost_usd)
    if used.unpriced_requests:
        unpriced = f"{count(used.unpriced_requests, 'request')} with no price"
        cost = f"unknown: {unpriced}" if used.unpriced_requests == used.requests else f"{cost}, and {unpriced}"
    rows = [
        ("Turns", f"{totals.turns:,}, with {count(used.requests, 'model request')}"),
        ("Tokens", f"{used.input_tokens:,} in ({used.cache_read_tokens:,} cached), {used.output_tokens:,} out"),
        ("Cost", cost),
        ("Tool calls", f"{totals.calls:,} ({totals.inner_calls:,} in scripts)"),
    ]
    if totals.inner_chars:
        rows.append(
            ("Kept out", f"{totals.kept_out_chars:,} of the {totals.inner_chars:,} characters that scripts read")
        )
    chat.screen.table(rows)


async def _compact(chat: Conversation, _: str) -> None:
    if result := await chat.attend(chat.session.compact(model=chat.model)):
        chat.screen.tell(result.text)


async def _attach(chat: Conversation, path: str) -> None:
    if not path:
        raise ConfigError("Name the file: /attach PATH.")
    most_mb = chat.runtime.config.sessions.max_attachments_mb
    file = read_attachment(chat.profile.workspace / Path(path).expanduser(), most_mb)
    chat.attached.append(file)
    chat.screen.tell(f"{file.name} will go with your next message.")


async def _diff(chat: Conversation, path: str) -> None:
    chat.unread_diff = printable(await chat.session.changes(path or None)).splitlines()
    if chat.unread_diff:
        await _more(chat, "")
    else:
        chat.screen.tell(no_changes(path))


async def _more(chat: Conversation, _: str) -> None:
    if not chat.unread_diff:
        raise ConfigError("There is no more to show. /diff shows the latest changes to files.")
    chat.screen.quote(Preview("diff", "\n".join(chat.unread_diff[:_PAGE_LINES])))
    del chat.unread_diff[:_PAGE_LINES]
    if left := len(chat.unread_diff):
        chat.screen.tell(f"{count(left, 'more line')}. /more shows the next page, and /diff PATH one file or folder.")


async def _undo(chat: Conversation, _: str) -> None:
    if result := await chat.attend(chat.session.undo()):
        chat.screen.tell(result.text)


async def _retry(chat: Conversation, _: str) -> None:
    await chat.retry()


async def _resume(chat: Conversation, _: str) -> None:
    await chat.resume()


async def _verbose(chat: Conversation, setting: str) -> None:
    if setting not in ("", "on", "off"):
        raise ConfigError("Use /verbose, /verbose on or /verbose off.")
    chat.progress.verbose = setting == "on" if setting else not chat.progress.verbose
    chat.screen.tell(f"The calls that scripts make are now {'shown' if chat.progress.verbose else 'hidden'}.")


async def _exit(chat: Conversation, _: str) -> None:
    chat.leaving = True


_COMMANDS = {
    "/help": Command(_help, "Show this list."),
    "/new": Command(_new, "Start a new session."),
    "/personality": Command(_personality, "List the personalities, or switch to one.", "[ID]"),
    "/model": Command(_model, "Show the model, or switch to another.", "[PROVIDER:NAME]"),
    "/usage": Command(_usage, "Show this session's tokens, cost and calls."),
    "/compact": Command(_compact, "Summarise the conversation so far, to free context."),
    "/attach": Command(_attach, "Send a file with your next message.", "PATH"),
    "/diff": Command(_diff, "Show what the latest turn that changed files did to them.", "[PATH]"),
    "/more": Command(_more, "Show the next page of that diff."),
    "/undo": Command(_undo, "Take those changes back."),
    "/retry": Command(_retry, "Send the last message again, in place of its answer."),
    "/resume": Command(_resume, "Answer the calls that a paused turn holds, and let it go on."),
    "/verbose": Command(_verbose, "Show or hide the calls that scripts make.", "[on|off]"),
    "/exit": Command(_exit, "Leave."),
}
