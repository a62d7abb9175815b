"""Seeded damage to well-formed input."""

import os
import random

# Raise this for a longer hunt: FUZZ_ROUNDS=200000 pytest tests/test_fuzz.py
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%&'*+,-:<>?@[\\]`{|}~!\xff\x85"),
    *(b"\r\n", b": ", b"- ", b"---\n", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\\ud800", b"\\U99999999", b"${", b"../"),
    *(b"9" * 5000, b"[" * 2000, b"-1", b"0", b"nan", b"null", b"!!python/object ", b"? ", b"<<: ", b"/dev/null"),
]


def mutants(*samples, seed=0):
    chance = random.Random(seed)
    for _ in range(ROUNDS):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 4)):
            start = chance.randint(0, len(data))
            end = start + chance.choice([0, 0, 1, 2, 8, 40])
            other = chance.randint(0, len(data))
            choices = [
                chance.choice(_TOKENS),
                chance.choice(_TOKENS),
                b"",
                chance.randbytes(1),
                data[other : other + 30],
            ]
            data[start:end] = chance.choice(choices)
        yield bytes(data)


def pieces(data, seed):
    """The data, cut at random places."""
    chance = random.Random(seed)
    while data:
        size = chance.randint(1, 40)
        yield data[:size]
        data = data[size:]
