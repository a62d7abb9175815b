"""The character sheet: a personality's policy, as Markdown."""

from ..errors import ConfigError
from ..personality.model import Personality
from ..sandbox import Sandbox
from ..script import RUN_CODE, limits
from ..script.surface import CATEGORIES
from ..tools.policy import Policy
from .turn.services import Services


async def character_sheet(services: Services, personality: Personality, policy: Policy) -> str:
    try:
        model = services.choose_model(personality).id
    except ConfigError as error:
        model = str(error)
    sandbox = await services.sandbox.get() if RUN_CODE in policy.tools else None
    files, count = policy.files, len(policy.tools)
    toolset = [f"{count} tool{'' if count == 1 else 's'}:", *(f"- {name}" for name in policy.tools)]
    if sandbox:
        toolset.append(
            f"- Script-callable (run_code): {len(policy.script_tools)} of {count} tools "
            f"(excluded: {', '.join(CATEGORIES)})"
        )
        if policy.script_only:
            toolset.append(
                f"- Offered only in scripts: {', '.join(filter(policy.script_only.__contains__, policy.tools))}"
            )
    elif "execute_code" in personality.toolset and "execute_code" not in policy.tools:
        toolset.append("- No scripts: the tool that runs them is run_code. List it in place of execute_code.")

    def reach(roots: tuple[str, ...] | None) -> str:
        if roots is None:
            return "the workspace" if files.options.confine_to_workspace else "anywhere"
        return ", ".join(roots) or "nothing"

    gated = [name for name, tool in policy.tools.items() if tool.needs_approval is True]
    sometimes = [name for name, tool in policy.tools.items() if callable(tool.needs_approval)]
    approval = [
        "- Approval: manual",
        *([f"  - always: {', '.join(gated)}"] if gated else []),
        *([f"  - depending on the call: {', '.join(sometimes)}"] if sometimes else []),
    ]
    allowed = ", and also ".join(", ".join(hosts) or "no host" for hosts in policy.network.allow)
    sections = {
        "Model": [model],
        "Toolset": toolset,
        "Sandbox": _sandbox(sandbox) if sandbox else [],
        "Files": [
            f"- Workspace: {files.root}",
            f"- Read: {reach(files.read_roots)}",
            f"- Write: {reach(files.write_roots)}",
            *(["- Shell: confined; `unconfined` always needs approval"] if files.options.shell == "confined" else []),
        ],
        "Safety": [
            *(approval if policy.rules.approvals else ["- Approval: off"]),
            *(f"- Deny rule: {rule}" for rule in policy.rules.deny_rules),
            f"- Network allowed: {allowed or 'any public host'}",
            *(f"- Network denied: {host}" for host in policy.network.deny),
        ],
        "Limits": [
            f"- {policy.rules.max_tool_calls} tool calls and {policy.rules.max_steps} model steps per turn",
            "- No cost cap" if policy.rules.max_cost_usd is None else f"- ${policy.rules.max_cost_usd:g} per session",
        ],
        "Not in effect": [f"- {note}" for note in policy.not_in_effect],
    }
    title = f"# {personality.name} ({personality.id})" if personality.name else f"# {personality.id}"
    blocks = ["\n".join([f"## {heading}", *lines]) for heading, lines in sections.items() if lines]
    return "\n\n".join([f"{title}\n{personality.description}".rstrip(), *blocks])


def _sandbox(sandbox: Sandbox) -> list[str]:
    return [
        f"- {sandbox.name}: {sandbox.summary}",
        f"- Runtimes: {', '.join(sandbox.runtimes)}",
        f"- Per script: {limits.DEFAULT_MAX_CALLS} tool calls, {limits.MAX_TIMEOUT_MS:,} ms, "
        f"{limits.MAX_VALUE_CHARS:,} characters per result, {limits.MAX_RESULT_CHARS:,} characters of output",
    ]
