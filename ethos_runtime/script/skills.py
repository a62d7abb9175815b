"""Turns `run_code(script=...)` into code for the sandbox."""

import base64
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from attrs import frozen

from ..sandbox import Sandbox
from ..tools import ToolContext, ToolError
from ..tools.skills import SkillScript

RUNTIMES = {".py": "python", ".js": "js", ".mjs": "js", ".cjs": "js", ".sh": "bash", ".bash": "bash"}
_NAMED_FILES = 10

# The script then runs in the launcher's own `__main__`. Its imports work as under `python path`, and also as under
# `python -m` in the skill's folder, for a script that is part of a package.
_PYTHON_LAUNCHER = """\
def _unpack():
    import base64, os, sys
    root = os.path.join(os.environ.get("TMPDIR", "/tmp"), "skill-" + os.urandom(4).hex())
    for name, content in {files!a}.items():
        os.makedirs(os.path.dirname(os.path.join(root, name)), exist_ok=True)
        with open(os.path.join(root, name), "wb") as file:
            file.write(base64.b64decode(content))
    path = sys.argv[0] = globals()["__file__"] = os.path.join(root, {path!a})
    skill, *package, _ = {path!a}.split("/")
    globals()["__package__"] = ".".join(package)
    sys.path[:0] = [os.path.dirname(path), os.path.join(root, skill)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[1], os.environ.get("PYTHONPATH")]))
    with open(path, encoding="utf-8") as file:
        return compile(file.read(), path, "exec")
exec(globals().pop("_unpack")())
"""


@frozen(kw_only=True)
class PreparedCode:
    """The code that the sandbox is given, and a note for each way in which the script lacks its skill's files."""

    runtime: str
    code: str
    notes: Sequence[str] = ()
    # The paths of the files in its skill, if it is a skill's.
    skill_files: Sequence[str] = ()


async def find_script(context: ToolContext[Any], args: dict[str, Any]) -> tuple[SkillScript, str]:
    """The script that the arguments name, and its runtime. Raises ToolError."""
    if (library := context.policy.skills) is None:
        raise ToolError("not_available", "`script` needs skill_view, which is not permitted for this personality.")
    if args.get("code"):
        raise ToolError("invalid_input", "Give `code` or `script`, not both.")
    if args.get("keep"):
        raise ToolError("invalid_input", "A skill's script cannot share kept variables. Leave `keep` out.")
    script = await library.script(context, args["script"])
    if (runtime := RUNTIMES.get(PurePosixPath(script.path).suffix.lower())) is None:
        raise ToolError("invalid_input", f"{script.path} is not a script. Name a file that ends in .py, .js or .sh.")
    return script, runtime


def prepare_code(script: SkillScript, runtime: str, sandbox: Sandbox) -> PreparedCode:
    """Where it can, the code first writes a copy of the skill's folder into the sandbox's own /tmp."""
    has_tmp = sandbox.name != "embedded"
    if not has_tmp or runtime == "js":
        lacking = [name for name in (*script.beside, *script.left_out) if not name.lower().endswith("/skill.md")]
        why = "A js script" if has_tmp else f"In the {sandbox.name} sandbox a script"
        notes = _note(f"{why} cannot import or open its skill's other files", lacking)
        return PreparedCode(runtime=runtime, code=script.code, notes=notes)
    contents = {**script.beside, script.path: script.code.encode()}
    files = {name: base64.b64encode(content).decode() for name, content in contents.items()}
    code = (
        _bash_launcher(files, script.path)
        if runtime == "bash"
        else _PYTHON_LAUNCHER.format(files=files, path=script.path)
    )
    why = "The script ran without these files of its skill, which are too large or may not be read"
    return PreparedCode(runtime=runtime, code=code, notes=_note(why, list(script.left_out)))


def _bash_launcher(files: dict[str, str], path: str) -> str:
    def target(name: object) -> str:
        return f'"$root"/{shlex.quote(str(name))}'

    folders = sorted({PurePosixPath(name).parent for name in files})
    lines = ["set -e", "root=$(mktemp -d)", f"mkdir -p {' '.join(map(target, folders))}"]
    lines += [f"echo '{content}' | base64 -d > {target(name)}" for name, content in files.items()]
    lines.append(f"export PYTHONPATH={target(path.partition('/')[0])}${{PYTHONPATH:+:$PYTHONPATH}}")
    return "\n".join([*lines, f'exec bash {target(path)} "$@"'])


def _note(sentence: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - _NAMED_FILES} more" if len(names) > _NAMED_FILES else ""
    return [f"{sentence}: {', '.join(names[:_NAMED_FILES])}{more}."] if names else []
