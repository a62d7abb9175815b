"""Reads a regular expression, and spells it so that Monty's engine matches what CPython's would.

The engines disagree on `$` before a last newline, on which characters are letters and spaces, on the Turkish i, and on
re.ASCII, which Monty ignores. The exact spelling is slower, so it is used only for a text on which they would disagree.
"""

import re
from typing import Any

IGNORECASE, MULTILINE, DOTALL, UNICODE, VERBOSE, ASCII = 2, 8, 16, 32, 64, 256
_FLAGS = {"i": IGNORECASE, "m": MULTILINE, "s": DOTALL, "u": UNICODE, "x": VERBOSE, "a": ASCII}

_ESCAPE = r"\\(?:x..|u.{4}|U.{8}|N\{[^}]*\}|[0-7]{3}|0[0-7]?|[0-9][0-9]?|.)"
_REPEAT = r"(?:[*+?]|\{[0-9]*,[0-9]*\}|\{[0-9]+\})[?+]?"
_TOKEN = (
    r"\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?#[^)]*\)|\(\?P=[^)]*\)|\(\?[aimsux]+\)"
    rf"|\((?:\?(?:P<[^>]*>|<?[=!]|>|\([^)]*\)|[-aimsux]*:))?|{_ESCAPE}|{_REPEAT}|."
)
_CATEGORIES = (r"\w", r"\W", r"\s", r"\S", r"\d", r"\D")
_ASCII_CATEGORIES = {"w": "0-9A-Z_a-z", "s": r" \t\n\r\f\v", "d": "0-9"}
_SEPARATORS = r"\x1c-\x1f"
# Monty's engine takes a shared start out of alternatives, which changes their order. A dead branch stops that.
_APART = r"|[^\s\S]|"
_TURKISH = "\u0130\u0131"
# Outside ASCII, only these are another case of an ASCII letter.
_KELVIN_AND_LONG_S = "\u212a\u017f"

# Of the characters seen so far, those that only one engine takes for a part of a word.
_seen: set[str] = set()
_disputed: set[str] = set()


class Syntax:
    """A valid pattern's tokens, each with the flags that hold for it."""

    def __init__(self, pattern: str, flags: int) -> None:
        while opening := re.match(r"\(\?([aimsux]+)\)", pattern):
            flags, pattern = _with_letters(flags, opening[1]), pattern[opening.end() :]
        self.flags, self.groups, self.groupindex = flags, 0, dict[str, int]()
        self.tokens: list[tuple[str, int]] = []
        self.can_be_empty, self.can_consume = self._read(pattern)
        words = " ".join([token for token, _ in self.tokens if token.startswith(("\\", "["))])
        self._has_words = re.search(r"\\[wWbB]", words) is not None
        self._has_spaces = re.search(r"\\[sS]", words) is not None
        self._has_end = any([token == "$" and not held & MULTILINE for token, held in self.tokens])
        self._has_ascii = any([held & ASCII for _, held in self.tokens])
        self._ignores_case = any([held & IGNORECASE for _, held in self.tokens])
        self._is_turkish = self._ignores_case and re.search(f"[{_TURKISH}]|\\\\[uUN]", pattern) is not None

    def _read(self, pattern: str) -> tuple[bool, bool]:
        """Fills in the tokens and groups. Says whether a match can be empty, and whether it can be longer."""
        outer: list[Any] = []
        flags, consumes, has_empty_group = self.flags, False, False
        # Whether these can be empty: an earlier branch, this branch before its last item, and that item.
        branch, before, last = False, True, True
        for token in re.findall(r"#[^\n]*|" + _TOKEN if flags & VERBOSE else _TOKEN, pattern, DOTALL):
            if token.startswith("(?#") or (flags & VERBOSE and token[0] in "# \t\n\r\f\v"):
                continue
            self.tokens.append((token, flags))
            if token == "|":
                if not any([opened[0].startswith("(?<") for opened in outer]):
                    self.tokens[-1] = (_APART, flags)
                branch, before, last = branch or (before and last), True, True
            elif token == ")":
                is_empty = branch or (before and last)
                opening, flags, branch, before, consumed = outer.pop()
                has_empty_group = has_empty_group or (is_empty and _captures(opening))
                looks = opening in ("(?=", "(?!", "(?<=", "(?<!")
                last, consumes = is_empty or looks, consumed if looks else consumes
            elif token[0] == "(" and not token.startswith("(?P="):
                outer.append((token, flags, branch, before and last, consumes))
                branch, before, last = False, True, True
                flags = self._open(token, flags)
            elif re.fullmatch(_REPEAT, token):
                if last and token[0] != "?":
                    raise _lacking("repeats a group that can match nothing. Make the group need a character")
                last = last or re.match(r"[*?]|\{0*[,}]", token) is not None
            elif token in ("^", "$", r"\A", r"\Z", r"\z", r"\b", r"\B"):
                before, last = before and last, True
            else:
                before, last, consumes = before and last, has_empty_group and _refers(token), True
                if flags & IGNORECASE and flags & ASCII and not token.isascii():
                    raise _lacking("has re.ASCII, re.IGNORECASE and a letter outside ASCII. Leave one flag out")
        return branch or (before and last), consumes

    def _open(self, token: str, flags: int) -> int:
        """Counts a group, and gives the flags inside it."""
        if token.startswith("(?("):
            raise _lacking("has a conditional group. Use alternatives")
        if _captures(token):
            self.groups += 1
            if token != "(":
                self.groupindex[token[4:-1]] = self.groups
        elif token.endswith(":"):
            if "x" in token:
                raise _lacking("sets re.VERBOSE for one group. Set it for the whole pattern")
            added, _, removed = token[2:-1].partition("-")
            return _with_letters(flags, added) & ~_with_letters(0, removed)
        return flags

    def disputes(self, text: str) -> tuple[bool, int]:
        """The key of the spelling that this text needs: for its end, and for its characters."""
        ends = self._has_end and text.endswith("\n")
        is_odd = self._is_turkish or (self._has_spaces and re.search(f"[{_SEPARATORS}]", text) is not None)
        if not text.isascii() and (self._has_words or self._has_ascii or self._ignores_case):
            characters = set(text)
            for character in characters - _seen:
                _seen.add(character)
                if (character.isalnum() or character == "_") != (re.match(r"\w", character) is not None):
                    _disputed.add(character)
            if self._has_ascii and self._ignores_case and not characters.isdisjoint(_KELVIN_AND_LONG_S):
                raise _lacking("has re.ASCII and re.IGNORECASE, for a text outside ASCII. Leave one flag out")
            is_odd = is_odd or self._has_ascii or (self._has_words and not characters.isdisjoint(_disputed))
            is_odd = is_odd or (self._ignores_case and not characters.isdisjoint(_TURKISH))
        return ends, 1 + len(_disputed) if is_odd else 0

    def spelled(self, ends: bool, is_odd: bool) -> str:
        pieces = []
        for token, flags in self.tokens:
            if token == "$" and ends and not flags & MULTILINE:
                pieces.append(r"(?=\n?\Z)")
            elif token[0] in "*+?{" and token != "{":
                # Monty's engine merges nearby repeats wrongly, so that `a+b?a+` matches one a. This keeps them apart.
                pieces.append(token + "x{0}")
            elif _refers(token) or token in ("{", "\\0"):
                pieces.append(f"(?:{token})")  # so that it cannot run into the next token
            else:
                pieces.append(_exactly(token, flags) if is_odd else token)
        return "".join(pieces)


