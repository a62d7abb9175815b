"""The tutorial, followed as it is printed: in one shell, from the install on, outside the checkout."""

import os
import subprocess
import sysconfig

import pytest

from tests.support.manual import PATH, ROOT, blocks, follow, save_programs

# The package is really built and installed. Its dependencies are borrowed from this environment, so no index is needed.
OFFLINE = {
    "PYTHONPATH": sysconfig.get_path("purelib"),
    "PIP_NO_INDEX": "1",
    "PIP_NO_DEPS": "1",
    "PIP_IGNORE_INSTALLED": "1",
    # pip reads these two the wrong way round: they turn build isolation and compiling off.
    "PIP_NO_BUILD_ISOLATION": "0",
    "PIP_NO_COMPILE": "0",
}
# So is pip itself, since putting it in the new environment would take as long as all the rest.
BORROW_PIP = 'python3() { command python3 "$@" --without-pip; }; pip() { python -m pip "$@"; }\n'


@pytest.mark.timeout(300)
def test_each_command_prints_what_the_tutorial_shows(tmp_path, workspace):
    (tmp_path / "ethos-runtime").symlink_to(ROOT)
    save_programs("tutorial", workspace)
    environment = os.environ | OFFLINE | {"PATH": PATH, "ETHOS_SANDBOX": "embedded"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    follow(blocks("tutorial", "console"), cwd=workspace, env=environment, first=BORROW_PIP)

    assert "Which orders are late?" in (workspace / "log.html").read_text()

    [package] = workspace.glob(".venv/lib/*/site-packages/ethos_runtime")
    assert {"Dockerfile", "node_runner.js", "py.typed"} <= {path.name for path in package.rglob("*")}
    listing = [workspace / ".venv/bin/ethos", "personality", "list", "--json"]
    assert str(package / "personality/bundled/reviewer") in subprocess.check_output(listing, env=environment, text=True)
