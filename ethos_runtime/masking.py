"""Secrets, and the one place that takes them out of text."""

import os
import re
from collections.abc import Iterable, Iterator

from attrs import field, frozen

from .text import to_json, valid_unicode

MASK = "[masked]"
# A shorter value is a placeholder such as "none", and masking it would damage ordinary text.
_SHORTEST = 8
# A value that could be an ordinary word, such as "postgres", is masked only where it stands as a credential.
_WORD = re.compile(r"[A-Za-z][a-z]{0,9}")
_BEFORE_A_CREDENTIAL = r"(?i:(?:password|passwd|pwd|secret|token|key)[\"']?\s?[=:]\s?[\"']?|bearer )"
_CREDENTIAL_NAME = re.compile("PASS|PWD$|SECRET|TOKEN|KEY", re.IGNORECASE)
_LONGEST_LEAD_IN = 16
_PEM_START = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PEM_BODY = r"(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,200}|[\sA-Za-z0-9+/=\\])*+"
_KEY_SHAPES = re.compile(
    r"\b(?:sk-[A-Za-z0-9_-]{20,}|[sr]k_live_[A-Za-z0-9]{16,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"
    r"|glpat-[\w-]{20,}|xox[abprs]-[A-Za-z0-9-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,})"
    rf"|{_PEM_START}{_PEM_BODY}(?:-----END [A-Z ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----)?"
)
_KEY_HINTS = (
    "sk-",
    "k_live_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "ASIA",
    "AIza",
    "hf_",
    "-----BEGIN",
)
_KEY_STARTS = (*(hint for hint in _KEY_HINTS if hint not in ("k_live_", "-----BEGIN")), "sk_live_", "rk_live_")
_PARTIAL_STARTS = {start[:length] for start in _KEY_STARTS for length in range(1, len(start))}
# What may turn out to be a key, at the very end of what has been streamed so far.
_OPEN_KEY = re.compile(rf"\b(?:(?:{'|'.join(_KEY_STARTS)})[\w-]*+|{'|'.join(_PARTIAL_STARTS)})\Z")
_LONGEST_KEY = 1_000
_OPEN_PEM = re.compile(rf"(?:{_PEM_START}{_PEM_BODY}[-\w :]{{0,50}}|-----B[A-Z ]{{0,45}}-{{0,4}}|-{{1,5}})\Z")
# How many of a secret's first characters are its hint. `re` caches patterns, so none may hold a whole key.
_HINT_CHARS = 4
# In a longer text, a plain search for each hint is quicker than one pattern for all of them.
_SHORT_TEXT = 200


@frozen(kw_only=True)
class Secret:
    """A setting that is masked everywhere and withheld from shell commands."""

    env: str | None = None
    value: str | None = field(default=None, repr=False)

    def reveal(self) -> str | None:
        """The secret itself, or None when it is not set."""
        found = os.environ.get(self.env) if self.env else self.value
        return (found or "").strip() or None


class Masker:
    """Knows one runtime's secrets."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._variables: set[str] = set()
        self._values: list[str] = []
        self._words: set[str] = set()
        self._word_as_credential: re.Pattern[str] | None = None
        self._gather_hints()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: Secret) -> None:
        if secret.env:
            self._variables.add(secret.env)
        if not (value := secret.reveal()) or len(value) < _SHORTEST:
            return
        if _WORD.fullmatch(value):
            self._words.add(value)
            words = "|".join(self._words)
            self._word_as_credential = re.compile(rf"(:(?=\w+@)|{_BEFORE_A_CREDENTIAL})(?:{words})\b(@?)")
        else:
            # Longest first, in case one secret holds another.
            self._values = sorted({*self._values, value, to_json(value)[1:-1]}, key=len, reverse=True)
        self._gather_hints()

    def _gather_hints(self) -> None:
        """Prepare the quick tests that let most text pass without the full search.

        A hint is the start of a secret or of a well-known key. Text without one has nothing to mask. Streamed text
        must also not end in the first part of a hint, whose rest may come with the next piece.
        """
        own = {secret[:_HINT_CHARS] for secret in (*self._values, *self._words)}
        self._find_hint = re.compile("|".join(map(re.escape, (*_KEY_HINTS, "-----", *sorted(own))))).search
        own_starts = {hint[:end] for hint in own for end in range(1, _HINT_CHARS)}
        self._hint_starts = (*_PARTIAL_STARTS, "-", *own_starts)

    def mask(self, text: str) -> str:
        """Valid Unicode without the known secrets."""
        if not text.isascii():
            text = valid_unicode(text)
        for value in self._values:
            text = text.replace(value, MASK)
        if self._word_as_credential and any(word in text for word in self._words):
            text = self._word_as_credential.sub(rf"\1{MASK}\2", text)
        return text

    def mask_event(self, text: str) -> str:
        """Also without anything shaped like a well-known key, since logs travel far."""
        if len(text) < _SHORT_TEXT and text.isascii() and not self._find_hint(text):
            return text
        text = self.mask(text)
        return _KEY_SHAPES.sub(MASK, text) if any(map(text.__contains__, _KEY_HINTS)) else text

    def split_stream(self, text: str) -> tuple[str, str]:
        """What may be shown of streamed text, and a tail to hold back because a key may continue in it."""
        valid = text if text.isascii() else valid_unicode(text)
        if not (self._words or self._find_hint(valid) or valid.endswith(self._hint_starts)):
            return valid, ""
        cut = self._start_of_open_secret(text)
        if cut < len(text):
            # What looks like the start of one secret may be the end of another, which must not be cut in two.
            for start, end in sorted(self._secrets_in(text), reverse=True):
                cut = start if start < cut < end else cut
        return self.mask_event(text[:cut]), text[cut:]

    def environment(self) -> dict[str, str]:
        """The host's environment without any variable that holds a secret."""
        return {name: value for name, value in os.environ.items() if not self._is_secret(name, value)}

    def _is_secret(self, name: str, value: str) -> bool:
        if name in ("PATH", "HOME", "PWD"):
            return False
        if name in self._variables or (value in self._words and _CREDENTIAL_NAME.search(name)):
            return True
        return self.mask(value) != valid_unicode(value)

    def _start_of_open_secret(self, text: str) -> int:
        starts = [len(text)]
        if key := _OPEN_KEY.search(text, max(0, len(text) - _LONGEST_KEY)):
            starts.append(key.start())
        if "-" in text and (pem := _OPEN_PEM.search(text)):
            starts.append(pem.start())
        for value in self._values:
            index = text.find(value[0], max(0, len(text) - len(value) + 1))
            while index != -1 and not value.startswith(text[index:]):
                index = text.find(value[0], index + 1)
            if index != -1:
                starts.append(index)
        if self._words:  # whether one is a credential depends on what stands before and after it
            starts.append(max(0, len(text) - _LONGEST_LEAD_IN - max(map(len, self._words))))
        return min(starts)

    def _secrets_in(self, text: str) -> Iterator[tuple[int, int]]:
        for pattern in filter(None, (_KEY_SHAPES, self._word_as_credential)):
            yield from (match.span() for match in pattern.finditer(text))
        for value in self._values:
            index = text.find(value)
            while index != -1:
                yield index, index + len(value)
                index = text.find(value, index + 1)
