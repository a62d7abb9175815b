"""Secrets, and the one place that takes them out of text."""

import os
import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType, NoneType
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from .text import to_json, valid_unicode

if TYPE_CHECKING:
    from .secret_command import SecretCommand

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
# Most programs never come to use this pattern or the two `_OPEN` ones, so they are compiled when needed.
_KEY_SHAPES = (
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
_OPEN_KEY = rf"\b(?:(?:{'|'.join(_KEY_STARTS)})[\w-]*+|{'|'.join(_PARTIAL_STARTS)})\Z"
_LONGEST_KEY = 1_000
_OPEN_PEM = rf"(?:{_PEM_START}{_PEM_BODY}[-\w :]{{0,50}}|-----B[A-Z ]{{0,45}}-{{0,4}}|-{{1,5}})\Z"
# How many of a secret's first characters are its hint. `re` caches patterns, so none may hold a whole key.
_HINT_CHARS = 4
# In a longer text, a plain search for each hint is quicker than one pattern for all of them.
_SHORT_TEXT = 200
_MOST_SEARCHED = 1_000
_HOLD_NO_SECRET = (str, bytes, int, float, NoneType, type, ModuleType, FunctionType)
_ADDING = threading.Lock()


def _checked_command(command: Sequence[str] | None) -> Sequence[str] | None:
    if command is None:
        return None
    if not (isinstance(command, list | tuple) and command and all(isinstance(word, str) for word in command)):
        raise ValueError('`command` must list a program and its arguments, such as ["cat", "/run/secrets/key"]')
    return tuple(command)


@frozen(kw_only=True)
class Secret:
    """A setting that is masked everywhere and withheld from shell commands.

    It is a variable's value, the `value` itself, or what a `command` prints. The command runs at the first use, and
    again at the first use after `refresh_s` seconds.
    """

    env: str | None = None
    value: str | None = field(default=None, repr=False)
    command: Sequence[str] | None = field(default=None, repr=False, converter=_checked_command)
    refresh_s: float | None = None
    # A SecretCommand or None. cattrs resolves this annotation, and that class is imported only when it is needed.
    _source: Any = field(init=False, eq=False, repr=False)

    @_source.default
    def _source_of_command(self) -> "SecretCommand | None":
        if self.command is None and self.refresh_s is None:
            return None
        if self.command is None or self.env or self.value:
            raise ValueError("`refresh_s` needs a `command`, and that goes with neither `env` nor `value`")
        if self.refresh_s is not None and not self.refresh_s > 0:
            raise ValueError("`refresh_s` must be above 0")
        from .secret_command import SecretCommand

        return SecretCommand(self.command, self.refresh_s)

    def reveal(self) -> str | None:
        """The secret itself, or None when it is not set. It blocks while a command runs, which `fetch` does not."""
        if self._source:
            return str(self._source.value())
        found = os.environ.get(self.env) if self.env else self.value
        return (found or "").strip() or None

    async def fetch(self, *, refused: str | None = None) -> str | None:
        """The secret as it is now. Raises ConfigError if its command fails.

        `refused` is a value that a service has just turned down. The command runs again if that is still its latest.
        """
        return await self._source.fetch(refused) if self._source else self.reveal()

    def known_values(self) -> list[str]:
        """Every value that it has had. No command is run for this."""
        if self._source:
            return list(self._source.values)
        return [value] if (value := self.reveal()) else []

    def __deepcopy__(self, memo: object) -> "Secret":
        return self  # the values of a copy would be masked nowhere


def secrets_in(value: object) -> Iterator[Secret]:
    """Those among an object's attributes and items, nearest first.

    A host's `deps` can lead to all of its program, so the search is bounded.
    """
    waiting, seen = deque([value]), set[int]()
    while waiting and len(seen) < _MOST_SEARCHED:
        if isinstance(one := waiting.popleft(), Secret):
            yield one
        elif id(one) not in seen and not isinstance(one, _HOLD_NO_SECRET):
            seen.add(id(one))
            waiting.extend(islice(_parts_of(one), _MOST_SEARCHED))


def _parts_of(value: object) -> Iterable[object]:
    if isinstance(value, dict | MappingProxyType):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    slots = (one for cls in type(value).__mro__ for one in vars(cls).values() if isinstance(one, MemberDescriptorType))
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, slot.__name__, None) for slot in slots)]


