"""Finds the skills that one personality has in one tenant."""

import asyncio
import filecmp
import hashlib
import os
import re
import stat
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from attrs import evolve, field, frozen

from ethos_runtime import ToolContext, ToolError
from ethos_runtime.tools import Policy, Skill, SkillScript
from ethos_runtime.workspace import read_text

from . import document, files, last_script
from .invitation import check_invited

WORKSPACE_FOLDERS = (".agents/skills", ".claude/skills", ".github/skills")
_USER_FOLDER = "~/.agents/skills"
_MAX_PER_FOLDER = 1_000
_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 4_000


class Problem(NamedTuple):
    """Why something at a path was `skipped`, or else a remark on a skill that is used."""

    path: Path
    text: str
    skipped: bool = True

    def __str__(self) -> str:
        return f"{'Skipped' if self.skipped else 'In'} {self.path}: {self.text}"


@frozen
class FoundSkills:
    """The usable skills by name, and a sentence for each thing that was skipped, hidden or ignored."""

    skills: dict[str, Skill] = field(factory=dict)
    problems: list[Problem] = field(factory=list)

    @property
    def offered(self) -> list[Skill]:
        """Those that a model is told of."""
        return [skill for skill in self.skills.values() if not skill.only_when_named]

    def get(self, name: str) -> Skill:
        if name in self.skills:
            return self.skills[name]
        near = get_close_matches(name[:_MAX_NAME_CHARS], [skill.name for skill in self.offered])
        hint = f" Did you mean {' or '.join(near)}?" if near else " skill_view with no name lists the skills."
        causes = "".join(f" {problem}" for problem in self.problems if problem.skipped and problem.path.name == name)
        raise ToolError("not_found", f"There is no skill {name[:100]!r}.{causes or hint}")


@frozen
class Library:
    """The runtime's `SkillLibrary`. It looks at the folders anew each time, and reads only files that have changed."""

    home: Path
    # The folders that plugins gave to `ethos_skills`.
    shipped: Sequence[Path]

    async def skills(self, policy: Policy, tenant: str | None) -> list[Skill]:
        return list((await self.find(policy, tenant)).skills.values())

    async def script(self, ctx: ToolContext[Any], path: str) -> SkillScript:
        name, _, inner = path.partition("/")
        if not (name and inner):
            raise ToolError("invalid_input", f'`script` has the form "<skill>/scripts/x.py", not {path[:100]!r}.')
        skill = (await self.find_for(ctx)).get(name)
        await check_invited(ctx, skill)
        await check_readable(ctx, skill, inner)
        script = await asyncio.to_thread(files.load_script, skill, inner, ctx.policy)
        if skill.source != "workspace":
            return script
        paths = {str(skill.folder / name.partition("/")[2]): name for name in script.beside}
        refused = [paths[path] for path in await ctx.refused_reads(list(paths))]
        beside = {name: content for name, content in script.beside.items() if name not in refused}
        return evolve(script, beside=beside, left_out=[*script.left_out, *refused])

    def script_ended(self, ctx: ToolContext[Any], args: Mapping[str, Any], *, succeeded: bool) -> None:
        if "skill_save" in ctx.policy.builtin_tools:
            last_script.record(ctx, args, succeeded=succeeded)

    async def find_for(self, ctx: ToolContext[Any]) -> FoundSkills:
        """As `find`, without the workspace's skills that the turn's guards would not let it read."""
        found = await self.find(ctx.policy, ctx.tenant)
        paths = {main_file(skill.folder): name for name, skill in found.skills.items() if skill.source == "workspace"}
        if not (refused := await ctx.refused_reads(list(paths))):
            return found
        skills = {name: skill for name, skill in found.skills.items() if main_file(skill.folder) not in refused}
        return FoundSkills(
            skills, [*found.problems, *(Problem(Path(path).parent, why) for path, why in refused.items())]
        )

    async def find(self, policy: Policy, tenant: str | None) -> FoundSkills:
        folders = [
            (source, folder)
            for source, folder in dict.fromkeys(self._folders(policy, tenant))
            if source == "plugin" or os.path.lexists(folder)
        ]
        return await asyncio.to_thread(_search, folders, policy) if folders else FoundSkills()

    def saved_folder(self, policy: Policy, tenant: str | None) -> Path:
        owner = "no-tenant" if tenant is None else _folder_name(tenant)
        return self.home.joinpath("saved-skills", owner, _folder_name(policy.personality))

    def _folders(self, policy: Policy, tenant: str | None) -> list[tuple[str, Path]]:
        """Of two skills with one name, the earlier wins. What a model could have written hides nothing else."""
        own = [("personality", policy.personality_folder / "skills")] if policy.personality_folder else []
        reads = not policy.builtin_tools.isdisjoint(("read_file", "read_files"))
        return [
            *own,
            ("home", self.home / "skills"),
            *(("plugin", folder) for folder in self.shipped),
            ("saved", self.saved_folder(policy, tenant)),
            *(_user_folders(policy) if reads and tenant is None else []),
            *(("workspace", policy.files.root / folder) for folder in WORKSPACE_FOLDERS if reads),
        ]


async def check_readable(ctx: ToolContext[Any], skill: Skill, name: str) -> None:
    """Raises ToolError if a guard would not let `read_file` read this file of a skill in the workspace."""
    if skill.source == "workspace" and "\0" not in name:
        for why in (await ctx.refused_reads([os.path.normpath(skill.folder / name)])).values():
            raise ToolError("tool_blocked", why)


