"""`skill_save`."""

import asyncio
import errno
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ethos_runtime import ToolCall, ToolContext, ToolError, tool

from . import document, last_script
from .library import Library

_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_MAX_DESCRIPTION_CHARS = 1_024
_MAX_INSTRUCTIONS_CHARS = 20_000
_SCRIPT_FILES = {"python": "scripts/main.py", "js": "scripts/main.js", "bash": "scripts/main.sh"}


def _question(call: ToolCall) -> str:
    """The call's arguments lack the script, so the approver is shown it here. Nobody is asked about a faulty call."""
    name = call.args["name"]
    _check(name, call.args["description"], call.args.get("instructions", ""))
    script = _savable_script(call.session_state)
    action = "replaces the saved skill" if call.args.get("replace") else "saves the skill"
    shown = f"{_usage(name, script)}\n\n{script['code']}"
    digest = hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]
    # A paused session takes other messages, so its latest script may no longer be the one that was approved.
    if call.held_reason is not None and digest not in call.held_reason:
        raise ToolError("conflict", "Another script has run since this was asked. Run yours again, and then save it.")
    return f"skill_save {action} {name} (script {digest}), for later sessions to run as\n{shown}"


class Saver:
    def __init__(self, library: Library, most: int) -> None:
        self._library, self._most = library, most

    # As a tool of the `code` set it is closed to scripts, and no script of the same reply can run between the
    # approval and the saving.
    @tool(toolset="code", needs_approval=_question)
    async def skill_save(
        self, ctx: ToolContext[Any], name: str, description: str, instructions: str = "", replace: bool = False
    ) -> str:
        """Save your last run_code script, which must have succeeded, as a skill. Take what varies from sys.argv.

        Args:
            name: Such as weekly-report.
            description: What it does and when to use it.
            instructions: What its arguments mean.
            replace: Overwrite your skill of this name.
        """
        _check(name, description, instructions)
        script = _savable_script(ctx.session_state)
        folder = self._library.saved_folder(ctx.policy, ctx.tenant) / name
        other = (await self._library.find(ctx.policy, ctx.tenant)).skills.get(name)
        if other and other.source != "saved":
            raise ToolError("conflict", f"There is a {other.source} skill named {name} already. Choose another name.")
        usage = _usage(name, script)
        body = f"{instructions.strip()}\n\nRun the script in the sandbox. This call worked:\n\n    {usage}".lstrip()
        contents = {
            "SKILL.md": document.render(name, _one_line(ctx.mask(description)), ctx.mask(body)),
            _SCRIPT_FILES[script["runtime"]]: script["code"],
        }
        try:
            replaced = await asyncio.to_thread(self._write, folder, contents, replace=replace)
        except OSError as error:
            raise ToolError("io_error", f"The skill could not be saved in the home: {error.strerror}.") from None
        return f"{'Replaced' if replaced else 'Saved'} the skill {name}. Run it with {usage}."

    def _write(self, folder: Path, contents: Mapping[str, str], *, replace: bool) -> bool:
        """Others see the whole skill or none of it. Says whether an earlier one was replaced."""
        folder.parent.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        exists = os.path.lexists(folder)
        if not exists and sum(not name.startswith(".") for name in os.listdir(folder.parent)) >= self._most:
            advice = "Replace one, or ask the operator to raise max_saved under [plugins.skills]."
            raise ToolError("too_large", f"You have {self._most} saved skills, which is the limit. {advice}")
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            for name, text in contents.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_text(text, encoding="utf-8", errors="replace", newline="")
            if exists and replace:
                folder.rename(old)
            try:
                new.rename(folder)  # it fails if the name is taken, even by another process a moment ago
            except OSError as error:
                if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                    advice = "Choose another name, or pass replace=true."
                    raise ToolError(
                        "conflict", f"You have saved a skill named {folder.name} already. {advice}"
                    ) from None
                if old.exists():
                    old.rename(folder)
                raise
        return exists and replace


def _savable_script(session_state: Mapping[str, Any]) -> Mapping[str, Any]:
    script = last_script.recall(session_state)
    if script["runtime"] not in _SCRIPT_FILES:
        raise ToolError("invalid_input", f"Only {', '.join(_SCRIPT_FILES)} scripts can be saved.")
    return script


def _check(name: str, description: str, instructions: str) -> None:
    if not _NAME.fullmatch(name):
        advice = "Use up to 64 lower-case letters, digits and single hyphens, such as weekly-report."
        raise ToolError("invalid_input", f"{name[:100]!r} cannot name a skill. {advice}")
    if not 0 < len(_one_line(description)) <= _MAX_DESCRIPTION_CHARS:
        raise ToolError("invalid_input", f"Give a description of 1 to {_MAX_DESCRIPTION_CHARS:,} characters.")
    if len(instructions) > _MAX_INSTRUCTIONS_CHARS or "\0" in instructions:
        raise ToolError(
            "invalid_input", f"Give instructions of at most {_MAX_INSTRUCTIONS_CHARS:,} characters of text."
        )


def _one_line(text: str) -> str:
    """YAML forbids most characters that cannot be printed."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def _usage(name: str, script: Mapping[str, Any]) -> str:
    arguments = {"script": f"{name}/{_SCRIPT_FILES[script['runtime']]}"}
    arguments |= {option: script[option] for option in last_script.OPTIONS if option in script}
    return (
        f"run_code({', '.join(f'{key}={json.dumps(value, ensure_ascii=False)}' for key, value in arguments.items())})"
    )
