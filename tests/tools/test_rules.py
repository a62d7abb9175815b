"""Narrowing never gives a right that either side lacks."""

import random

from attrs import evolve, fields

from ethos_runtime.tools.files.confinement import within
from ethos_runtime.tools.rules import Rules

FOLDERS = ["/a", "/a/b", "/a/b/c", "/d", "/"]
RESTRICTIONS = {
    "unwritable": FOLDERS,
    "deny_rules": ["rm", "curl"],
    "network_allow": [("a.test",), ("a.test", "b.test")],
    "network_deny": ["a.test", "b.test"],
}
CHECKS = ["confined", "approvals", "asks_after_untrusted"]
LIMITS = ["max_tool_calls", "max_model_calls", "max_steps"]
OPTIONAL_LIMITS = ["max_calls_per_script", "max_cost_usd"]


def some(chance, choices):
    return tuple(chance.sample(choices, chance.randrange(len(choices))))


def random_rules(chance):
    return Rules(
        tools=some(chance, ["x", "y", "z"]),
        root=chance.choice(FOLDERS[:2]),
        read_roots=chance.choice([None, some(chance, FOLDERS)]),
        write_roots=chance.choice([None, some(chance, FOLDERS)]),
        **{name: some(chance, choices) for name, choices in RESTRICTIONS.items()},
        **{name: chance.random() < 0.5 for name in CHECKS},
        **{name: chance.randrange(1, 9) for name in LIMITS},
        **{name: chance.choice([None, 1, 2]) for name in OPTIONAL_LIMITS},
    )


def reach(rules, name):
    if (roots := getattr(rules, name)) is None:
        roots = [rules.root if rules.confined else "/"]
    return {folder for folder in FOLDERS if any(within(folder, root) for root in roots)}


def test_every_rule_says_how_it_is_narrowed():
    assert [one.name for one in fields(Rules) if "stricter" not in one.metadata] == []


def test_narrowing_gives_exactly_what_both_allow():
    chance = random.Random(7)
    for _ in range(500):
        ours, theirs = random_rules(chance), random_rules(chance)
        both = ours & theirs
        for name in ("read_roots", "write_roots"):
            assert reach(both, name) == reach(ours, name) & reach(theirs, name), (ours, theirs)
        assert set(both.tools) == set(ours.tools) & set(theirs.tools)
        for name in RESTRICTIONS:
            assert set(getattr(both, name)) == {*getattr(ours, name), *getattr(theirs, name)}, name
        for name in CHECKS:
            assert getattr(both, name) == (getattr(ours, name) or getattr(theirs, name)), name
        for name in LIMITS + OPTIONAL_LIMITS:
            assert (getattr(both, name) or 9) == min(getattr(ours, name) or 9, getattr(theirs, name) or 9), name
        assert ours & evolve(ours) == ours
