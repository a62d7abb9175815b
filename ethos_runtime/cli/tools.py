"""ethos tools"""

from typing import Any

import click

from ..runtime import Runtime
from ..text import from_json
from .options import with_runtime
from .output import say, say_json
from .single_call import call_and_print


@click.group()
def command() -> None:
    """List a personality's tools, or call one."""


@command.command("list")
@with_runtime("personality workspace sandbox config json", store="memory")
async def list_tools(runtime: Runtime, as_json: bool) -> None:
    """List the personality's tools. Those that a script can call have a star."""
    policy = await runtime.policy()
    in_scripts = policy.script_tools if "run_code" in policy.tools else {}
    if as_json:
        fields = ("name", "toolset", "read_only", "description", "input_schema", "data_schema")
        rows = [{field: getattr(tool, field) for field in fields} for tool in policy.tools.values()]
        return say_json([row | {"script_callable": row["name"] in in_scripts} for row in rows])
    width = max(map(len, policy.tools), default=0)
    for name, tool in policy.tools.items():
        summary = tool.description.partition("\n")[0].partition(". ")[0].rstrip(".")
        say(f"{'*' if name in in_scripts else ' '} {name:<{width}}  {summary}")
    return None


@command.command()
@click.argument("name")
@click.argument("arguments", metavar="[JSON]", default="{}")
@with_runtime("personality workspace session sandbox config yes json")
async def call(runtime: Runtime, name: str, arguments: str, **rest: Any) -> int:
    """Call one tool under the personality's policy, and print what a model would get."""
    try:
        args = from_json(arguments)
    except ValueError as error:
        raise click.UsageError(
            f"""The arguments are not JSON ({error}). Write them as '{{"path": "a.md"}}'."""
        ) from None
    return await call_and_print(runtime, name, args, **rest)