def _exactly(token: str, flags: int) -> str:
    if token in (r"\b", r"\B"):
        word = _category(r"\w", flags)
        after, before = ("!", "=") if token == r"\b" else ("=", "!")
        return f"(?:(?<={word})(?{after}{word})|(?<!{word})(?{before}{word}))"
    if token in _CATEGORIES:
        return _category(token, flags)
    if token[0] != "[":
        is_letter = token.isalpha() or token[:2] in (r"\x", r"\u", r"\U", r"\N")
        return f"[iI{_TURKISH}]" if is_letter and _is_an_i(token, flags) else token
    is_negated = token[1] == "^"
    members = re.findall(f"{_ESCAPE}|.", token[1 + is_negated : -1], DOTALL)
    choices = [_category(member, flags) for member in members if member in _CATEGORIES]
    if rest := "".join([r"\^" if member == "^" else member for member in members if member not in _CATEGORIES]):
        choices += [f"[{rest}]", f"[iI{_TURKISH}]"] if _is_an_i(f"[{rest}]", flags) else [f"[{rest}]"]
    if choices == [f"[{rest}]"]:
        return token
    return f"(?:(?{'!' if is_negated else '='}{'|'.join(choices)})(?s:.))"


def _category(escape: str, flags: int) -> str:
    kind = escape[1].lower()
    negation = "" if escape[1] == kind else "^"
    if flags & ASCII:
        return f"(?-i:[{negation}{_ASCII_CATEGORIES[kind]}])"
    if kind != "w":
        return rf"[{negation}\s{_SEPARATORS}]" if kind == "s" else escape
    # Monty has each disputed character on the wrong side.
    missed = "".join([character for character in _disputed if character.isalnum() != bool(negation)])
    return f"(?-i:[^{escape.swapcase()}{''.join(_disputed)}]{f'|[{missed}]' if missed else ''})"


def _is_an_i(atom: str, flags: int) -> bool:
    """CPython takes all four forms of i for one letter, when it ignores case."""
    return flags & (IGNORECASE | ASCII) == IGNORECASE and re.search(atom, "iI" + _TURKISH) is not None


def _captures(opening: str) -> bool:
    return opening == "(" or opening.startswith("(?P<")


def _refers(token: str) -> bool:
    return len(token) > 1 and re.fullmatch(r"\\[1-9][0-9]?|\(\?P=.*", token) is not None


def _with_letters(flags: int, letters: str) -> int:
    for letter in letters:
        flags = (flags & ~ASCII if letter == "u" else flags) | _FLAGS[letter]
    return flags


def _lacking(what: str) -> NotImplementedError:
    return NotImplementedError(f"The embedded sandbox cannot match a pattern that {what}.")
