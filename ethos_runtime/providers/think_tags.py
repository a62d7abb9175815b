"""Finds the reasoning that a server leaves in a reply's text, between `<think>` tags, as many local servers do."""

import re

from .contract import TextChunk, ThinkingChunk

_OPENINGS = ("<think>", "<thinking>", "<thought>")
_LONE_ENDING = re.compile(r"(?<![`\"'])</think>[ \t]*\r?\n\s*")


class ThinkTags:
    """Sorts one reply's text into thinking and answer, however it is cut into pieces.

    Only tags that open the reply count, so an answer can still speak of them.
    """

    def __init__(self) -> None:
        # Once this is true, all further text is the answer's, and need not be fed.
        self.answering = False
        self.found = False
        self._ending: str | None = None
        self._held = ""

    def feed(self, text: str) -> list[TextChunk | ThinkingChunk]:
        chunks: list[TextChunk | ThinkingChunk] = []
        self._held += text
        while True:
            if self._ending:
                thought, ended, rest = self._held.partition(self._ending)
                if not ended:
                    # Whatever may be the start of the closing tag waits for the next piece.
                    cut = thought.rfind("<")
                    cut = cut if cut >= 0 and self._ending.startswith(thought[cut:]) else len(thought)
                    self._held = thought[cut:]
                    return [*chunks, ThinkingChunk(thought[:cut])]
                chunks.append(ThinkingChunk(thought))
                self._held, self._ending = rest, None
            start = self._held.lstrip()
            if opening := next((tag for tag in _OPENINGS if start.startswith(tag)), None):
                self._held, self._ending, self.found = start[len(opening) :], f"</{opening[1:]}", True
            elif any(tag.startswith(start) for tag in _OPENINGS):
                return chunks
            else:
                self.answering = True
                return chunks + self.flush()

    def flush(self) -> list[TextChunk | ThinkingChunk]:
        """What was held back in case it began a tag."""
        held, self._held = self._held, ""
        if not held:
            return []
        if self._ending:
            return [ThinkingChunk(held)]
        return [TextChunk(held.lstrip() if self.found else held)]


def split_at_lone_ending(text: str) -> tuple[str, str] | None:
    """The thinking and the answer, where a chat template put the opening tag in the prompt and not in the reply."""
    if not (ending := _LONE_ENDING.search(text)):
        return None
    thought = text[: ending.start()]
    is_quoted = "<think>" in thought or thought.count("```") % 2
    return None if is_quoted else (thought, text[ending.end() :])
