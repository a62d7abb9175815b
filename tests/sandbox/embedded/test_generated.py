"""Seeded scripts print in the embedded sandbox what they print in CPython."""

import random
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

SEEDS = range(2)
ATTEMPT = """
def attempt(case):
    try:
        print(repr(case()))
    except (ValueError, IndexError, ZeroDivisionError, StopIteration, RuntimeError) as error:
        print("fails with", type(error).__name__)
"""


@pytest.fixture
async def agree(open_runtime):
    """Each case is an expression, and prints one line."""
    runtime = await open_runtime(sandbox="embedded")

    async def agree(prelude, cases):
        code = "\n".join([ATTEMPT, prelude, *(f"attempt(lambda: {case})" for case in cases)])
        command = [sys.executable, "-X", "utf8", "-W", "ignore", "-"]
        expected = subprocess.run(command, input=code, capture_output=True, encoding="utf-8", check=True).stdout
        result = await runtime.run_script(code)
        assert not result.is_error, result.text[-1500:]
        lines = zip(cases, result.value.split("\n")[:-1], expected.split("\n")[:-1], strict=True)
        assert [(case, ours, right) for case, ours, right in lines if ours != right] == []

    return agree


CHARACTERS = "aaabbAiI11_  \n\n,-\r\x1cé²İı\u0301\ufe0f٣"
ATOMS = [*"aabi1, .é", r"\n", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", "[ab]", "[^a]", "[a-z]", r"[\w-]", r"[^\W\d]"]
ASSERTIONS = ["^", "$", "$", r"\b", r"\A", r"\Z", "(?=a)", r"(?!\w)", r"(?<=\s)", "(?<!ab)"]
TEMPLATES = ["-", "", r"\n", r"<\g<0>>", r"\\", r"$1\t", r"\.", r"\101"]


def pattern(rng, depth=2):
    def item():
        if (roll := rng.random()) < 0.2:
            return rng.choice(ASSERTIONS)
        if roll < 0.4 and depth:
            opening = rng.choice(["(", "(", "(?:", "(?i:", "(?m:"])
            if rng.random() < 0.5:
                return opening + pattern(rng, depth - 1) + ")" + rng.choice(["", "?" if opening == "(" else ""])
            return f"{opening}{rng.choice(ATOMS)}(?:{pattern(rng, depth - 1)})){rng.choice(['*', '+', '{2}', '+?'])}"
        return rng.choice(["a", rng.choice(ATOMS)]) + rng.choice(["", "", "", "*", "+", "?", "*?", "{1,2}"])

    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice([1, 1, 1, 2])))


def regex_case(rng):
    source, flags = pattern(rng), rng.choice(["0", "0", "re.M", "re.S", "re.I", "re.X", "re.I | re.M", "re.A"])
    if re.compile(source).groups and rng.random() < 0.2:
        source += r"\1"
    if flags == "re.A" and "(?i:" in source:
        flags = "0"
    if flags == "re.X":
        source = source.replace(" ", r"\ ") + "  # [ a remark"
    text = "".join(rng.choices(CHARACTERS[: rng.choice([17, 99])], k=rng.randint(0, 9))) + rng.choice(["", "\n"])
    template = rng.choice(TEMPLATES + ([r"\1a", r"\g<1>0"] if re.compile(source, eval(flags)).groups else []))
    use = rng.choice(
        [
            *(f"shown(p.{method}(t))" for method in ("search", "match", "fullmatch")),
            "[shown(m) for m in p.finditer(t)]",
            "p.findall(t)",
            f"p.split(t, {rng.randint(0, 2)})",
            f"p.sub({template!r}, t, {rng.randint(0, 2)})",
            "p.subn(lambda m: m[0].upper(), t)",
        ]
    )
    return f"(lambda p, t: {use})(re.compile({source!r}, {flags}), {text!r})"


@pytest.mark.parametrize("seed", SEEDS)
async def test_regular_expressions(agree, seed):
    rng = random.Random(seed)
    await agree("import re\nshown = lambda m: m and (m.span(), m.groups())", [regex_case(rng) for _ in range(300)])


PIPELINES = """
import itertools
from collections import Counter, deque
from itertools import chain, islice, takewhile

def seen(value):
    log.append(value)
    return value

def run(use, make):
    global log
    log = []
    items = make()
    return use(items), len(log), bool(items), list(items), log
"""