class Masker:
    """Knows one runtime's secrets."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._variables: set[str] = set()
        self._commands: set[SecretCommand] = set()
        self._values: list[str] = []
        self._words: set[str] = set()
        self._word_as_credential: re.Pattern[str] | None = None
        self._gather_hints()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: Secret) -> None:
        if secret.env:
            self._variables.add(secret.env)
        if secret._source:
            self._follow(secret._source)
        elif value := secret.reveal():
            self.add_values([value])

    def add_values(self, values: Sequence[str]) -> None:
        """A secret's command calls this from its own thread, so each collection is replaced and never changed."""
        # Of a whole Authorization header, a service would repeat only the token.
        tokens = [value[7:].strip() for value in values if value[:7].lower() == "bearer "]
        with _ADDING:
            if not (new := {value for value in (*values, *tokens) if len(value) >= _SHORTEST}.difference(self._values)):
                return
            if words := set(filter(_WORD.fullmatch, new)):
                self._words = self._words | words
                any_word = "|".join(self._words)
                self._word_as_credential = re.compile(rf"(:(?=\w+@)|{_BEFORE_A_CREDENTIAL})(?:{any_word})\b(@?)")
            forms = {form for value in new - words for form in (value, to_json(value)[1:-1])}
            # Longest first, in case one secret holds another.
            self._values = sorted(forms.union(self._values), key=len, reverse=True)
            self._gather_hints()

    def __deepcopy__(self, memo: object) -> "Masker":
        """One that can be given more secrets, and that goes on learning the values of those that rotate."""
        with _ADDING:
            other = copy(self)
        other._variables, other._commands = set(self._variables), set()
        for command in self._commands:
            other._follow(command)
        return other

    def _follow(self, command: "SecretCommand") -> None:
        self._commands.add(command)
        command.tell(self)

    def _gather_hints(self) -> None:
        """Prepare the quick tests that let most text pass without the full search.

        A hint is the start of a secret or of a well-known key. Text without one has nothing to mask. Streamed text
        must also not end in the first part of a hint, whose rest may come with the next piece.
        """
        own = {secret[:_HINT_CHARS] for secret in (*self._values, *self._words)}
        self._find_hint = re.compile("|".join(map(re.escape, (*_KEY_HINTS, "-----", *sorted(own))))).search
        own_starts = {hint[:end] for hint in own for end in range(1, _HINT_CHARS)}
        starts: dict[str, tuple[str, ...]] = {}
        for start in (*_PARTIAL_STARTS, "-", *own_starts):
            starts[start[-1]] = (*starts.get(start[-1], ()), start)
        # By their last character, since each piece of a stream is tested for them.
        self._hint_starts = starts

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
        return re.sub(_KEY_SHAPES, MASK, text) if any(map(text.__contains__, _KEY_HINTS)) else text

    def may_mask_in(self, encoded: str) -> bool:
        """False if `mask_event` is sure to change none of the strings in this JSON."""
        # A value with a backslash is spelled in yet another way inside JSON.
        return any(value in encoded or "\\" in value for value in (*self._values, *self._words, *_KEY_HINTS))

    def is_plain(self, text: str) -> bool:
        """A quick test that a piece of a stream may be shown as it is."""
        may_be_key = self._words or self._find_hint(text) or text.endswith(self._hint_starts.get(text[-1:], ()))
        return not may_be_key and (text.isascii() or valid_unicode(text) == text)

    def split_stream(self, text: str) -> tuple[str, str]:
        """What may be shown of streamed text, and a tail to hold back because a key may continue in it."""
        if self.is_plain(valid := valid_unicode(text)):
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
        if key := re.compile(_OPEN_KEY).search(text, max(0, len(text) - _LONGEST_KEY)):
            starts.append(key.start())
        if "-" in text and (pem := re.search(_OPEN_PEM, text)):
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
        for pattern in filter(None, (re.compile(_KEY_SHAPES), self._word_as_credential)):
            yield from (match.span() for match in pattern.finditer(text))
        for value in self._values:
            index = text.find(value)
            while index != -1:
                yield index, index + len(value)
                index = text.find(value, index + 1)
