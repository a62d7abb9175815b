"""Finds a project's test or lint command from its files."""

import json
import re
from pathlib import Path
from typing import Literal

Job = Literal["test", "lint"]
_READ_BYTES = 1024 * 1024
_JS_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_BY_MANIFEST = {
    "Cargo.toml": {"test": "cargo test", "lint": "cargo clippy"},
    "go.mod": {"test": "go test", "lint": "go vet"},
}


def detect(job: Job, folder: Path, *, with_arguments: bool = False) -> str | None:
    # make would take the arguments for more targets.
    if not with_arguments and re.search(rf"^{job}\s*:(?!=)", _text(folder / "Makefile"), re.MULTILINE):
        return f"make {job}"
    if job in _scripts(folder):
        manager = next((name for lock, name in _JS_MANAGERS.items() if (folder / lock).is_file()), "npm")
        return f"{manager} run {job}" + (" --" if with_arguments and manager == "npm" else "")
    for manifest, commands in _BY_MANIFEST.items():
        if (folder / manifest).is_file():
            return commands[job] + (" ./..." if manifest == "go.mod" and not with_arguments else "")
    return _python_tests(folder) if job == "test" else _python_linter(folder)


def _scripts(folder: Path) -> list[str]:
    try:
        return list(json.loads(_text(folder / "package.json"))["scripts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


def _python_tests(folder: Path) -> str | None:
    signs = ("pyproject.toml", "pytest.ini", "tox.ini", "setup.py", "conftest.py", "test_*.py", "tests/test_*.py")
    if not any(any(folder.glob(sign)) for sign in signs):
        return None
    return f"{_program(folder, 'python3')} -m pytest"


def _python_linter(folder: Path) -> str | None:
    if "[tool.ruff" in _text(folder / "pyproject.toml") or any(folder.glob("*ruff.toml")):
        return f"{_program(folder, 'ruff')} check"
    if any("[flake8]" in _text(folder / name) for name in (".flake8", "setup.cfg", "tox.ini")):
        return _program(folder, "flake8")
    return None


def _program(folder: Path, name: str) -> str:
    """The one in the project's virtual environment, if it has one."""
    return next((path for path in (f".venv/bin/{name}", f"venv/bin/{name}") if (folder / path).is_file()), name)


def _text(path: Path) -> str:
    try:
        if not path.is_file():  # opening a pipe would block
            return ""
        with path.open("rb") as file:
            return file.read(_READ_BYTES).decode(errors="replace")
    except OSError:
        return ""
