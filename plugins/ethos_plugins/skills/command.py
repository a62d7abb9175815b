"""ethos skills"""

import click
from attrs import evolve

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.commands import note, say, say_json, with_runtime

from .library import WORKSPACE_FOLDERS, Library

_SUMMARY_CHARS = 100


@click.group()
def command() -> None:
    """List a personality's skills."""


@command.command("list")
@click.option("--tenant", metavar="ID", help="Include this tenant's saved skills. Default: those of no tenant.")
@with_runtime("personality workspace config json", store="memory")
async def list_skills(runtime: Runtime, tenant: str | None, as_json: bool) -> None:
    """List the skills with their sources, and say which were skipped or hidden."""
    personality = runtime.personality()
    # No other tool bears on the list, and some would start a sandbox or a server.
    reading = [name for name in personality.toolset if name in ("read_file", "read_files")]
    narrowed = evolve(personality, toolset=[*reading, "skill_view", "skill_save"], plugins=(), mcp_servers=())
    policy = await runtime.policy(narrowed)
    if not isinstance(policy.skills, Library):
        raise ConfigError("Another plugin has taken the names skill_view and skill_save. See `ethos plugin list`.")
    found = await policy.skills.find(policy, tenant)
    skills = found.skills.values()
    if as_json:
        fields = ("name", "description", "source", "folder")
        say_json([{field: str(getattr(skill, field)) for field in fields} for skill in skills])
    elif skills:
        width = max(len(skill.name) for skill in skills)
        for skill in skills:
            summary = skill.description[:_SUMMARY_CHARS] + ("…" if len(skill.description) > _SUMMARY_CHARS else "")
            say(f"{skill.name:<{width}}  {skill.source:<11}  {'(only when named) ' * skill.only_when_named}{summary}")
    else:
        note(f"{personality.id} has no skills. Put one in {runtime.home / 'skills'} or in {WORKSPACE_FOLDERS[0]}.")
    own = policy.skills.saved_folder(policy, tenant)
    if tenant is None and any(folder != own for folder in own.parent.parent.glob(f"*/{own.name}")):
        note("Tenants have saved skills of their own. To see one's, pass --tenant.")
    for problem in found.problems:
        note(str(problem))
    if skills and "skill_view" not in personality.toolset and "skills" not in personality.plugins:
        note(f"{personality.id} is not shown these skills. Add skill_view to its toolset.")
