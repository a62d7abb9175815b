import random

import pytest

from ethos_runtime.providers.sse import SseParser


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_events_are_the_same_however_the_bytes_are_split(ending):
    stream = ": ping\n\nevent: x\ndata: 雪\u2028\ndata:two\n\ndata: last\n\ndata: cut".encode().replace(b"\n", ending)
    for seed in range(50):
        chance, parser, events, rest = random.Random(seed), SseParser(), [], stream
        while rest:
            size = chance.randint(0, 6)
            events += parser.feed(rest[:size])
            rest = rest[size:]
        assert events == [(b"x", "雪\u2028\ntwo".encode()), (b"", b"last")]
