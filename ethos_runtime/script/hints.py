"""The next step for the mistakes that a script's own traceback cannot explain."""

import re
import sys

from ..sandbox import Sandbox
from ..tools import Policy
from .report import Outcome

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w{1,100})")
_MISSING_LIBRARY = re.compile(r"ImportError: .*?(?:optional dependency '|`Import )(\w{1,100})")


def hints(outcome: Outcome, sandbox: Sandbox, policy: Policy) -> list[str]:
    if outcome.failure is None:
        return []
    tail, found = outcome.stderr[-3000:], []
    if missing := _MISSING_MODULE.search(tail) or _MISSING_LIBRARY.search(tail):
        if missing[1] not in sys.stdlib_module_names:
            found.append(
                f"The sandbox has no {missing[1]}. The operator can add its package to `packages` under [scripts] "
                "in ethos.toml, and run `ethos sandbox build`."
            )
        elif sandbox.name == "embedded":
            found.append(f"The embedded sandbox has no {missing[1]}. `ethos doctor` says how to get full Python.")
    if f"'{policy.files.root}/" in tail:
        found.append("A script starts in the workspace under another name, so give its files by relative paths.")
    if "Invalid cross-device link" in tail:
        found.append("/tmp is another file system. Use shutil.move, or make the temporary file with dir='.'.")
    if "No space left on device" in tail:
        found.append("The sandbox's files have a limit: `view_mb` for the workspace and `tmp_mb` for /tmp.")
    return found
