"""Which lines of a text a regex matches."""

from collections.abc import Callable, Iterator

from ..content import split_lines
from .regexes import Regex

# The first and the last line of one result, counted from 0.
Span = tuple[int, int]


def line_finder(regex: Regex, multiline: bool) -> Callable[[str], Iterator[Span]]:
    if multiline:
        return lambda text: _across_lines(regex, text)
    # A set such as [^x] would run on from every start to the end of the text.
    if regex.tokens is None or any(
        one.kind == "set" and one.text != r"\s" and regex.members(one, "\n") for one in regex.tokens
    ):
        return lambda text: ((at, at) for at, line in enumerate(split_lines(text)) if regex.search(line))
    return lambda text: _skipping(regex, text)


def _skipping(regex: Regex, text: str) -> Iterator[Span]:
    """Searches the whole text for the next line worth a look, which is far quicker than trying each."""
    start = number = 0
    while start < len(text) and (found := regex.search(text, start)):
        begin = text.rfind("\n", 0, found.start()) + 1
        if begin == len(text):
            return
        if (end := text.find("\n", begin)) < 0:
            end = len(text)
        number += text.count("\n", start, begin)
        if found.end() <= end or regex.search(text[begin:end]):
            yield number, number
        start, number = end + 1, number + 1


def _across_lines(regex: Regex, text: str) -> Iterator[Span]:
    """Matches that share a line are one result."""
    held: Span | None = None
    position = number = 0
    for found in regex.matches(text):
        start = found.start()
        if start == len(text) and text[-1:] in ("\n", ""):
            break
        number += text.count("\n", position, start)
        position, last = start, number + text.count("\n", start, max(start, found.end() - 1))
        if held and number > held[1]:
            yield held
            held = None
        held = held[0] if held else number, last
    if held:
        yield held
