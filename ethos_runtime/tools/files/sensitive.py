"""Which files hold credentials, and which run by themselves later or steer the next agent. Both go by names."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from cachetools.func import ttl_cache

# Each matches the end of a path, and `*` stays within one name. One that starts with `!` is an exception.
CREDENTIALS = (
    *(".env", ".env.*", "*.env", ".envrc", ".dev.vars", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf"),
    *(".git-credentials", ".htpasswd", ".vault-token", ".s3cfg", "*.tfstate", "*.tfstate.backup", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks"),
    *(".aws/credentials", ".docker/config.json", ".kube/config", "kubeconfig", "gh/hosts.yml", "proc/*/environ"),
    *("*credentials.json", "credentials.toml", "client_secret*.json", "service-account*.json", ".codex/auth.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
    *("!*.example", "!*.sample", "!*.template", "!*.dist", "!*.pub", "!cacert.pem"),
)

# Each matches a file or a folder anywhere in a path.
_RUN_LATER = {
    "is under .git, whose hooks and settings run as commands": ".git",
    "is a hook or a start-up file, which runs by itself": (
        ".husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml .gitconfig .gitmodules .config/git "
        ".github/workflows .gitlab-ci.yml .envrc mise.toml .mise.toml .bashrc .bash_profile .bash_login .bash_logout "
        ".profile .zshrc .zshenv .zprofile .zlogin .config/fish .config/autostart .config/systemd launchagents .ssh "
        "*.pth sitecustomize.py usercustomize.py .pdbrc .gdbinit .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs"
    ),
    "holds an editor's or an MCP client's settings, which can start commands": (
        ".vscode *.code-workspace .idea .zed .devcontainer .devcontainer.json .vimrc .exrc .nvim.lua .dir-locals.el "
        ".mcp.json mcp.json mcp_config.json claude_desktop_config.json .claude.json opencode.json ethos.toml"
    ),
    "gives instructions or settings to the next agent": (
        "agents.md agents.override.md claude.md claude.local.md gemini.md .cursorrules .windsurfrules .clinerules "
        ".aider.conf.yml .agents .claude .codex .continue .cursor .gemini .roo .windsurf "
        ".github/agents .github/copilot-instructions.md .github/hooks .github/instructions .github/skills"
    ),
}
_ALL_RUN_LATER = tuple(" ".join(_RUN_LATER.values()).split())
# Nobody reviews these in a diff. Removing one is only tidying up.
_INSTALLED = "site-packages dist-packages node_modules __pycache__"
_IS_INSTALLED = "is installed code, which runs without anyone's review"
_MODULE_ENDINGS = (".py", ".pyc", ".so")
# Libraries try to import from these packages, which need no __init__.py and are seldom installed.
_NAMESPACE_PACKAGES = ("backports", "com", "compression", "google", "java", "org", "zope")


@cache
def _matcher(patterns: tuple[str, ...], end: str) -> re.Pattern[str]:
    choices = "|".join(re.escape(pattern.casefold()).replace(r"\*", "[^/]*") for pattern in patterns)
    return re.compile(rf"/(?:{choices}){end}" if patterns else "(?!)")


@cache
def credential_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Tells by its path whether a file matches. A search puts every file to it, so it looks only at the path's end."""
    included = _matcher(tuple(one for one in patterns if not one.startswith("!")), r"\Z").search
    excepted = _matcher(tuple(one[1:] for one in patterns if one.startswith("!")), r"\Z").search
    last_name = _matcher(tuple(one.rpartition("/")[2] for one in patterns if not one.startswith("!")), r"\Z").match

    def matches(path: str) -> bool:
        folded = f"/{path.casefold()}"
        return bool(last_name(folded, folded.rfind("/")) and included(folded) and not excepted(folded))

    return matches


