"""Reads this whole repository inside the sandbox, and prints only a summary. Run it with `make run`."""

from pathlib import Path

import ethos

lines, size = {}, 0
for path in ethos.glob(pattern="**/*")["paths"]:  # every file that git does not ignore
    content = Path(path).read_bytes()
    size += len(content)
    lines[path] = content.count(b"\n")

print(f"Read {len(lines)} files, {size:,} bytes. The longest modules of the core:")
modules = [(count, path) for path, count in lines.items() if path.startswith("ethos_runtime/") and path.endswith(".py")]
for count, path in sorted(modules, reverse=True)[:5]:
    print(f"{count:>5} lines  {path}")
