"""An answer's Markdown as it streams in.

A block that is finished is printed once and scrolls away. Only the last one is redrawn, so the cost of a delta does
not grow with the answer, and the scrollback holds no copies.
"""

from typing import ClassVar

from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from ...text import printable
from ..markdown import PARSER
from .screen import ANSWER


class LiveAnswer:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._printed = self._rest = ""

    def add(self, text: str) -> None:
        self._rest += text

    def take_finished(self) -> list[Text]:
        """The lines of the blocks that no later text can change."""
        # A line that is not whole may yet turn out to belong to the block before it.
        whole = self._rest[: self._rest.rfind("\n") + 1]
        starts = [token.map[0] for token in PARSER.parse(printable(whole)) if token.level == 0 and token.map]
        if len(starts) < 2:
            return []
        *finished, self._rest = self._rest.split("\n", starts[-1])
        text = "\n".join(finished) + "\n"
        lines = self._render(text)
        self._printed += text
        return lines

    def unfinished(self) -> list[Text]:
        return self._render(self._rest)

    def finish(self, whole: str | None = None) -> list[Text]:
        """The lines that are left. `whole` is the stored message, which makes up for any delta that was lost."""
        if whole is not None:
            self._printed = self._printed if whole.startswith(self._printed) else ""
            self._rest = whole[len(self._printed) :]
        lines = self.unfinished()
        self._printed = self._rest = ""
        return lines

    def _render(self, source: str) -> list[Text]:
        if not source.strip():
            return []
        markdown = _Markdown(source)
        above = []
        if self._printed:
            above.append(Text())
        elif not markdown.lead_with_label():
            above.append(Text(ANSWER.strip(), "markdown.label"))
        lines = [_line(segments) for segments in self._console.render_lines(markdown, pad=False)]
        while lines and not lines[0]:
            del lines[0]
        while lines and not lines[-1]:
            del lines[-1]
        return above + lines


def _line(segments: list[Segment]) -> Text:
    # Made printable once more: parsing decodes character references and percent escapes.
    line = Text.assemble(*((printable(segment.text), segment.style or "") for segment in segments))
    line.rstrip()
    return line


class _Code(CodeBlock):
    """In the terminal's own colours and with no frame, so that it suits any theme and can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
    }
    inlines = Markdown.inlines | {"label"}

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)  # a link shows its address, so that its text cannot mislead
        self.parsed = PARSER.parse(printable(source))

    def lead_with_label(self) -> bool:
        """Put `ethos >` at the start of the first paragraph. False if the answer starts with something else."""
        if len(self.parsed) < 2 or self.parsed[0].type != "paragraph_open" or not self.parsed[1].children:
            return False
        self.parsed[1].children.insert(0, Token("label", "label", 0, content=ANSWER))
        return True
