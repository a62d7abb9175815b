"""Finds and reads the files in which a project gives its rules to agents."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import evolve

from ethos_runtime import ToolContext, ToolError
from ethos_runtime.tools import Policy
from ethos_runtime.workspace import read_text

_FILES = ("AGENTS.md", "CLAUDE.md")
_INTRODUCTION = "These are the project's instructions for agents. Follow them, unless the user says otherwise."
# Read past the limit and masked before the cut, so that the cut leaves no half of a key.
_SPARE_BYTES = 8_000
_MAX_IMPORTS = 50
# A file of up to this many characters may only point the way, by a bare path or link, or by words such as "see".
_POINTER_CHARS = 300
_POINTING = re.compile(r"(?i)^\W*\S+\s*$|\b(?:see|read|follow|refer|rules|instructions|guidelines|claude\.md)\b")
_FORBIDDING = re.compile(r"(?i)\b(?:never|not|don.t)\b")
# Only prose is imported, so that a line such as @.env sends no credentials to a model.
_DOCUMENT = re.compile(r"(?:\.(?:md|mdc|markdown|rst)|rules|(?<![^/])readme)\Z", re.IGNORECASE)
_ONLY_DOCUMENTS = "it is not a document, such as a Markdown file."
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<![^\s(])@([\w.~/-]+)")
_PATH = re.compile(r"(?<![\w.~/:-])[\w./-]+")


class ProjectRules:
    """One turn's reading of the rules. Their texts share `limit` bytes, of which the nearest get the first pick."""

    def __init__(self, ctx: ToolContext[Any], limit: int) -> None:
        self._ctx, self._room = ctx, limit
        self._workspace = Path(ctx.files.real_root)
        self._seen: set[str] = set()
        self._imports = 0
        self._outer_policy = ctx.policy

    async def sections(self) -> list[str]:
        """What the model is told, from the repository's root down to the working folder."""
        sections = await self._of_folder(self._workspace)
        for folder in self._folders_above():
            sections = await self._of_folder(folder) + sections
        return sections

    def _folders_above(self) -> list[Path]:
        """Those up to the root of the git repository, nearest first, unless the turn must keep to its own folders."""
        folders = [self._workspace, *self._workspace.parents]
        root = next((folder for folder in folders if os.path.lexists(f"{folder}/.git")), None)
        above = folders[1 : folders.index(root) + 1 if root else None]
        found = [f"{one}/{name}" for one in above for name in _FILES if os.path.lexists(f"{one}/{name}")]
        policy = self._ctx.policy
        if found and root and policy.files.read_roots is None and self._ctx.tenant is None:
            self._outer_policy = evolve(policy, files=evolve(policy.files, read_roots=(str(root),)))
            return above
        if found:
            why = "a tenant, or a personality with `fs_reach`, gets" if root else "outside git, a model gets"
            message = f"{found[0]} was not given to the model: {why} only the working folder's rules."
            self._ctx.warn(message, audience="dashboard")
        return []

    async def _of_folder(self, folder: Path) -> list[str]:
        for name in _FILES:
            if os.path.lexists(path := f"{folder}/{name}") and (
                sections := await self._of_file(path, self._policy_in(path))
            ):
                return sections
        return []

    def _policy_in(self, path: str) -> Policy:
        """A model may have written what is in the workspace, so nothing there can lead out of it."""
        inside = any(Path(one).is_relative_to(self._workspace) for one in (path, os.path.realpath(path)))
        return self._ctx.policy if inside else self._outer_policy

    async def _of_file(self, path: str, policy: Policy) -> list[str]:
        """The file and then those that it imports. Nothing if it is empty, forbidden or given already."""
        ctx, name, real = self._ctx, os.path.relpath(path, self._workspace), os.path.realpath(path)
        if real in self._seen:
            return []
        try:
            for why in (await ctx.refused_reads([policy.readable(path)])).values():
                raise ToolError("tool_blocked", why)
            if not _is_document(path):  # it may be a link to anything
                raise ToolError("not_available", _ONLY_DOCUMENTS)
        except ToolError as error:
            ctx.warn(f"{name} was not given to the model: {error.message}", audience="dashboard")
            return []
        self._seen.add(real)
        try:
            file = read_text(path, name, self._room + _SPARE_BYTES)
        except ToolError as error:
            ctx.warn(f"{name} was not given to the model: {error.message}")
            return [f"The project's {name} could not be read: {error.message}"]
        if not (text := ctx.mask(file.text).strip()):
            return []
        if file.lossy:
            ctx.warn(f"{name} is not UTF-8, so the model got some characters as U+FFFD. Save it as UTF-8.")
        sections = [f"## {name}\n{_INTRODUCTION}\n\n{self._fitted(text, name, file.cut)}"]
        for target in self._imported_by(path, name, text):
            sections += await self._of_file(target, policy if policy is ctx.policy else self._policy_in(target))
        return sections

    def _fitted(self, text: str, name: str, is_cut: bool) -> str:
        room, raw = self._room, text.encode()
        self._room = max(0, room - len(raw))
        if not is_cut and len(raw) <= room:
            return text
        self._ctx.warn(
            f"The model got only the first {room:,} bytes of {name}. "
            "Shorten the project's rules, or raise max_bytes under [plugins.project]."
        )
        head = raw[:room].decode(errors="ignore")
        return f"{head}\n[{name} is cut here, at {room:,} bytes. Read the file for the rest.]"

    def _imported_by(self, path: str, name: str, text: str) -> Iterator[str]:
        imports = _IMPORT.findall(_CODE.sub("", text))
        for written in dict.fromkeys((*imports, *_pointed_at(text))):
            target = os.path.normpath(os.path.join(os.path.dirname(path), os.path.expanduser(written.rstrip("."))))
            is_import = written in imports
            if not os.path.isfile(target):
                if is_import and target.lower().endswith(".md"):
                    self._ctx.warn(f"{name} imports {written}, which is not a file. Correct the path.")
            elif not _is_document(target):
                if is_import:
                    self._ctx.warn(f"{written} was not given to the model: {_ONLY_DOCUMENTS}", audience="dashboard")
            elif self._imports == _MAX_IMPORTS:
                self._ctx.warn(f"The model got only the first {_MAX_IMPORTS} of the files that the rules import.")
                return
            else:
                self._imports += 1
                yield target


def _pointed_at(text: str) -> list[str]:
    lines = text.split("\n") if len(text) <= _POINTER_CHARS else []
    pointing = [line for line in lines if _POINTING.search(line) and not _FORBIDDING.search(line)]
    return _PATH.findall(" ".join(pointing))


def _is_document(path: str) -> bool:
    return bool(_DOCUMENT.search(os.path.realpath(path)))
