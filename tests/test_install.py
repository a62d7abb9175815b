"""The package works when it is installed somewhere other than its checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_a_script_with_its_own_personalities(tmp_path, workspace):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        assert {"Dockerfile", "node_runner.js", "py.typed"} <= {Path(name).name for name in wheel.namelist()}

    def ethos(*arguments, input=""):
        command, env = [sys.executable, "-m", "ethos_runtime", *arguments], os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=workspace, env=env, input=input, capture_output=True, text=True).stdout

    assert str(site / "ethos_runtime/personality/bundled/reviewer") in ethos("personality", "list", "--json")
    assert ethos("script", "-", "-p", "reviewer", input="print(6 * 7)") == "42\n"
