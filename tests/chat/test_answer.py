import random

import pytest
from rich.console import Console
from rich.theme import Theme

from ethos_runtime.cli.chat.answer import LiveAnswer

TEXT = """Look at __init__.py
and **this**.

## Steps

1. One

2. Two
   - nested

```python
x = 1

y = 2
```

| a | b |
|---|---|
| 1 | 2 |

> quoted

The end."""


def new_answer():
    return LiveAnswer(Console(width=60, theme=Theme({"markdown.label": "bold"})))


def written(lines):
    return [line.plain for line in lines if line.plain]


@pytest.mark.parametrize("seed", range(10))
def test_an_answer_reads_the_same_however_it_is_cut_into_deltas(seed):
    answer, lines, rest, rng = new_answer(), [], TEXT, random.Random(seed)
    while rest:
        cut = rng.randint(1, 9)
        answer.add(rest[:cut])
        lines, rest = lines + answer.take_finished(), rest[cut:]
    assert written(lines)[:2] == ["ethos > Look at __init__.py", "and this."]
    assert written(lines + answer.finish(TEXT)) == written(new_answer().finish(TEXT))


def test_the_stored_message_makes_up_for_lost_deltas():
    answer = new_answer()
    answer.add("One\n\nTwo\n")
    assert written(answer.take_finished()) == ["ethos > One"]
    answer.add("\nFour")
    assert written(answer.finish("One\n\nTwo\n\nThree\n\nFour")) == ["Two", "Three", "Four"]
