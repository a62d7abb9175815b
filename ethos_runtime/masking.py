"""Secrets, and the one place that takes them out of text."""

import os
import re
from collections.abc import Iterable

from attrs import field, frozen

from .text import to_json, valid_unicode

MASK = "[masked]"
# A shorter value is a placeholder such as "none", and masking it would damage ordinary text.
_SHORTEST = 8
_KEY_SHAPES = re.compile(
    r"\b(?:sk-[A-Za-z0-9_-]{20,}|[sr]k_live_[A-Za-z0-9]{16,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"
    r"|glpat-[\w-]{20,}|xox[abprs]-[A-Za-z0-9-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\sA-Za-z0-9+/=\\]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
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
_ANY_HINT = re.compile("|".join(_KEY_HINTS))
# The start of a key, at the very end of what has been streamed so far.
_OPEN_KEY = re.compile(r"\b(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox|AKIA|ASIA|AIza|hf_)[\w-]{0,300}\Z")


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
        for secret in secrets:
            self.add(secret)

    def add(self, secret: Secret) -> None:
        if secret.env:
            self._variables.add(secret.env)
        if (value := secret.reveal()) and len(value) >= _SHORTEST:
            # Longest first, in case one secret holds another.
            self._values = sorted({*self._values, value, to_json(value)[1:-1]}, key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Valid Unicode without the known secrets."""
        if not text.isascii():
            text = valid_unicode(text)
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def mask_event(self, text: str) -> str:
        """Also without anything shaped like a well-known key, since logs travel far."""
        text = self.mask(text)
        # Nearly all text stops at a hint. One pattern finds those sooner in short text, plain searches in long.
        hinted = _ANY_HINT.search(text) if len(text) < 200 else any(map(text.__contains__, _KEY_HINTS))
        return _KEY_SHAPES.sub(MASK, text) if hinted else text

    def split_stream(self, text: str) -> tuple[str, str]:
        """What may be shown of streamed text, and a tail to hold back because a key may continue in it."""
        cut = len(text)
        if start := _OPEN_KEY.search(text, max(0, cut - 320)):
            cut = start.start()
        for value in self._values:
            index = text.find(value[0], max(0, len(text) - len(value) + 1))
            while index != -1 and not value.startswith(text[index:]):
                index = text.find(value[0], index + 1)
            if index != -1 and not text.endswith(value):
                cut = min(cut, index)
        return self.mask_event(text[:cut]), text[cut:]

    def environment(self) -> dict[str, str]:
        """The host's environment without any variable that holds a secret."""
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self._variables and not any(secret in value for secret in self._values)
        }
