"""Scripts on which Monty by itself would succeed with another answer than CPython's."""

import json
import shutil
import subprocess
import sys
from functools import partial

import pytest

FILES = {"a.log": "took 12\ntook 30\n", "b.log": "# née\nid,n\n1,2\n", "settings.py": "LIMIT = 3\n", "docs/x.txt": ""}

MENDED = {
    "the end of a line": r"import re; print([re.findall(r'\d+$', line) for line in open('a.log')])",
    "repeats side by side": r"import re; print(re.findall(r'\d+\.?\d+', '5 2.5 10'), re.match(r'a*\W*?a*', ','))",
    "alternatives": "import re; print(re.match('a+ab|a+.', 'aabc'), re.findall('(?<=ab|cd).', 'abxcdy'))",
    "a path's text with its encoding named": """
from pathlib import Path
class Own:
    def read_text(self, name, encoding):
        return name + encoding
path = Path('sheet.csv')
for written in ('UTF-8', 'utf-8-sig'):
    print(path.write_text('né;1\\r\\n', encoding=written), path.read_bytes(), Own().read_text('a', encoding=written))
    print([path.read_text(encoding=read).encode() for read in ('utf8', 'utf_8_sig', None)])
path.unlink()
""",
    "files in other encodings": r"""
import csv
from pathlib import Path
path = Path('sheet.csv')
for encoding in ('utf-8-sig', 'cp1252', 'Latin_1', 'UTF8'):
    for mode in ('w', 'a', 'a'):
        with open('sheet.csv', mode, encoding=encoding, newline='') as file:
            print(file.write(''), file.write('né,1\r\n'), file.name)
    with path.open(encoding=encoding, newline='') as file:
        print(path.read_bytes(), list(csv.DictReader(file)), file.seek(0), file.readline().encode())
    print(path.write_text('ü€\r', encoding=encoding, errors='replace'), path.read_text(encoding=encoding).encode())
    print(open(path, errors='replace').read().encode(), path.read_text(errors='ignore').encode(), open('b.log').read())
for attempt in (lambda: open('b.log', encoding='ascii').read(), lambda: path.write_text('€', encoding='latin-1')):
    try:
        attempt()
    except ValueError as error:
        print(type(error).__name__)
path.unlink()
""",
    "a backslash in a name": r"""
import os
from pathlib import Path
open('docs/a\\b.md', 'w').write('x')
print(sorted(os.listdir('docs')), [sorted(step[2]) for step in os.walk('docs')], list(Path('docs').glob('*.txt')))
os.remove('docs/a\\b.md')
print(list(Path('docs').iterdir()))
""",
    "re under other names": r"""
from re import sub as replace
import json, re as rx
print(replace(r'(\d+)', r'\1px\n', 'w 4'), rx.compile('a', rx.I), isinstance(rx.match('a*', ''), rx.Match))
""",
    "files inside generators": """
import csv
from collections import Counter
from itertools import chain, islice
from pathlib import Path
names = ['a.log', 'b.log']
texts = (Path(name).read_text() for name in names)
print(sum(len(text) for text in texts), list(texts), any('30' in open(name).read() for name in names))
sizes = (Path(name).stat().st_size for name in names)
print(sorted(sizes), max((Path(name) for name in names), key=lambda path: path.stat().st_size))
print(Counter(chain.from_iterable(open(name).read().split() for name in names))['took'])
print(list(islice((open(name).readline() for name in ['a.log', 'missing']), 1)), dict(enumerate(open('a.log'))))
print(list(csv.DictReader(line for line in open('b.log') if line[0] != '#')))
""",
    "a generator that sees what it fills": """
found, seen = [], set()
found.extend(n for n in [1, 1, 2] if n not in found)
seen.update(n + len(seen) for n in [1, 1])
found += (n for n in [3, 3] if n not in found)
print(found, sorted(seen))
""",
    "a name that is looked up late": "k = 1\nscaled = (n * k for n in [1, 2])\nk = 10\nprint(*scaled)",
    "an assignment inside a generator": """
def first_even(numbers):
    return any((found := n) % 2 == 0 for n in numbers) and found
print(first_even([1, 4, 6]), next(last for n in [7, 8] if (last := n)), last)
""",
    "a list that changes under enumerate and reversed": """
queue = [1]
for depth, item in enumerate(queue):
    if depth < 3:
        queue.append(item * 2)
for item in reversed(queue):
    print(item, queue.pop(0))
""",
    "iterators that are used up": """
import re
from collections import Counter
from pathlib import Path
for items in (zip('a', 'b'), re.finditer('a', 'a'), Path('docs').iterdir(), Counter('a').elements()):
    print(len(list(items)), len(list(items)), bool(items))
""",
    "a script's own names": """
def sum(items):
    return next(items)
class Job:
    def join(self, items):
        return next(items)
zip = '90210'
print(sum(1 // n for n in [1, 0]), Job().join(1 // n for n in [1, 0]), zip)
""",
    "private names": """
class Base:
    def __init__(self):
        self.__n = 1
    def n(self):
        return self.__n
class Child(Base):
    def __init__(self):
        Base.__init__(self)
        self.__n = 2
print(Child().n())
""",
    "asking for an attribute": """
class Row:
    pass
print([hasattr(value, 'items') for value in ({}, [], None, Row())], getattr(Row(), 'n', 0), getattr(None, 'n', 1))
""",
    "errors that bad data gives": """
import json
for row in [None, {}, {'n': 'x'}, {'n': None}, {'n': [1]}, {'n': '0'}, 'text', {'n': '4'}]:
    try:
        print(8 / int(row.get('n')))
    except Exception as error:
        print(type(error).__name__)
for attempt in (lambda: json.loads('{'), lambda: open('missing'), lambda: {}['k'], lambda: 1 + 'a', lambda: typo):
    try:
        attempt()
    except:
        print('skipped')
try:
    import no_such_package
except ImportError:
    print('without it')
try:
    raise TypeError('my own')
except TypeError as error:
    print(error)
""",
    "an assertion's message": "try:\n    assert 1 == 2, 'no'\nexcept AssertionError as error:\n    print(error)",
    "a rollback": """
class Transaction:
    def __enter__(self):
        return self
    def __exit__(self, kind, error, traceback):
        print('commit' if traceback is None else 'roll back')
        return True
with Transaction():
    1 / 0
""",
    "sleeps side by side": """
import asyncio
async def after(seconds):
    await asyncio.sleep(seconds)
    print(seconds)
async def main():
    await asyncio.gather(after(0.3), after(0), after(0.01))
asyncio.run(main())
""",
    "the docstring": '"""Usage: none."""\nprint(__doc__)',
    "a resolved path": "from pathlib import Path\nprint(Path('a.log').resolve() == Path.cwd() / 'a.log')",
    "a format for None": "try:\n    print(f'{None:>6}')\nexcept TypeError:\n    print(f'{1 + 1=:>3}')",
}

