"""One server's entry, in any client's dialect, as a `[plugins.mcp.servers.<name>]` table."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ethos_runtime import ConfigError

_URL_KEYS = ("url", "serverUrl", "httpUrl")
ADDRESS_KEYS = ("command", *_URL_KEYS)
_TYPES = ("stdio", "http", "streamablehttp", "sse")
# Cline's timeout is in seconds, and is an hour at most. Other clients give milliseconds under the same key.
_LONGEST_IN_SECONDS = 3600
_EDITOR_VARIABLE = re.compile(
    r"(?<!\$)\$\{(?:input:(?P<input>[^}]+)|(?P<name>userHome|pathSeparator|/|workspace(?:Root|Folder(?:Basename)?)))\}"
)
_UNKNOWN_VARIABLE = re.compile(r"(?<!\$)\$\{(config|command|file|workspaceFolder):(?!-)")
_WITHOUT_EFFECT = {
    "envFile": "is not read. Give its variables in `env`",
    "oauth": "is not read. Give a client's id in the server's `oauth` table",
    "auth": "is not read. Give a client's id in the server's `oauth` table",
}


class Translator:
    """Translates one entry. `notes` then say what was changed or left out."""

    def __init__(self, file: Path, project: str | None, inputs: object) -> None:
        self.notes: list[str] = []
        self._project = project or _project_of(file)
        self._inputs = [one for one in inputs if isinstance(one, dict)] if isinstance(inputs, list) else []

    def translate(self, entry: object) -> dict[str, Any] | None:
        """None for a server that is switched off. Raises ConfigError."""
        if not isinstance(entry, dict):
            raise ConfigError("it is not an object")
        # Editors write every key, and leave those empty that do not apply.
        rest = {key: value for key, value in entry.items() if value not in (None, "", [], {})}
        if _flag(rest, "disabled", False) or not _flag(rest, "enabled", True):
            self.notes.append("left out, because it is disabled")
            return None

        table: dict[str, Any] = {}
        kind = _type_of(rest)
        url_key = next((key for key in _URL_KEYS if key in rest), None)
        if "command" in rest and (kind in ("stdio", None) or not url_key):
            table |= {key: self._text(rest.pop(key), key) for key in ("command", "cwd") if key in rest}
            table |= {"args": self._list(rest, "args"), "env": self._mapping(rest, "env")}
            table["cwd"] = self._folder(table)
        elif url_key:
            table["url"] = url = self._text(rest.pop(url_key), url_key)
            table["headers"] = self._mapping(rest, "headers")
            if kind == "sse" or (kind is None and re.search(r"/sse/?(\?|$)", url)):
                table["transport"] = "sse"
        else:
            raise ConfigError("it has neither a `command` nor a `url`")
        table["disabled_tools"] = self._list(rest, "disabledTools") + self._list(rest, "excludeTools")
        approved = self._list(rest, "autoApprove") + self._list(rest, "alwaysAllow")
        table["auto_approve"] = ["*"] if _flag(rest, "trust", False) else approved
        table["timeout_s"] = self._seconds(rest.pop("timeout", None))
        self.notes += [f"{key!r} {_WITHOUT_EFFECT.get(key, 'has no effect here')}" for key in rest]
        return {key: value for key, value in table.items() if value}

    def _folder(self, table: dict[str, Any]) -> str:
        """A client starts a project's servers in that project, while our settings hold for every folder."""
        folder: str = table.get("cwd", "")
        if folder.startswith(("/", "~", "${")):
            return folder
        if self._project:
            return os.path.normpath(os.path.join(self._project, folder))
        if folder or any(word.startswith(("./", "../")) for word in (table["command"], *table["args"])):
            self.notes.append("it has a relative path, and the file is in no project. Give it an absolute `cwd`")
        return folder

    def _list(self, rest: dict[str, Any], key: str) -> list[str]:
        if not isinstance(given := rest.pop(key, []), list):
            raise ConfigError(f'`{key}` must be a list, such as ["a", "b"]')
        return [self._text(item, key) for item in given]

    def _mapping(self, rest: dict[str, Any], key: str) -> dict[str, str]:
        if not isinstance(given := rest.pop(key, {}), dict):
            raise ConfigError(f'`{key}` must be an object, such as {{"NAME": "value"}}')
        self.notes += [f"{name!r} in `{key}` is null, and is left out" for name in given if given[name] is None]
        return {_whole(name, key): self._text(value, key) for name, value in given.items() if value is not None}

    def _text(self, value: object, key: str) -> str:
        if isinstance(value, int | float) and key in ("args", "env", "headers"):
            return json.dumps(value)
        if not isinstance(value, str):
            raise ConfigError(f"`{key}` must hold text")
        if unknown := _UNKNOWN_VARIABLE.search(value):
            raise ConfigError(f"only an editor can fill in the ${{{unknown[1]}:...}} in `{key}`. Use ${{VARIABLE}}")
        return _whole(_EDITOR_VARIABLE.sub(self._fill_in, value), key)

    def _fill_in(self, match: re.Match[str]) -> str:
        if match["input"]:
            return self._variable_for(match["input"])
        if match["name"] == "userHome":
            return "${HOME}"
        if match["name"] in ("pathSeparator", "/"):
            return os.sep
        if self._project is None:
            raise ConfigError(f"the file is in no project, so {match[0]} has no value. Write the folder itself")
        return os.path.basename(self._project) if match["name"].endswith("Basename") else self._project

    def _variable_for(self, input_id: str) -> str:
        """VS Code prompts for an input. With the prefix, one called `path` or `user` takes no usual variable."""
        declared = next((one for one in self._inputs if one.get("id") == input_id), {})
        prefix = "MCP_SECRET_" if declared.get("password") else "MCP_"
        variable = prefix + re.sub(r"[^A-Z0-9]", "_", input_id.upper())
        if (note := f"the input {input_id!r} comes from the variable {variable}") not in self.notes:
            self.notes.append(note)
        default = declared.get("default")
        return f"${{{variable}:-{default}}}" if isinstance(default, str) and "}" not in default else f"${{{variable}}}"

    def _seconds(self, timeout: object) -> float | None:
        if timeout is None:
            return None
        if isinstance(timeout, str) and timeout.isdecimal():
            timeout = float(timeout)
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < 1e12:
            self.notes.append("'timeout' has no effect, since it is not a usable number")
            return None
        if timeout >= 1000:
            unit = "milliseconds" if timeout > _LONGEST_IN_SECONDS else "seconds"
            self.notes.append(f"its 'timeout' is read as {unit}. Set `timeout_s` if that is wrong")
        return timeout / 1000 if timeout > _LONGEST_IN_SECONDS else timeout


def _project_of(file: Path) -> str | None:
    folder = Path(os.path.abspath(file)).parent
    if folder.name in (".vscode", ".cursor", ".roo", ".gemini") and folder.parent != Path.home():
        return str(folder.parent)
    return str(folder) if file.name == ".mcp.json" else None


def _flag(rest: dict[str, Any], key: str, default: bool) -> bool:
    if not isinstance(value := rest.pop(key, default), bool):
        raise ConfigError(f"`{key}` must be true or false")
    return value


def _type_of(rest: dict[str, Any]) -> str | None:
    given = [rest.pop(key) for key in ("type", "transportType", "transport") if key in rest]
    kind = re.sub(r"[-_ ]", "", str(given[0]).lower()) if given else None
    if kind not in (*_TYPES, None):
        raise ConfigError("its type is not stdio, http or sse")
    return kind


def _whole(text: str, key: str) -> str:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise ConfigError(f"`{key}` holds a NUL or half of a character")
    return text
