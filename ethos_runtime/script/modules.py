"""What to do about a module that a script could not import."""

import os
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

from ..sandbox import Sandbox
from ..threads import in_thread
from ..tools import Policy, ToolError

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


async def missing_module_notes(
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
    return [f'The sandbox has no {name}. Run the script again with packages: ["{_PACKAGES.get(name, name)}"].']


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
