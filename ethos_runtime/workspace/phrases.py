"""Counts and lists of paths, as the sentences of a result give them."""

from collections.abc import Sequence

_NAMED_CHARS = 600


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_few(paths: Sequence[str]) -> str:
    """As many of the paths as fit in a sentence, and how many more there are."""
    shown: list[str] = []
    room = _NAMED_CHARS
    for path in paths:
        if shown and (room := room - len(path) - 2) < 0:
            break
        shown.append(path[:200])
    return ", ".join(shown) + (f" and {len(paths) - len(shown):,} more" if len(shown) < len(paths) else "")
