"""Runs contestants. Each peer is installed on first use, in an environment of its own under .peers/."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from ._contestants.driver import medians

HERE = Path(__file__).parent
PEERS = {
    "agno": ["agno", "openai"],
    "langgraph": ["langgraph", "langchain", "langchain-openai"],
    "openai_agents": ["openai-agents"],
    # The harness pins one pydantic-ai. Without a lower bound, pip takes a newer one and an old harness that allows it.
    "pydantic_ai": ["pydantic-ai-slim[openai]", "pydantic-ai-harness[code-mode]>=0.81"],
}
_PACKAGES = PEERS | {"agentdojo": ["agentdojo==0.1.35", "--editable", str(HERE.parents[1])]}
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def python_of(contestant):
    if contestant not in _PACKAGES:
        return sys.executable
    folder = HERE.parents[1] / ".peers" / contestant
    if not (folder / ".installed").exists():
        print(f"Installing {contestant} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *_PACKAGES[contestant]], check=True)
        (folder / ".installed").touch()
    return folder / "bin/python"


def version_of(peer, package=None):
    code = f"from importlib.metadata import version; print(version({package or PEERS[peer][0].partition('[')[0]!r}))"
    return subprocess.check_output([python_of(peer), "-c", code], text=True).strip()


def run(contestant, job, url, *, env=None, cwd=None, under=(), **options):
    """The figures of one job in driver.py. The contestant gets a new home and none of this shell's keys."""
    command = [python_of(contestant), HERE / "_contestants/driver.py", contestant, job, url, json.dumps(options)]
    with tempfile.TemporaryDirectory() as home:
        passed = {name: value for name, value in os.environ.items() if name == "PATH" or name.startswith("DOCKER_")}
        env = {**passed, **QUIET, "HOME": home, **(env or {})}
        done = subprocess.run([*under, *command], env=env, cwd=cwd or home, stdout=subprocess.PIPE)
    if not (done.returncode == -signal.SIGABRT and contestant in PEERS):  # Monty can abort as its host exits
        done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def interleaved(measure, rounds):
    """Each round measures every contestant, so that a slow moment of the machine is not one contestant's alone."""
    results = [measure() for _ in range(rounds)]
    return {label: medians([one[label] for one in results]) for label in results[0]}
