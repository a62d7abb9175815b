"""Reads a personality's config.yaml into one flat mapping of dotted keys.

Two dialects are accepted, even mixed: real YAML, and the TypeScript Ethos's `dotted.key: rest of the line`,
where a value may hold `: `. So the file is read one top-level entry at a time.
"""

import re
from collections.abc import Iterator
from typing import Any

from ..errors import ConfigError

_MAX_ENTRIES = 2_000
_FLAT_ENTRY = re.compile(r"([\w./@-]+)[ \t]*:[ \t]+(\S.*)")
_GUARDS = ("safety", "fs_reach", "plugins", "mcp_servers")
_DEEP_NESTING = re.compile(r"(?:[\[{] *){50}")
_HOST_LINE = re.compile(r"^ *(?:- +\*\.|(?:[\w.]+\.)?(?:allow|deny): +\[).*$", re.MULTILINE)
_HOST_PATTERN = re.compile(r"(?<=[\[, ])\*\.[\w.-]+")


def parse_yaml(text: str, first_line: int = 1) -> Any:
    """Every scalar stays a string, so `off` is not False and `1.10` is not 1.1."""
    import yaml

    if _DEEP_NESTING.search(text):  # PyYAML would take seconds to refuse it
        raise ConfigError(f"near line {first_line}: the brackets are nested too deeply. Take some out.")
    try:
        # Aliases could make a small file unfold into a huge value, and these files have no use for them.
        if "*" in text and any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ConfigError(f"near line {first_line}: a value that starts with * must be quoted.")
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "this is not YAML"
        advice = "Indent with spaces, not tabs" if "'\\t'" in problem else "Correct it"
        raise ConfigError(f"line {first_line + (mark.line if mark else 0)}: {problem}. {advice}.") from None


def parse_config(text: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for number, lines in _entries(text):
        for key, value in _flatten(_parse_entry(number, lines), ""):
            if key in settings:
                raise ConfigError(f"line {number}: {key} is set twice. Keep one.")
            settings[key] = value
    return settings


def _entries(text: str) -> list[tuple[int, list[str]]]:
    lines = text.split("\n")
    content = [line for line in lines if line.strip() and not line.lstrip().startswith("#") and line.rstrip() != "---"]
    if len(content) > _MAX_ENTRIES:
        raise ConfigError(f"it has over {_MAX_ENTRIES:,} lines. Shorten it.")
    if content and content[0].startswith(("{", " ")):  # JSON, or a document indented as a whole
        return [(1, lines)]
    entries: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        if line.startswith("#") or line.rstrip() in ("---", "..."):
            line = ""
        if entries and (not line or line[0] in " \t-]}"):
            entries[-1][1].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            entries.append((number, [line]))
    return entries


def _parse_entry(number: int, lines: list[str]) -> dict[str, Any]:
    alone = all(not line.strip() or line.lstrip().startswith("#") for line in lines[1:])
    flat = _FLAT_ENTRY.fullmatch(lines[0].rstrip()) if alone else None
    if flat and flat[1] in ("name", "description") and flat[2][0] not in "\"'":
        return {flat[1]: flat[2].partition(" # ")[0]}
    try:
        parsed = _parse_with_host_patterns("\n".join(lines) + "\n", number)
    except ConfigError:
        # A broken list or table is a mistake, not a sentence, and taking it as text could drop a safety rule.
        if flat is None or (flat[2][0] in "[{\"'" and flat[1].startswith(_GUARDS)):
            raise
        return {flat[1]: flat[2]}
    if not isinstance(parsed, dict):
        raise ConfigError(f"line {number}: expected `key: value`, with a space after the colon.")
    return parsed


def _parse_with_host_patterns(text: str, number: int) -> Any:
    """To YAML a bare `*.example.org` is a broken alias, but people write it."""
    try:
        return parse_yaml(text, number)
    except ConfigError:
        return parse_yaml(_HOST_LINE.sub(lambda line: _HOST_PATTERN.sub(r'"\g<0>"', line[0]), text), number)


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value not in ("", "null"):
            yield prefix + key, value
