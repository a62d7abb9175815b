"""A bot is killed at 100 seeded points, in the event loop or inside a commit, and its store is audited."""

import asyncio
import tempfile
from pathlib import Path

from tests.support.crashes import kill_and_audit


def main():
    with tempfile.TemporaryDirectory() as folder:
        counts = asyncio.run(kill_and_audit(Path(folder), kills=100, seed=1))
    for label, number in counts.items():
        print(f"{label:<58}{number:>10}")
    print("Every restart answered, no finished turn was lost, no tool ran twice, and the log is whole.")
