"""Finds the servers in another client's settings file, and names each so that we can use it."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ethos_runtime import ConfigError
from ethos_runtime.config import structure

from ..server_settings import SERVER_NAME, ServerSettings, ServersFile
from .dialects import ADDRESS_KEYS, Translator

# Claude Code keeps its prompt history in the same file.
_MAX_BYTES = 50_000_000
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))")
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")


def read_servers(path: Path) -> ServersFile:
    """Raises ConfigError for a file that cannot be used at all. A faulty server costs only itself."""
    found = ServersFile()
    document = _parse(_read_text(path), path, found.notes)
    entries = list(_entries(document, path))
    usable_names = {name for name, _, _ in entries if re.fullmatch(SERVER_NAME, name)}
    for written, entry, project in entries:
        translator = Translator(path, project, inputs=document.get("inputs"))
        try:
            if table := translator.translate(entry):
                settings = structure(table, ServerSettings, "its settings")
                name = _free_name(written, taken=found.tables.keys() | (usable_names - {written}))
                found.tables[name], found.servers[name] = table, settings
                if name != written:
                    translator.notes.insert(0, f"its name here is {name}")
        except ConfigError as error:
            found.incomplete, translator.notes = True, [f"left out, because {str(error).rstrip('.')}"]
        label = f"{written!r} of the project {project!r}" if project else repr(written)
        found.notes += [f"{label}: {note}." for note in translator.notes]
    return found


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES or not path.is_file():
            raise ConfigError(f"{path} is not a file of up to {_MAX_BYTES // 10**6} MB. Name a JSON file.")
        raw = path.read_bytes()
        return re.sub(r"\r\n?", "\n", raw.decode(json.detect_encoding(raw)))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _parse(text: str, path: Path, notes: list[str]) -> dict[str, Any]:
    def blank(match: re.Match[str]) -> str:
        """Spaces keep the line and column of an error true."""
        return re.sub(r".", " ", match[0]) if match[1] else match[0]

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(merged := dict(pairs)) < len(pairs):
            repeated = [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]
            notes.extend(f"{key!r} is given more than once, and only the last counts." for key in repeated)
        return merged

    if not text.strip():
        raise ConfigError(f"{path} is empty. Name the file that lists your MCP servers.")
    try:
        document = json.loads(_TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text)), object_pairs_hook=as_dict)
    except (ValueError, RecursionError) as error:
        found = text[error.pos : error.pos + 1] if isinstance(error, json.JSONDecodeError) else ""
        unexpected = found == "`" or not found.isascii()  # as when it was pasted from a page or a chat
        odd = f" The character there is a {unicodedata.name(found, 'control').lower()}." if unexpected else ""
        raise ConfigError(f"{path} is not valid JSON: {error}.{odd} Correct it and try again.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path} must hold an object, such as {{"mcpServers": {{...}}}}.')
    return document


def _entries(document: dict[str, Any], path: Path) -> Iterator[tuple[str, object, str | None]]:
    """Each server's name and entry, and the folder of its project if the file holds several projects."""
    if isinstance(nested := document.get("mcp"), dict):  # VS Code's settings.json
        document |= {key: nested[key] for key in ("servers", "inputs") if key in nested and key not in document}
    groups: list[tuple[Any, str | None]] = [
        (document[key], None) for key in ("mcpServers", "servers", "mcp.servers") if key in document
    ]
    if isinstance(projects := document.get("projects"), dict):  # Claude Code's ~/.claude.json
        groups += [(one.get("mcpServers", {}), folder) for folder, one in projects.items() if isinstance(one, dict)]
    if not groups and any(isinstance(one, dict) and one.keys() & ADDRESS_KEYS for one in document.values()):
        groups = [(document, None)]  # a Claude Code plugin's .mcp.json has no outer key
    if not groups:
        raise ConfigError(f'{path} has neither "mcpServers" nor "servers". Name the file that lists your MCP servers.')
    for group, project in groups:
        if not isinstance(group, dict):
            raise ConfigError(f'The servers in {path} must be an object, such as {{"git": {{"command": "uvx"}}}}.')
        yield from ((name, entry, project) for name, entry in group.items())


def _free_name(written: str, taken: Collection[str]) -> str:
    if re.fullmatch(SERVER_NAME, written) and written not in taken:
        return written
    unaccented = unicodedata.normalize("NFKD", written).encode("ascii", "ignore").decode()
    base = "-".join(re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", unaccented)) or "server"
    endings = (f"-{number}" if number > 1 else "" for number in count(1))
    return next(name for ending in endings if (name := base[: 32 - len(ending)].rstrip("-_") + ending) not in taken)
