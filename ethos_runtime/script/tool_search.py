"""Orders tools by how well they answer a search, for `ethos.tools(query)`."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from attrs import frozen

from ..tools import Tool

# Ranking runs on the event loop, and both a script and an MCP server choose how much they write.
_MAX_QUERY_CHARS = 1000
_MAX_QUERY_WORDS = 12
_MAX_DESCRIPTION_CHARS = 2000

_WORD = re.compile(r"[^\W_]+")
# Where a word starts in getFile or HTTPServer, but not in a plural such as URLs.
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_FILLER_WORDS = frozenset("a an and as at by for from how i in is it my of on or that the this to with".split())  # noqa: SIM905
# Each author of tools picks one verb from such a group, and whoever searches cannot know which.
_SIMILAR_VERBS = (
    "get read fetch view show download",
    "list show browse",
    "search find query lookup",
    "create add new make",
    "update edit change modify set write",
    "delete remove erase",
    "run execute trigger start",
)

# What a word of the query is worth, by where and how a tool has it.
_IN_NAME = 1.0
_ABBREVIATES_NAME = 0.8
_SIMILAR_VERB_IN_NAME = 0.7
_IN_SUMMARY = 0.4
_IN_DESCRIPTION = 0.2
_ABBREVIATES_DESCRIPTION = 0.1


def rank_tools(tools: Iterable[Tool], query: str) -> list[Tool]:
    """The tools that match any word of the query, best first. An empty query gives them all, in their order."""
    if not query.strip():
        return list(tools)
    terms = _terms(query[:_MAX_QUERY_CHARS])
    candidates = [(tool, _index(tool.name, tool.description[:_MAX_DESCRIPTION_CHARS])) for tool in tools]
    strengths = [[entry.strength(term) for term in terms] for _, entry in candidates]
    rarities = [_rarity(column) for column in zip(*strengths, strict=True)]
    exact_name = query[:_MAX_QUERY_CHARS].strip().casefold()

    def relevance(position: int) -> tuple[bool, bool, float]:
        (tool, entry), matches = candidates[position], strengths[position]
        score = sum(strength * rarity for strength, rarity in zip(matches, rarities, strict=True))
        # Of two names that hold the same words of the query, the one with less besides is the closer.
        brevity = 1 + 1 / (1 + len(entry.initials))
        return tool.name.casefold() == exact_name, all(matches), score * brevity

    matching = [position for position, matches in enumerate(strengths) if any(matches)]
    return [candidates[position][0] for position in sorted(matching, key=relevance, reverse=True)]


@frozen
class _Term:
    """One word of a query."""

    word: str
    stem: str
    similar_verbs: frozenset[str]


@frozen
class _Entry:
    """One tool's words, in the forms that a search compares."""

    name_stems: frozenset[str]
    summary_stems: frozenset[str]
    description_stems: frozenset[str]
    initials: str
    # Each word follows a space, so that one substring search finds a prefix of any of them.
    name_words: str
    description_words: str

    def strength(self, term: _Term) -> float:
        if term.stem in self.name_stems:
            return _IN_NAME
        prefix = f" {term.word}"
        if (len(term.word) > 2 and prefix in self.name_words) or self._has_initials(term.word):
            return _ABBREVIATES_NAME
        if not term.similar_verbs.isdisjoint(self.name_stems):
            return _SIMILAR_VERB_IN_NAME
        if term.stem in self.summary_stems:
            return _IN_SUMMARY
        if term.stem in self.description_stems:
            return _IN_DESCRIPTION
        if len(term.word) > 2 and prefix in self.description_words:
            return _ABBREVIATES_DESCRIPTION
        return 0

    def _has_initials(self, word: str) -> bool:
        return len(word) > 1 and (word.removesuffix("s") if len(word) > 2 else word) in self.initials


def _terms(query: str) -> list[_Term]:
    words = list(dict.fromkeys(_words(query)))
    words = ([word for word in words if word not in _FILLER_WORDS] or words)[:_MAX_QUERY_WORDS]
    groups = [_stems(group.split()) for group in _SIMILAR_VERBS]
    return [
        _Term(word, stem, frozenset(verb for group in groups if stem in group for verb in group))
        for word, stem in zip(words, _stems(words), strict=True)
    ]


@lru_cache(maxsize=4096)
def _index(name: str, description: str) -> _Entry:
    name_words = _words(name)
    summary = _SENTENCE_END.split(description.strip(), maxsplit=1)[0]
    description_words = list(dict.fromkeys(_WORD.findall(description.casefold())))
    return _Entry(
        name_stems=frozenset(_stems(name_words)),
        summary_stems=frozenset(_stems(_words(summary))),
        description_stems=frozenset(_stems(description_words)),
        initials="".join(word[0] for word in name_words),
        name_words=" ".join(["", *name_words]),
        description_words=" ".join(["", *description_words]),
    )


def _words(text: str) -> list[str]:
    return _WORD.findall(_CAMEL_HUMP.sub(" ", text).casefold())


def _stems(words: list[str]) -> list[str]:
    import Stemmer  # type: ignore[import-not-found]

    # A stemmer costs little to make, and must not be shared between threads. The 0 turns off its cache.
    return list(Stemmer.Stemmer("english", 0).stemWords(words))


def _rarity(strengths: tuple[float, ...]) -> float:
    """A word that few tools have tells more than one that most have."""
    return math.log(2 + len(strengths) / (1 + sum(strengths)))