def why_it_runs_later(real: str, shown: str, root: str, *, is_removed: bool) -> str | None:
    """The rest of a sentence that starts with the file's name, if changing it is as good as running a command.

    `shown` is the path from the workspace's `root`, so that the folders above a workspace say nothing of its files.
    """
    for why, patterns in _RUN_LATER.items():
        if _is_within(shown, patterns):
            return why
    for place, why in _places_named_in(root).items():
        if f"{real}/".startswith(f"{place}/"):
            return why
    if is_removed:
        return None
    if _is_within(shown, _INSTALLED) or _is_in_environment(real, root):
        return _IS_INSTALLED
    return "is a module that this program's own Python could import" if _could_be_imported(real) else None


def is_named_to_run_later(path: str) -> bool:
    """Whether it is itself one of those files, or a folder of them. A confined command is kept from these."""
    return _matcher(_ALL_RUN_LATER, r"\Z").search(path.casefold()) is not None


def importable_in(folders: Sequence[str]) -> Iterator[str]:
    """The modules and packages in these folders that this program's own Python could import. It blocks."""
    for entry in {_real_folder(entry or os.getcwd()) for entry in sys.path}:
        if any(f"{entry}/".startswith(f"{folder}/") for folder in folders) and not _is_within(entry, _INSTALLED):
            with suppress(OSError):
                for path in (f"{entry}/{name}" for name in os.listdir(entry)):
                    inner = "__init__.py" if os.path.exists(f"{path}/__init__.py") else "any.py"
                    if _could_be_imported(f"{path}/{inner}" if os.path.isdir(path) else path):
                        yield path


def _is_within(path: str, patterns: str) -> bool:
    return _matcher(tuple(patterns.split()), "/").search(f"/{path.casefold()}/") is not None


@ttl_cache(ttl=1)  # a script may change thousands of files at once
def _places_named_in(root: str) -> dict[str, str]:
    """The places with ordinary names that a project has made sensitive, each with the reason."""
    places = {
        os.path.realpath(rules): f"is what {name} leads to, and so gives instructions to the next agent"
        for name in ("AGENTS.md", "CLAUDE.md")
        if os.path.islink(rules := os.path.join(root, name))
    }
    with suppress(OSError):
        settings = Path(root, ".git/config").read_text(errors="replace")
        for named in re.findall(r'(?im)^\s*hookspath\s*=\s*"?([^"\n]+?)"?\s*$', settings):
            places[os.path.realpath(os.path.join(root, os.path.expanduser(named)))] = "is among git's hooks"
    return places


def _is_in_environment(real: str, root: str) -> bool:
    """Whether it is in one of Python's virtual environments, unless the whole workspace is."""
    folder = os.path.dirname(real)
    while folder not in (root, "/"):
        if os.path.exists(f"{folder}/pyvenv.cfg"):
            return True
        folder = os.path.dirname(folder)
    return False


def _could_be_imported(real: str) -> bool:
    """Libraries import by name what may not be installed, so in the program's own folder any module counts."""
    if not real.endswith(_MODULE_ENDINGS):
        return False
    is_programs_own = True
    for entry in sys.path:
        is_programs_own &= entry != os.path.dirname(os.__file__)  # the standard library comes after the program
        if not real.startswith((folder := _real_folder(entry or os.getcwd())) + "/"):
            continue
        first, is_nested, _ = real[len(folder) + 1 :].partition("/")
        if not (name := first if is_nested else first.partition(".")[0]).isidentifier():
            continue
        if name in sys.modules or name in sys.stdlib_module_names or name in _NAMESPACE_PACKAGES:
            return True
        found, package = PathFinder.find_spec(name), f"{folder}/{first}/__init__.py"
        if found and found.origin:
            # A project that is installed for editing is only ordinary source, while this program does not use it.
            if is_programs_own or not _real_folder(found.origin).startswith(f"{folder}/"):
                return not is_nested or os.path.exists(package) or real == package
        elif not is_nested or real == package:
            return True
    return False


_real_folder = cache(os.path.realpath)
