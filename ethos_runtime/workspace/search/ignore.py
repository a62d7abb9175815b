"""Git's ignore rules, which hold even outside a repository."""

import os
import re
from pathlib import Path

from ...tools import ToolError
from ...tools.files.confinement import STATE_DIRECTORY, TEMP_PREFIX
from ..content import load_text, split_lines
from .globs import Matcher, Rule

_MAX_FILE_BYTES = 1_000_000
_BUILT_IN = [Rule.of(name, anywhere=True) for name in (STATE_DIRECTORY, f"{TEMP_PREFIX}*")]
_GIT = Rule.of(".git", anywhere=True)
_EXCLUDES_FILE = re.compile(r'^\s*excludesfile\s*=\s*(?:"(.*?)"|([^#;\n]*))', re.IGNORECASE | re.MULTILINE)


def rules_at(folder: str, root: str) -> Matcher | None:
    """The rules in force on entering `folder`, without its own .gitignore. None if it is itself ignored."""
    chain = [Path(folder), *Path(folder).parents]
    # The workspace is never ignored as a whole, whatever a repository around it says.
    inside = chain[: chain.index(Path(root))] if Path(root) in chain else []
    top = next((path for path in chain[len(inside) :] if os.path.lexists(path / ".git")), chain[len(inside)])
    rules = Matcher([*_BUILT_IN, *_read(top / ".git/info/exclude"), *_read(_global_file()), _GIT])
    for path in reversed(chain[: chain.index(top)]):
        rules = with_own_file(rules, str(path.parent))
        if path in inside and rules.selects_folder(path.name):
            return None
        rules = rules.enter(path.name)
    return rules


def with_own_file(rules: Matcher, folder: str) -> Matcher:
    own = _read(os.path.join(folder, ".gitignore"))
    return Matcher([*rules.rules, *own, _GIT]) if own else rules


def _global_file() -> str:
    settings = os.path.join(os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or "~/.config"), "git")
    for config in (os.path.expanduser("~/.gitconfig"), os.path.join(settings, "config")):
        if named := _EXCLUDES_FILE.findall(_text(config)):
            return os.path.expanduser("".join(named[-1]).strip())
    return os.path.join(settings, "ignore")


def _text(path: str | Path) -> str:
    try:
        return load_text(str(path), "", _MAX_FILE_BYTES, "surrogateescape").normalised
    except ToolError:
        return ""


def _read(path: str | Path) -> list[Rule]:
    rules = []
    for line in split_lines(_text(path)):
        trimmed = line.rstrip(" ")
        if trimmed.endswith("\\") and trimmed != line:
            trimmed += " "
        pattern = trimmed.removeprefix("!")
        if (body := pattern.rstrip("/")) and line[0] != "#" and "." not in body.split("/"):
            rules.append(
                Rule.of(body, anywhere="/" not in body, negated=pattern != trimmed, folders_only=body != pattern)
            )
    return rules