SWALLOWED = "try:\n    {}\nexcept Exception:\n    pass"
REFUSED = {
    "class Cart:\n    def __len__(self):\n        return 0": "line 3 defines __len__",
    "class Cart:\n    __bool__ = lambda self: False": "defines __bool__",
    "class Cart:\n    pass\nCart.__iadd__ = print": "defines __iadd__",
    "Cart = type('Cart', (), {'__len__': int})": "type()",
    "from dataclasses import dataclass\nclass A:\n    pass\n@dataclass\nclass B(A):\n    n: int": "with a base",
    "print(eval('any(n for n in [1])'))": "uses eval",
    "calls = (lambda: n for n in [1, 2])": "loop's variable",
    "print('\\ud83d\\ude00')": "surrogate",
    "for n in [1]:\n    try:\n        callable(n)\n    finally:\n        continue": "`finally`",
    "import re\nre.match('(a*)+', 'aa')": "repeats a group",
    "from pathlib import Path\nprint(Path('c:\\\\logs').name)": "slashes",
    "file = open('b.log')\nfile.seek(0, 2)": "positions",
    **{f"file = open('new', 'w')\nfile.write('abc')\nfile.seek({to})": "cannot seek" for to in (0, 1)},
    "import os\nold = open('a.log')\nos.remove('a.log')\nopen('a.log', 'w').write(old.read())": "moved or removed",
    "print(getattr('a', 'upper', None))": "'upper'",
    "class A:\n    def f(self):\n        pass\na = A()\nprint(a.f in [a.f])": "compare methods",
    "try:\n    {}[7]\nexcept KeyError as error:\n    print(error.args[0] + 1)": "KeyError",
    "class Quiet:\n    def __enter__(self):\n        pass\n    def __exit__(self, *details):\n        return True\n"
    "with Quiet():\n    callable(1)": "callable",
    SWALLOWED.format("open('b.log', encoding='shift_jis')"): "as shift_jis",
    SWALLOWED.format("b'a'.decode('cp1252')"): "use open(path, encoding=...)",
    **{
        f"from pathlib import Path\nimport os\nos.makedirs('c\\\\d', exist_ok=True)\nprint(list({listing}))": "slashes"
        for listing in ("Path().iterdir()", "Path().glob('c*')", "Path().rglob('*')")
    },
    SWALLOWED.format("import heapq"): "heapq",
    SWALLOWED.format("import settings"): "settings",
    SWALLOWED.format("print(list(map(str.strip, [' a'])))"): "strip",
    SWALLOWED.format("print(int('١٢'))"): "int()",
    SWALLOWED.format("print(sorted(['a.log'], key=lambda name: open(name).read()))"): "cannot suspend",
    SWALLOWED.format("from pathlib import Path; print(sorted(Path().glob('*')))"): "PosixPath",
}