def _user_folders(policy: Policy) -> list[tuple[str, Path]]:
    """The skills that the user keeps for every agent. Where a model can write them, they are the workspace's."""
    if not (written := os.environ.get("ETHOS_USER_SKILLS", _USER_FOLDER)):
        return []
    folder = Path(os.path.abspath(os.path.expanduser(written)))
    if not os.path.lexists(folder):
        return []
    is_writable = policy.files.refusal(os.path.realpath(folder), write=True) is None
    return [("workspace" if is_writable else "user", folder)]


def _folder_name(owner: str) -> str:
    """The digest keeps apart owners that differ only in case, or in characters that a folder's name cannot hold."""
    digest = hashlib.sha256(owner.encode(errors="surrogatepass")).hexdigest()[:24]
    return f"{re.sub('[^A-Za-z0-9]+', '-', owner)[:32]}-{digest}"


def _search(folders: Sequence[tuple[str, Path]], policy: Policy) -> FoundSkills:
    skills: dict[str, Skill] = {}
    problems: list[Problem] = []
    for source, parent in folders:
        for folder in _candidates(source, parent, policy, problems):
            try:
                skill, remarks = _load(Skill(name=folder.name, description="", source=source, folder=folder), policy)
            except ToolError as error:
                problems.append(Problem(folder, error.message))
                continue
            if (first := skills.setdefault(skill.name, skill)) is skill:
                problems += [Problem(folder, f"{remark}.", skipped=False) for remark in remarks]
            elif not _are_copies(first, skill):
                problems.append(Problem(folder, f"{first.folder} has the same name, and hides it. Rename one."))
    return FoundSkills(dict(sorted(skills.items())), problems)


def _are_copies(one: Skill, other: Skill) -> bool:
    """A project often keeps the same skill in several agents' folders."""
    try:
        return filecmp.cmp(main_file(one.folder), main_file(other.folder), shallow=False)
    except OSError:
        return False


def _candidates(source: str, parent: Path, policy: Policy, problems: list[Problem]) -> list[Path]:
    """The folders that should each hold a skill. A plugin may give one skill's own folder."""
    if source == "plugin" and os.path.lexists(main_file(parent)):
        return [parent]
    try:
        if source == "workspace" and not _leads_within_reach(parent, policy):
            problems.append(Problem(parent, "it is outside what this personality may read."))
            return []
        with os.scandir(parent) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(".")]
            names = sorted(entry.name for entry in visible if entry.is_dir() or entry.is_symlink())
    except OSError as error:
        problems.append(Problem(parent, f"{error.strerror}."))
        return []
    if any(entry.name.lower() == "skill.md" for entry in visible):
        problems.append(Problem(parent / "SKILL.md", "a skill needs a folder of its own. Move it into one."))
    if len(names) > _MAX_PER_FOLDER:
        problems.append(Problem(parent, f"all but the first {_MAX_PER_FOLDER:,} of its {len(names):,} skills."))
    return [parent / name for name in names[:_MAX_PER_FOLDER]]


def _leads_within_reach(parent: Path, policy: Policy) -> bool:
    """A personality's reach may also be just some of the skills in the folder."""
    real = os.path.realpath(parent)
    return policy.files.refusal(real) is None or any(
        root.startswith(f"{real}/") for root in policy.files.read_roots or ()
    )


def main_file(folder: Path) -> str:
    """The path of the skill's SKILL.md, which the format also allows in lower case."""
    usual, lower = f"{folder}/SKILL.md", f"{folder}/skill.md"
    return lower if not os.path.lexists(usual) and os.path.lexists(lower) else usual


def _load(skill: Skill, policy: Policy) -> tuple[Skill, Sequence[str]]:
    """The skill with its description, and remarks on its front matter. Raises ToolError."""
    if len(skill.name) > _MAX_NAME_CHARS or not skill.name.isprintable():
        raise ToolError(
            "invalid_input", f"a skill's name is at most {_MAX_NAME_CHARS} printable characters. Rename it."
        )
    path = main_file(skill.folder)
    try:
        if skill.source == "workspace":
            policy.readable(path)
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            status = os.stat(files.locate(skill, os.path.basename(path), policy))
    except FileNotFoundError:
        raise ToolError("not_found", "it has no SKILL.md. Add one, or move the folder.") from None
    except OSError as error:
        raise ToolError("io_error", f"{error.strerror}.") from None
    head = _read_head(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    if isinstance(head, str):
        raise ToolError("invalid_input", head)
    remarks = list(head.remarks)
    if head.name != skill.name:
        given = f"the name {head.name[:100]!r}" if head.name else "no name"
        remarks.append(f"SKILL.md gives {given}, so the skill goes by its folder's name")
    if len(head.description) > _MAX_DESCRIPTION_CHARS:
        remarks.append(f"only the first {_MAX_DESCRIPTION_CHARS:,} characters of the description are used")
    description = head.description[:_MAX_DESCRIPTION_CHARS]
    return evolve(skill, description=description, only_when_named=head.only_when_named), remarks


@lru_cache(maxsize=10_000)
def _read_head(path: str, stamp: object) -> document.SkillDocument | str:
    """The file without its body, or why it cannot be used. `stamp` changes whenever the file does."""
    try:
        file = read_text(path, "SKILL.md", files.MAX_TEXT_BYTES)
        if file.cut:
            return f"SKILL.md is over {files.MAX_TEXT_BYTES:,} bytes. Move some of it to other files."
        if file.lossy:
            return "SKILL.md is not UTF-8. Save it as UTF-8."
        return evolve(document.parse(file.text), body="")
    except ToolError as error:
        return error.message
    except document.BadDocument as error:
        return f"SKILL.md cannot be used, as {error}."
