"""How a model's Markdown is read, in the terminal and on the page."""

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore


def _keep_as_written(state: StateCore) -> None:
    """A model means a line break when it writes one, and `__init__.py` far more often than it means bold."""
    for block in state.tokens:
        for token in block.children or ():
            if token.type == "softbreak":
                token.type = "hardbreak"
            elif token.markup == "__":
                token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"


# HTML stays text, so `List<String>` survives. An image is only a link, so nothing is fetched because a model said so.
PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")
PARSER.core.ruler.push("keep_as_written", _keep_as_written)
