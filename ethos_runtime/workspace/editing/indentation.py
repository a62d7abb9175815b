"""Gives an edit's new text the file's indentation, where the old text was quoted with another."""

from collections.abc import Sequence


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def reindented(new: str, quoted: Sequence[str], actual: Sequence[str]) -> str | None:
    """`quoted` and `actual` are the same lines, as the edit gave them and as the file has them.

    None if they leave the indentation of a new line in doubt.
    """
    pairs = [(indent_of(ours), indent_of(theirs)) for ours, theirs in zip(quoted, actual, strict=True) if ours.strip()]
    if not new.strip() or all(ours == theirs for ours, theirs in pairs):
        return new
    lines = new.split("\n")
    indents = [indent_of(line) for line in lines if line.strip()]
    in_file = [theirs for _, theirs in pairs]
    characters = set("".join(in_file)) or set(" \t")
    if indents == in_file or (indents[0] == in_file[0] != pairs[0][0] and characters.issuperset("".join(indents))):
        return new  # it has the file's indentation already
    known = dict(pairs)
    if len(known) < len(set(pairs)):
        return None  # lines that were quoted at one depth are at several
    for at, line in enumerate(lines):
        if line.strip():
            if (indent := _translated(indent_of(line), known, characters)) is None:
                return None
            lines[at] = indent + line.lstrip(" \t")
    return "\n".join(lines)


def _translated(indent: str, known: dict[str, str], characters: set[str]) -> str | None:
    """The file's form of the deepest known indentation that this one starts with, and then the rest of it."""
    base = max((one for one in known if indent.startswith(one)), key=len, default=None)
    if base is None or not characters.issuperset(indent[len(base) :]):
        return None
    return known[base] + indent[len(base) :]
