import random
from collections import Counter

import pytest
from ethos_plugins.skills.document import BadDocument, parse, render
from ethos_plugins.skills.save_tool import _one_line
from skills_ref.parser import parse_frontmatter

from tests.support.mutation import ROUNDS, mutants


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use when: the user asks", "Use when: the user asks"),
        ("Fixes issue #1 in C#", "Fixes issue #1 in C#"),
        ("one\n  two: three\nlicense: MIT", "one two: three"),
        (">-\n  folded\n\n  text\nmetadata:\n  description: inner", "folded text"),
        ("|\n  a: b\n  # c", "a: b # c"),
        ('"say \\"hi\\""  # why', 'say "hi"'),
        ("'it''s'", "it's"),
        ('"Quoted" at first', '"Quoted" at first'),
        ("[beta] *new* & odd", "[beta] *new* & odd"),
        ("\n  on the next line", "on the next line"),
        ("x" * 3000, "x" * 3000),
    ],
)
def test_a_description_is_read_as_it_was_meant(written, read):
    document = parse(f"---\nname: a\ndescription: {written}\n---\n\nBody\n---\nMore\n")
    assert document.description == read
    assert document.body == "Body\n---\nMore"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Title", "no front matter"),
        ("---\ndescription: a\nBody", "no front matter"),
        ("---\nname: a\n---", "no description"),
        ("---\ndescription: a\ndescription: b\n---", "twice"),
        (f"---\ndescription: {'a' * 30_000}\n---", "over 20,000"),
    ],
)
def test_a_useless_file_is_refused_with_the_cause(text, cause):
    with pytest.raises(BadDocument, match=cause):
        parse(text)


def test_a_damaged_file_gives_one_line_of_valid_text_or_the_parsers_own_error():
    samples = (
        b'---\nname: pdf\ndescription: "Reads \\u0050DFs: all"\nallowed-tools: Bash\nmetadata:\n  a: b\n---\n# PDF\n',
        b"---\nname: 'pdf'\ndescription: >-\n  Reads PDFs,\n  and more.\n---\nBody\n",
    )
    outcomes = Counter()
    for data in mutants(*samples):
        try:
            description = parse(data.decode(errors="replace")).description
        except BadDocument:
            outcomes["refused"] += 1
        else:
            outcomes["loaded"] += 1
            assert len(description.encode().splitlines()) == 1, data
    assert outcomes.keys() == {"loaded", "refused"}


def test_any_description_that_is_written_reads_back_the_same_in_both_parsers():
    chance = random.Random(0)
    for _ in range(ROUNDS // 2):
        pieces = chance.choices([*"-\"'\\:#{[*&|> \n\0\x85é😀\ud800", "---", "-----", "no"], k=chance.randint(1, 12))
        description = _one_line("".join(pieces)) or "a"
        text = render("a", description, "Body")
        assert parse(text).description == description
        assert parse_frontmatter(text) == ({"name": "a", "description": description}, "Body")
