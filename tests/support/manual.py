"""The manual's pages and their examples, found by a page's name in whichever folder it is."""

import os
import re
import subprocess
import sys
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
# With it, `python` and `ethos` in a shell are the ones under test.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
END = "--- end of command ---\n"


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def save_programs(page, folder):
    """Save each Python block under the name in its first line."""
    for program in blocks(page):
        (folder / re.match(r"# (\S+)\n", program)[1]).write_text(program)


def follow(console, *, cwd, env, first=""):
    """Run the `$` commands in one shell, after the lines in `first`. Each must print what is shown below it."""
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(console), re.MULTILINE)
    assert steps
    script = first + "".join(f"{command}\nprintf -- '{END}'\n" for command, _ in steps)
    shell = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, input="", capture_output=True, text=True)
    assert shell.returncode == 0, shell.stdout + shell.stderr
    for (command, shown), printed in zip(steps, shell.stdout.split(END)[:-1], strict=True):
        assert OutputChecker().check_output(shown, printed, ELLIPSIS), f"{command} printed:\n{printed}"
