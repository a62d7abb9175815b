"""Guards network calls once a session has read a credential file."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from ethos_runtime import ToolCall, ToolResult, Verdict

from .settings import Settings

# Each matches the end of a path, and `*` stays within one name.
_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.pem", "*.key", "*.p12", "*.pfx", "*.tfstate", "environ"),
    *(".aws/credentials", ".docker/config.json", ".kube/config", "gh/hosts.yml", "*credentials.json"),
    *("credentials.toml", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
)
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_NETWORK_TOOLS = ("web_search", "web_extract", "mcp__*")
_NETWORK_PROGRAMS = {"curl", "wget", "nc", "ncat", "socat", "telnet", "ssh", "scp", "sftp", "rsync", "ftp"}
_SHOW_NO_CONTENT = {"write_file", "remove", "mkdir", "list_dir", "file_stat", "tree", "glob"}
# A copy or a move counts as a read, since the new name would tell nothing.
_PATH_ARGUMENTS = ("path", "paths", "source", "from", "to")


class CredentialRule:
    name = "credentials"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._verdict = getattr(Verdict, settings.network_after_credentials)
        self._network_tools = (*_NETWORK_TOOLS, *settings.network_tools)

    def ignores(self, call: ToolCall) -> bool:
        return not (self._uses_network(call) or self._first_credential(iter([call.args["path"]])))

    def before_call(self, call: ToolCall) -> Verdict | None:
        read = call.state.get(self)
        if read is None and call.toolset == "terminal":  # one command can both read and send
            read = self._first_credential(_paths_named(call))
        if read is None or not self._uses_network(call):
            return None
        verdict: Verdict = self._verdict(f"{call.tool} can reach the network, and this session has read {read}")
        return verdict

    def after_call(self, call: ToolCall, result: ToolResult) -> None:
        if self not in call.state and (read := self._first_credential(_paths_read(call, result))):
            call.state[self] = read

    def _uses_network(self, call: ToolCall) -> bool:
        if any(fnmatchcase(call.tool, pattern) for pattern in self._network_tools):
            return True
        return call.toolset == "terminal" and any(os.path.basename(word) in _NETWORK_PROGRAMS for word in _words(call))

    def _first_credential(self, paths: Iterator[str]) -> str | None:
        for path in paths:
            if self._pattern.search(f"/{path[-300:].lower()}") and not path.endswith(_TEMPLATES):
                return path[-300:]
        return None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        globs = (*_FILES, *self._settings.credential_files)
        choices = "|".join(re.escape(glob.lower()).replace(r"\*", "[^/]*") for glob in globs)
        return re.compile(rf"/(?:{choices})\Z")


def _words(call: ToolCall) -> Iterator[str]:
    return iter(re.findall(r"""[^\s"'`;&|<>()=@]+""", str(call.args.get("command", ""))))


def _paths_named(call: ToolCall) -> Iterator[str]:
    """The words of a command, but for code such as `process.env` or `row.key` that only looks like a file."""
    for word in _words(call):
        if not re.fullmatch(r"[^/]*(\w\.env|\.key|environ)", word) or os.path.exists(
            os.path.join(call.files.root, word)
        ):
            yield word


def _paths_read(call: ToolCall, result: ToolResult) -> Iterator[str]:
    if call.toolset == "terminal":  # a command that failed may still have printed the file
        yield from _paths_named(call)
    if result.is_error or call.tool in _SHOW_NO_CONTENT:
        return
    for name in _PATH_ARGUMENTS:
        given = call.args.get(name)
        for path in given if isinstance(given, list) else [given]:
            if isinstance(path, str):
                yield os.path.normpath(path)
                if os.path.islink(absolute := os.path.join(call.files.root, path)):
                    yield os.path.realpath(absolute)
    if call.tool == "grep":
        yield from set(re.findall(r"(?m)^(.{1,500}?):\d+:", result.value))