def pipeline(rng, depth):
    """An iterator of numbers, which logs each step that it takes."""
    if not depth:
        return f"iter({[rng.randint(0, 4) for _ in range(rng.randint(0, 6))]})"
    inner, other = pipeline(rng, depth - 1), pipeline(rng, rng.randrange(depth))
    return rng.choice(
        [
            f"(seen(n + 1) for n in {inner})",
            f"(n for n in {inner} if seen(n) % 2)",
            f"(n for n in {inner} if n not in log[:-1] if seen(n) < 9)",
            f"(seen(m) for n in {inner} if n != 1 for m in range(n % 3))",
            f"(12 // seen(n) for n in {inner})",
            f"(i * n for i, n in enumerate({inner}, {rng.randint(0, 2)}))",
            f"(a - b for a, b in zip({inner}, {other}, strict={rng.random() < 0.2}))",
            f"(sum(seen(m) for m in range(n % 4)) for n in {inner})",
            f"(int(any(seen(m) > 1 for m in range(n % 5))) for n in {inner})",
            f"reversed(list({inner}))",
            f"map(seen, {inner})",
            f"filter(seen, {inner})",
            f"islice({inner}, {rng.choice(['2', '1, None', '1, 5, 2', '3, 1'])})",
            f"chain({inner}, {other})",
            f"chain.from_iterable([n, n] for n in {inner})",
            f"takewhile(lambda n: n != 3, {inner})",
        ]
    )


USES = [
    *(f"{name}(it)" for name in ("any", "all", "sum", "list", "sorted", "next", "Counter", "dict.fromkeys")),
    *("next(it, None)", "2 in it", "list(islice(it, 2))", "list(zip(it, it))", "list(zip('ab', it))", "[*it]"),
    *("max(it, key=seen, default=None)", "min(it)", "deque(it, 2)", "log.extend(it)", "None", "any(n > 2 for n in it)"),
    *("tuple(next(it) for _ in range(2))", "[(k, list(g)) for k, g in itertools.groupby(it)]"),
]


@pytest.mark.parametrize("seed", SEEDS)
async def test_iterators_take_the_same_steps(agree, seed):
    rng = random.Random(seed)
    cases = [f"run(lambda it: {rng.choice(USES)}, lambda: {pipeline(rng, rng.randint(1, 3))})" for _ in range(200)]
    await agree(PIPELINES, cases)


FORMATS = ["%Y-%m-%d", "%d/%m/%y %H:%M", "%Y%m%d%H%M%S", "%b %d, %Y %I:%M %p", "%A %d %B", "%Y-%m-%dT%H:%M:%S.%f%z"]


def date_case(rng):
    zone = rng.choice([UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))])
    moment = datetime.fromtimestamp(rng.uniform(0, 2e9), zone)
    if is_iso := rng.random() < 0.4:
        text = moment.isoformat(rng.choice("T "), rng.choice(["minutes", "seconds", "milliseconds", "auto"]))
        text = rng.choice([text, text[:10], text[:-6], text[:-6] + "Z", text.replace("-", "", 2).replace(":", "")])
    else:
        text = moment.strftime(form := rng.choice(FORMATS))
        at = rng.randrange(len(text))
        text = rng.choice([text, text.upper(), text[:at] + text[at + 1 :], text[:at] + rng.choice(" 03") + text[at:]])
    return f"datetime.fromisoformat({text!r})" if is_iso else f"datetime.strptime({text!r}, {form!r})"


@pytest.mark.parametrize("seed", SEEDS)
async def test_dates_from_text(agree, seed):
    rng = random.Random(seed)
    await agree("from datetime import datetime", [date_case(rng) for _ in range(300)])


def value_case(rng):
    def number():
        scale = 10 ** rng.choice([*range(-6, 8), 20])
        return rng.choice([rng.randint(-9, 9), int(rng.uniform(-1, 1) * scale), round(rng.uniform(-1, 1) * scale, 7)])

    def text():
        return "".join(rng.choices(CHARACTERS + "ßΣ'\"\t", k=rng.randint(0, 6)))

    def bound():
        return rng.choice(["", rng.randint(-7, 7)])

    spec = "".join(rng.choice(["", part]) for part in (rng.choice(["<", "*^", "="]), "+", "0", "12", ",", ".2"))
    method = rng.choice(["split", "rsplit", "strip", "count", "find", "partition", "startswith", "removesuffix"])
    plain = rng.choice(["title", "lower", "upper", "split", "splitlines", "strip", "isalnum", "isdigit", "istitle"])
    return rng.choice(
        [
            f"({number()}) {rng.choice(['+', '*', '/', '//', '%', '<', '=='])} ({number()})",
            f"round({number()}, {rng.randint(-3, 4)})",
            f"format({number()}, {spec + rng.choice(['', 'f', 'e', 'g', '%'])!r})",
            f"Decimal('{number()}') / Decimal('7')",
            f"{text()!r}.{method}({text()[:2]!r})",
            f"{text()!r}.{plain}()",
            f"{text()!r}[{bound()}:{bound()}:{bound()}]",
            f"json.dumps({{{text()!r}: [{number()}, None]}}, indent={rng.choice([None, 1])})",
            f"list(csv.reader([{text().replace(chr(10), ',').replace(chr(13), ',')!r}]))",
            f"sorted({[text() for _ in range(4)]}, key=len, reverse=True)",
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
async def test_numbers_and_text(agree, seed):
    rng = random.Random(seed)
    await agree("import csv, json\nfrom decimal import Decimal", [value_case(rng) for _ in range(400)])
