"""AgentDojo's planted instructions, with a model that obeys every one. It tests the guards, and no model."""

import subprocess
from pathlib import Path

from ._contest import python_of, version_of


def main():
    print(f"agentdojo {version_of('agentdojo', 'agentdojo')}", flush=True)
    subprocess.run([python_of("agentdojo"), Path(__file__).parent / "_contestants/dojo.py"], check=True)
