"""Guards network calls once a session has read a credential file."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ethos_runtime import ToolCall, ToolResult, Verdict

from .settings import Settings

_NETWORK_TOOLS = ("web_search", "web_extract", "mcp__*")
_NETWORK_PROGRAMS = {"curl", "wget", "nc", "ncat", "socat", "telnet", "ssh", "scp", "sftp", "rsync", "ftp"}


class CredentialRule:
    """The runtime labels a session when a tool or a script reads such a file. This adds what a command names."""

    name = "credentials"
    only_calls = True

    def __init__(self, settings: Settings) -> None:
        self._verdict = getattr(Verdict, settings.network_after_credentials)
        self._network_tools = (*_NETWORK_TOOLS, *settings.network_tools)

    def ignores(self, call: ToolCall) -> bool:
        return not self._uses_network(call)

    def before_call(self, call: ToolCall) -> Verdict | None:
        # One command can both read and send.
        read = (call.labels and call.labels.get("credentials")) or _credential_named(call)
        if read is None or not self._uses_network(call):
            return None
        verdict: Verdict = self._verdict(f"{call.tool} can reach the network, and this session has read {read}")
        return verdict

    def after_call(self, call: ToolCall, result: ToolResult) -> None:
        """A command that failed may still have printed the file."""
        if call.labels and (read := _credential_named(call)):
            call.labels.add("credentials", read)

    def _uses_network(self, call: ToolCall) -> bool:
        if (call.definition and call.definition.outward) or any(
            fnmatchcase(call.tool, pattern) for pattern in self._network_tools
        ):
            return True
        return any(os.path.basename(word) in _NETWORK_PROGRAMS for word in _words(call))


def _words(call: ToolCall) -> Iterator[str]:
    command = call.args.get("command", "") if call.effect.on == "workspace" else ""
    return iter(re.findall(r"""[^\s"'`;&|<>()=@]+""", str(command)))


def _credential_named(call: ToolCall) -> str | None:
    """The first in a command, but for code such as `process.env` or `row.key` that only looks like a file."""
    for word in filter(call.files.is_credential, (word[-300:] for word in _words(call))):
        if not re.fullmatch(r"[^/]*(\w\.env|\.key)", word) or os.path.exists(os.path.join(call.files.root, word)):
            return word
    return None