@pytest.fixture
async def runtime(open_runtime, workspace):
    (workspace / "docs").mkdir()
    for name, text in FILES.items():
        (workspace / name).write_text(text, "utf-8")
    return await open_runtime(sandbox="embedded")


@pytest.fixture
def cpython(runtime, workspace, tmp_path):
    def run(code):
        folder = shutil.copytree(workspace, tmp_path / "copy", dirs_exist_ok=True)
        command = [sys.executable, "-S", "-X", "utf8", "-c", code]
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True).stdout

    return run


async def test_what_is_mended_prints_what_cpython_prints(runtime, cpython):
    for name, code in MENDED.items():
        result = await runtime.run_script(code)
        assert (name, result.text if result.is_error else result.value) == (name, cpython(code))


async def test_the_rest_fails_says_why_and_changes_no_file(runtime, cpython, workspace):
    for code, cause in REFUSED.items():
        cpython(code.replace("print('\\ud83d", "ascii('\\ud83d"))
        result = await runtime.run_script("open('written.txt', 'w').close()\n" + code)
        assert result.is_error and cause in result.text, (code, result.text)
        assert not (workspace / "written.txt").exists()


async def test_a_traceback_shows_the_scripts_own_lines(runtime):
    code = "import re\n\n# a remark\ndef share(n):\n    return [\n        1,\n        int(n),\n    ]\n\n"
    result = await runtime.run_script(code + "rows = (n for n in 'x')\n\nprint(share(next(rows)))")
    assert json.loads(result.text)["stderr"].split("\n") == [
        "Traceback (most recent call last):",
        *('  File "script.py", line 12, in <module>', "    print(share(next(rows)))"),
        *('  File "script.py", line 7, in share', "    int(n),"),
        "ValueError: invalid literal for int() with base 10: 'x'",
    ]


async def test_a_kept_generator_goes_on_and_outlives_a_refused_script(runtime):
    run = partial(runtime.run_script, session=runtime.session(), keep=True)
    await run("rows = (n for n in range(4))\nnext(rows)")
    assert (await run("eval('1')")).is_error
    assert (await run("def (")).is_error
    result = await run("import re\nprint(list(enumerate(rows)), re.findall('a$', 'a\\n'))")
    assert result.text == "[(0, 1), (1, 2), (2, 3)] ['a']"
