"""Git's ignore rules, which hold even outside a repository."""

import os
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..tools import ToolError
from .atomic import TEMP_PREFIX
from .content import read_bytes
from .files import STATE_DIRECTORY

# Each layer is a folder, with a final slash, and the rules that apply below it. The strongest is last.
Rules = tuple[tuple[str, GitIgnoreSpec], ...]


def rules_above(folder: str, root: str) -> Rules:
    """The rules in force on entering `folder`, without its own .gitignore."""
    chain = [Path(folder), *Path(folder).parents]
    top = next((path for path in chain if (path / ".git").exists()), Path(root) if Path(root) in chain else chain[0])
    base = os.path.join(top, "")
    rules: Rules = ((base, GitIgnoreSpec.from_lines([STATE_DIRECTORY, f"{TEMP_PREFIX}*"])),)
    user = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "git/ignore"
    for path in (top / ".git/info/exclude", user):
        rules += _layer(base, str(path))
    for ancestor in reversed(chain[1 : chain.index(top) + 1]):
        rules = entering(rules, str(ancestor))
    return rules


def entering(rules: Rules, folder: str) -> Rules:
    return rules + _layer(os.path.join(folder, ""), os.path.join(folder, ".gitignore"))


def ignored(rules: Rules, path: str, is_directory: bool) -> bool:
    if path.endswith("/.git"):
        return True
    for base, spec in reversed(rules):
        if (verdict := spec.check_file(path[len(base) :] + "/" * is_directory).include) is not None:
            return verdict
    return False


def _layer(base: str, path: str) -> Rules:
    try:
        lines = read_bytes(path, path, 1_000_000).decode("utf-8-sig", "replace").splitlines()
    except ToolError:
        return ()
    return ((base, GitIgnoreSpec.from_lines(filter(_is_valid, lines))),)


def _is_valid(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False  # git skips such a line too
    return True
