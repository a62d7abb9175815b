"""The next step for the mistakes that a script's own traceback cannot explain."""

import re

from ..sandbox import Sandbox
from ..tools import Policy
from .modules import missing_module_notes
from .report import Outcome
from .skills import Launch
from .view import folder_under

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]{1,200})")
_MISSING_LIBRARY = re.compile(r"ImportError: .*?(?:optional dependency '|`Import )(\w{1,100})")
# As Python, a shell and Node tell of it.
_MISSING_PROGRAM = re.compile(
    r"in _execute_child\n(?:.*\n){1,3}FileNotFoundError: .*: '([\w.+-]{1,100})'"
    r"|: ([\w.+-]{1,100}): (?:command )?not found"
    r"|spawn(?:Sync)? ([\w.+-]{1,100}) ENOENT"
)
_IN_THE_IMAGE = ("python", "git", "rg", "jq")


async def hints(outcome: Outcome, sandbox: Sandbox, policy: Policy, start: Launch, *, installs: bool) -> list[str]:
    if outcome.failure is None:
        return []
    tail, found = outcome.stderr[-3000:], []
    if missing := _MISSING_MODULE.search(tail) or _MISSING_LIBRARY.search(tail):
        found += await missing_module_notes(missing[1], sandbox, policy, start.skill_files, installs=installs)
    if folder_under(policy) != str(policy.files.root) and f"'{policy.files.root}/" in tail:
        found.append("A script starts in the workspace under another name, so give its files by relative paths.")
    if missing := _MISSING_PROGRAM.search(tail):
        program = next(filter(None, missing.groups()))
        found.append(f"The sandbox has no program called {program}.")
        if program in _IN_THE_IMAGE and sandbox.name == "docker":
            found.append("`ethos sandbox build` makes an image that has it.")
    if "Invalid cross-device link" in tail:
        found.append("/tmp is another file system. Use shutil.move, or make the temporary file with dir='.'.")
    if "No space left on device" in tail:
        found.append("The sandbox's files have a limit: `view_mb` for the workspace and `tmp_mb` for /tmp.")
    return found
