"""The next step for the mistakes that a script's own traceback cannot explain."""

import os
import re
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

from ..sandbox import Sandbox
from ..threads import in_thread
from ..tools import Policy, ToolError
from .report import ScriptOutcome
from .skills import PreparedCode
from .view import folder_under

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]{1,200})")
_MISSING_LIBRARY = re.compile(r"ImportError: .*?(?:optional dependency '|`Import )(\w{1,100})")
# As Python, a shell and Node tell of it.
_MISSING_PROGRAM = re.compile(
    r"in _execute_child\n(?:.*\n){1,3}FileNotFoundError: .*: '([\w.+-]{1,100})'"
    r"|: ([\w.+-]{1,100}): (?:command )?not found"
    r"|spawn(?:Sync)? ([\w.+-]{1,100}) ENOENT"
)
_MISSING_ENCODING = re.compile(r"unknown encoding|'(?:encoding|errors)' argument is not")
_IN_THE_IMAGE = ("python", "git", "rg", "jq")
# The common modules whose own name on the index is another package's, or nobody's.
_PACKAGES = {
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "pptx": "python-pptx",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "PyYAML",
}
_SEARCHED_FOLDERS = 500


async def hints(
    outcome: ScriptOutcome, sandbox: Sandbox, policy: Policy, prepared: PreparedCode, *, installs: bool
) -> list[str]:
    if outcome.failure is None:
        return []
    tail, found = outcome.stderr[-3000:], []
    if missing := _MISSING_MODULE.search(tail) or _MISSING_LIBRARY.search(tail):
        found += await _missing_module_notes(missing[1], sandbox, policy, prepared.skill_files, installs=installs)
    if folder_under(policy) != str(policy.files.root) and f"'{policy.files.root}/" in tail:
        found.append("A script starts in the workspace under another name, so give its files by relative paths.")
    if missing := _MISSING_PROGRAM.search(tail):
        program = next(filter(None, missing.groups()))
        found.append(f"The sandbox has no program called {program}.")
        if program in _IN_THE_IMAGE and sandbox.name == "docker":
            found.append("`ethos sandbox build` makes an image that has it.")
    if sandbox.name == "embedded" and _MISSING_ENCODING.search(tail):
        found.append(
            "The embedded sandbox has encodings such as cp1252 and utf-8-sig only for files: use open(path, "
            "encoding=...). `ethos doctor` says how to get full Python."
        )
    if "Invalid cross-device link" in tail:
        found.append("/tmp is another file system. Use shutil.move, or make the temporary file with dir='.'.")
    if "No space left on device" in tail:
        found.append("The sandbox's files have a limit: `view_mb` for the workspace and `tmp_mb` for /tmp.")
    return found


async def _missing_module_notes(
    module: str, sandbox: Sandbox, policy: Policy, skill_files: Sequence[str], *, installs: bool
) -> list[str]:
    """It never says to install a project's or a skill's own module, whose name on the index is a stranger's."""
    name, _, inner = module.partition(".")
    is_embedded = sandbox.name == "embedded"
    if name in sys.stdlib_module_names:
        return [f"The embedded sandbox has no {module}. `ethos doctor` says how to get full Python."] * is_embedded
    if inner:  # its package is there
        return []
    if any(name in PurePosixPath(file).with_suffix("").parts[1:] for file in skill_files):
        return [f"{name} is a part of the skill, and not a package to install. Check how the skill imports it."]
    if (folder := await in_thread(partial(_folder_with, name, policy))) is not None:
        advice = "The embedded sandbox cannot import it." if is_embedded else f"Add {folder!r} to sys.path."
        return [f"{name} is the project's own module, and not a package to install. {advice}"]
    if not installs:
        return [f"The {sandbox.name} sandbox has no {name}, and cannot install packages. See `ethos doctor`."]
    package = _PACKAGES.get(name, name)
    ways = f'packages: ["{package}"], or `--package {package}` for `ethos script`'
    return [f"The sandbox has no {name}. Run the script again with {ways}."]


def _folder_with(name: str, policy: Policy) -> str | None:
    """The nearest folder of the workspace from which the module could be imported. It blocks."""
    pending = deque([str(policy.files.root)])
    for _ in range(_SEARCHED_FOLDERS):
        if not pending:
            break
        with suppress(OSError, ToolError), os.scandir(folder := pending.popleft()) as listing:
            entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
            if "pyvenv.cfg" in entries or ("__init__.py" in entries and folder != str(policy.files.root)):
                continue
            for path in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"):
                if os.path.isfile(path) and policy.readable(path):
                    return os.path.relpath(folder, policy.files.root)
            inner = {entry for entry, is_folder in entries.items() if is_folder and not entry.startswith(".")}
            pending += [f"{folder}/{entry}" for entry in sorted(inner - {"node_modules", "site-packages"})]
    return None
