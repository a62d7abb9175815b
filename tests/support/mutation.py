"""Seeded damage to well-formed input."""

import copy
import os
import random

# Raise this for a longer hunt: FUZZ_ROUNDS=200000 pytest -k damaged
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%&'*+,-:<>?@[\\]`{|}~!\xff\x85"),
    *(b"\r\n", b": ", b"- ", b"---\n", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\\ud800", b"\\U99999999", b"${", b"../"),
    *(b"9" * 5000, b"[" * 2000, b"-1", b"0", b"nan", b"null", b"!!python/object ", b"? ", b"<<: ", b"/dev/null"),
]
_ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    " ",
    "x",
    "\0",
    "\ud800",
    "😀" * 600,
    [],
    [[]],
    [None],
    {},
    {"": {}},
]


def mutants(*samples, rounds=ROUNDS, seed=0):
    chance = random.Random(seed)
    for _ in range(rounds):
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


def reshaped(*samples, rounds=ROUNDS, seed=0):
    """JSON values, each a sample with a few of its parts removed, repeated, or replaced by odd ones or by others."""
    chance = random.Random(seed)
    for _ in range(rounds):
        value = copy.deepcopy(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            if not (places := list(_places(value))):
                break
            (owner, key), (other, other_key) = chance.choice(places), chance.choice(places)
            way = chance.random()
            if way < 0.25:
                del owner[key]
            elif way < 0.35 and isinstance(owner, list):
                owner.append(copy.deepcopy(owner[key]))
            else:
                owner[key] = copy.deepcopy(other[other_key] if way < 0.5 else chance.choice(_ODD_VALUES))
        yield value


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
