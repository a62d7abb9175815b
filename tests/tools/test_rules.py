"""Narrowing never gives a right that either side lacks."""

import random

from attrs import evolve, fields

from ethos_runtime.tools.files.confinement import within
from ethos_runtime.tools.rules import Rules

FOLDERS = ["/a", "/a/b", "/a/b/c", "/d", "/"]


def some(chance, choices):
    return tuple(chance.sample(choices, chance.randrange(len(choices))))


def random_rules(chance):
    return Rules(
        tools=some(chance, ["x", "y", "z"]),
        root=chance.choice(FOLDERS[:2]),
        confined=chance.random() < 0.7,
        read_roots=chance.choice([None, some(chance, FOLDERS)]),
        deny_rules=some(chance, ["rm", "curl"]),
        approvals=chance.random() < 0.5,
        max_steps=chance.randrange(1, 9),
        max_cost_usd=chance.choice([None, 1.0, 2.0]),
    )


def reads(rules):
    roots = rules.read_roots if rules.read_roots is not None else [rules.root if rules.confined else "/"]
    return {folder for folder in FOLDERS if any(within(folder, root) for root in roots)}


def test_every_rule_says_how_it_is_narrowed():
    assert [one.name for one in fields(Rules) if "stricter" not in one.metadata] == []


def test_narrowing_gives_exactly_what_both_allow():
    chance = random.Random(7)
    for _ in range(500):
        ours, theirs = random_rules(chance), random_rules(chance)
        both = ours & theirs
        assert reads(both) == reads(ours) & reads(theirs), (ours, theirs)
        assert set(both.tools) == set(ours.tools) & set(theirs.tools)
        assert set(both.deny_rules) == {*ours.deny_rules, *theirs.deny_rules}
        assert both.approvals == (ours.approvals or theirs.approvals)
        assert both.max_steps == min(ours.max_steps, theirs.max_steps)
        assert (both.max_cost_usd or 9) == min(ours.max_cost_usd or 9, theirs.max_cost_usd or 9)
        assert ours & evolve(ours) == ours
