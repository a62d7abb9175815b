"""The container's command. It reads the other guest programs from its input, so any image with python3 will do."""

import json
import os
import sys
from types import ModuleType

line = b""
while not line.endswith(b"\n"):
    line += os.read(0, 1 << 16) or sys.exit()
bundle = json.loads(line)
for name, source in bundle["modules"]:
    module = sys.modules[name] = ModuleType(name)
    module.__path__, module.__package__ = [], name.rpartition(".")[0]
    exec(compile(source, "<" + name + ">", "exec"), vars(module))
module.main(**bundle["options"])
