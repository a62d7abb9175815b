"""Reads this project's core modules inside the sandbox, and prints only a summary. Run it with `make run`."""

import ethos

found = ethos.call("glob", {"pattern": "ethos_runtime/{agent,script,tools}/*.py"})
paths = sorted(found["data"]["paths"])[:49]  # a script may make 50 calls
reads = ethos.call_many([("read_file", {"path": path}) for path in paths])

texts = {paths[index]: read["value"] for index, read in enumerate(reads) if read["ok"]}
print(f"Read {len(texts)} files, {sum(len(text) for text in texts.values()):,} characters. The longest:")
for lines, path in sorted([(text.count("\n"), path) for path, text in texts.items()], reverse=True)[:5]:
    print(f"{lines:>5} lines  {path}")
