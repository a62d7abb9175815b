"""`skill_view`."""

import asyncio
import os
from itertools import islice
from typing import Any

from ethos_runtime import ToolContext, ToolError, ToolResult, tool
from ethos_runtime.tools import Skill

from . import document, files
from .catalog import fit
from .invitation import check_invited
from .library import FoundSkills, Library, check_readable, main_file

_LISTED_FILES = 100
_MAX_PAGE_BYTES = 60_000
_NOTE_BYTES = 200


class Viewer:
    def __init__(self, library: Library) -> None:
        self._library = library

    @tool(toolset="skills", read_only=True)
    async def skill_view(
        self, ctx: ToolContext[Any], name: str = "", file: str = "", query: str = "", offset: int = 0
    ) -> ToolResult:
        """Load a skill's instructions, or another of its files. With no name, list the skills.

        Args:
            file: A path within the skill.
            query: Words to filter the list by.
            offset: In characters, after a cut result.
        """
        found = await self._library.find_for(ctx)
        if not name:
            return ToolResult(text=_list(ctx, found, query))
        name, _, inner = name.partition("/")  # the form that run_code takes
        skill, file = found.get(name), file or inner
        await check_invited(ctx, skill)
        if file:
            await check_readable(ctx, skill, file)
            text = await asyncio.to_thread(files.read, skill, file, ctx.policy)
        else:
            text = await asyncio.to_thread(_instructions, ctx, skill)
        return ToolResult(text=_page(ctx, text, offset), value=text[offset:], pinned=file.lower() in ("", "skill.md"))


def _list(ctx: ToolContext[Any], found: FoundSkills, query: str) -> str:
    words = query.casefold().split()
    matching = [
        skill
        for skill in found.offered
        if all(word in f"{skill.name} {skill.description}".casefold() for word in words)
    ]
    lines = fit(matching, _page_bytes(ctx), ctx)
    if len(lines) < len(matching):
        lines.append(f"[{len(matching) - len(lines)} more did not fit. Narrow the list with `query`.]")
    return "\n".join(lines) or (
        f"None of the {len(found.offered)} skills matches." if words else "There are no skills."
    )


def _instructions(ctx: ToolContext[Any], skill: Skill) -> str:
    main = os.path.basename(main_file(skill.folder))
    try:
        body = document.parse(files.read(skill, main, ctx.policy)).body
    except document.BadDocument as error:
        raise ToolError("invalid_input", f"{skill.name}/{main} cannot be used, as {error}.") from None
    parts = [f"Skill {skill.name}: {skill.description}", body]
    if others := list(islice((name for name in files.names(skill, ctx.policy) if name != main), _LISTED_FILES + 1)):
        listed = ", ".join(others[:_LISTED_FILES]) + (" and more" if len(others) > _LISTED_FILES else "")
        running = "You have no run_code, so you cannot run its scripts."
        if "run_code" in ctx.policy.tools:
            running = f'Run a script with run_code(script="{skill.name}/<file>", args=[...]), never in a shell.'
        parts.append(f"[The skill's files, which skill_view loads with `file`: {listed}. {running}]")
    return "\n\n".join(filter(None, parts))


def _page(ctx: ToolContext[Any], text: str, offset: int) -> str:
    text = ctx.mask(text)
    if not 0 <= offset <= len(text):
        raise ToolError("invalid_input", f"`offset` must be from 0 to {len(text)}, the length of the text.")
    page = text[offset:].encode(errors="replace")[: _page_bytes(ctx)].decode(errors="ignore")
    if (end := offset + len(page)) < len(text):
        return f"{page}\n[cut at character {end} of {len(text)}; continue with offset={end}]"
    return page


def _page_bytes(ctx: ToolContext[Any]) -> int:
    return min(_MAX_PAGE_BYTES, ctx.files.options.max_output_bytes - _NOTE_BYTES)
