import random
import re

import pytest

from ethos_runtime.bots import split_text

SIZES = {
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-8": lambda text: len(text.encode()),
    "characters": len,
}
FAMILY = "👩\u200d👩\u200d👧"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" \n\n ", []),
        ("x" * 20, ["x" * 20]),
        ("one two three\n\nfour\nfive six", ["one two three", "four\nfive six"]),
        ("one two three\n  four five", ["one two three", "  four five"]),
        ("one two three four five six", ["one two three four", "five six"]),
        ("😀" * 11, ["😀" * 10, "😀"]),
        (FAMILY * 3, [FAMILY * 2, FAMILY]),
        ("x" * 19 + "e\u0301", ["x" * 19, "e\u0301"]),
        ("a\ud800", ["a\ufffd"]),
        ("```py\na = 1\nb = 2\nc = 3\n```", ["```py\na = 1\n```", "```py\nb = 2\n```", "```py\nc = 3\n```"]),
        ("twelve chars\n```py\na = 1\n```", ["twelve chars", "```py\na = 1\n```"]),
        ("~~~\n```\nabcdef\nghijkl\n~~~", ["~~~\n```\nabcdef\n~~~", "~~~\nghijkl\n~~~"]),
        ("```\nabcdefghijkl\n\n\n```\nend", ["```\nabcdefghijkl\n```", "end"]),
    ],
)
def test_text_is_cut_at_the_best_boundary_that_fits(text, parts):
    assert split_text(text, 20) == parts


@pytest.mark.parametrize("unit", SIZES)
def test_any_text_splits_into_parts_that_fit_lose_nothing_and_close_their_fences(unit):
    rng = random.Random(1)

    def prose():
        pieces = [
            "word",
            " ",
            " ",
            "\n",
            "\n\n",
            "\r\n",
            "😀",
            FAMILY,
            "日本語",
            "x" * 70,
            " " * 50,
            "e" + "\u0301" * 45,
        ]
        return "".join(rng.choices(pieces, k=rng.randrange(30)))

    def content(text):
        return re.sub(r"```(py)?|\s", "", text)

    for _ in range(300):
        text = "\n".join(rng.choice([prose(), f"```py\n{prose()}\n```"]) for _ in range(4))
        limit = rng.randrange(20, 200)
        parts = split_text(text, limit, unit=unit)
        assert all(part.strip() and SIZES[unit](part) <= limit for part in parts), (text, limit)
        assert all(re.fullmatch(r"([^`]*```py\n[^`]*```)*[^`]*", part) for part in parts), (text, limit)
        assert content("".join(parts)) == content(text)


def test_fences_of_any_shape_never_push_a_part_over_the_limit():
    rng = random.Random(2)
    for _ in range(2000):
        text = "".join(rng.choices(["```", "~~~~", "`", "\n", "\n", " ", "\t", "a", "😀", "long" * 5], k=40))
        limit = rng.randrange(16, 40)
        assert all(0 < len(part.encode()) <= limit for part in split_text(text, limit, unit="utf-8")), (text, limit)


@pytest.mark.parametrize(("arguments", "advice"), [({"limit": 0}, "16 or more"), ({"limit": 99, "unit": "x"}, "utf-8")])
def test_a_limit_or_unit_that_cannot_work_is_refused(arguments, advice):
    with pytest.raises(ValueError, match=advice):
        split_text("text", **arguments)
