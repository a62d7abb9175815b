"""The packages that a script asks for, and the approval that each needs the first time."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..sandbox import Sandbox
from ..sandbox.choice import SandboxChoice
from ..sandbox.contract import InstallError, Packages
from ..sandbox.requirements import package_names, parse_requirement
from ..tools import ToolContext, ToolError
from ..tools.context import confirm_on_loop, held_reason_of
from .view import folder_under

_MAX_PACKAGES = 50
_MAX_REQUIREMENT_CHARS = 200
_APPROVED_FILE = "approved-packages.txt"


class ScriptPackages:
    """Gives scripts their packages. A name needs no question if it is configured, or stands in the home's file."""

    def __init__(self, sandbox: SandboxChoice, home: Path | None) -> None:
        self._sandbox, self._file = sandbox, home and home / _APPROVED_FILE
        # Tools that work alone have no home.
        self._approved_here: set[str] = set()

    async def provide(
        self, context: ToolContext[Any], args: dict[str, Any], code: str
    ) -> tuple[Sandbox, Packages | None, list[str]]:
        """The sandbox for this code, its packages there, and any notes. Raises ToolError or MustWait."""
        wanted = _requested(args.get("packages") or (), code)
        approved = await self._ask(context, wanted, args) if wanted and self._sandbox.installs_packages else []

        try:
            sandbox, packages = await self._sandbox.for_script(folder_under(context.policy), wanted, context.progress)
        except InstallError as error:
            raise ToolError("execution_failed", f"The script did not run. {error}") from None
        if not wanted or self._sandbox.installs_packages:
            return sandbox, packages, self._remember(approved)
        lack = f"The {sandbox.name} sandbox cannot install {', '.join(wanted)}."
        if _requested(args.get("packages") or (), ""):
            raise ToolError("not_available", f"{lack} That needs Docker or bubblewrap: see `ethos doctor`.")
        return sandbox, None, [lack]  # a header may name what this run never imports

    async def _ask(self, context: ToolContext[Any], wanted: list[str], args: dict[str, Any]) -> list[str]:
        """Gives the names that a person has approved just now."""
        known = {*package_names(self._sandbox.configured_packages), *self._remembered()}
        new = [name for name in package_names(wanted) if name not in known]
        if not new or not context.policy.rules.approvals:
            return []
        if (held_reason := held_reason_of(context)) is not None:
            # Whoever released the call saw its arguments and its reason. A skill's file may have changed since.
            shown = package_names(_requested(args.get("packages") or (), args.get("code") or ""))
            if unseen := [name for name in new if name not in shown and repr(name) not in held_reason]:
                message = f"The script also needs {', '.join(unseen)}. Run it again, with those in `packages`."
                raise ToolError("tool_blocked", message)
        await confirm_on_loop(context, f"The script needs new packages from the index: {', '.join(map(repr, new))}")
        return new

    def _remember(self, names: Sequence[str]) -> list[str]:
        """Save the approval of names that were installed, and give a note if that fails.

        A name that could not be installed is never saved, since anyone could take a misspelt one later.
        """
        if self._file is None:
            self._approved_here.update(names)
        elif names:
            try:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a+b") as file:
                    # The last line of a file that was edited by hand may have no end.
                    file.seek(max(0, file.tell() - 1))
                    start = b"" if file.read() in (b"", b"\n") else b"\n"
                    file.write(start + "".join(f"{name}\n" for name in names).encode())
            except OSError as error:
                return [f"The approval of {', '.join(names)} could not be saved in the home: {error.strerror}."]
        return []

    def _remembered(self) -> set[str]:
        from packaging.utils import canonicalize_name

        if self._file is None or not self._file.is_file():
            return self._approved_here
        lines = self._file.read_text("utf-8-sig", errors="replace").splitlines()
        return {canonicalize_name(line.strip()) for line in lines}


def _requested(argument: Sequence[str], code: str) -> list[str]:
    """The requirements in the argument and in the code's PEP 723 header, in a standard spelling. Raises ToolError."""
    entries = [(entry, "`packages`") for entry in argument] + [
        (entry, "the script's header") for entry in _header(code)
    ]
    if len(entries) > _MAX_PACKAGES:
        raise ToolError(
            "invalid_input", f"A script may ask for {_MAX_PACKAGES} packages. Leave out their dependencies."
        )
    found = set()
    for entry, where in entries:
        # An address would make the host fetch whatever a model names.
        if "/" in entry or "@" in entry or len(entry) > _MAX_REQUIREMENT_CHARS:
            advice = "Give a package's name on the index, with a version if it matters."
            raise ToolError("invalid_input", f"{entry[:100]!r} in {where} cannot be installed. {advice}")
        try:
            requirement = parse_requirement(entry, where)
        except ConfigError as error:
            raise ToolError("invalid_input", str(error)) from None
        # Scripts have these already, and on the index their names are strangers'.
        if requirement.name != "ethos" and requirement.name not in sys.stdlib_module_names:
            found.add(str(requirement))
    return sorted(found)


def _header(code: str) -> list[str]:
    if not (start := re.search(r"(?m)^\ufeff?# /// script[ \t]*\r?$", code)):
        return []
    import tomllib

    comments = re.match(r"(?:\n#.*)*", code[start.end() :])
    block, closing, _ = (comments[0] if comments else "").rpartition("\n# ///")
    try:
        if not closing:
            raise ValueError("it has no closing line `# ///`")
        found = tomllib.loads("\n".join(line[1:] for line in block.splitlines())).get("dependencies", [])
        if not isinstance(found, list) or not all(isinstance(entry, str) for entry in found):
            raise ValueError("`dependencies` must be a list of strings")
    except (ValueError, RecursionError) as error:
        raise ToolError("invalid_input", f"The script's `# /// script` header is not valid: {error}.") from None
    return found
