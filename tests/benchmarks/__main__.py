"""Runs every benchmark, or those named, each in a process of its own."""

import pkgutil
import subprocess
import sys
from pathlib import Path

names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]
if unknown := set(sys.argv[1:]) - set(names):
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(names)}.")
failed = []
for name in sys.argv[1:] or names:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-c", f"from {__package__}.{name} import main; main()"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
