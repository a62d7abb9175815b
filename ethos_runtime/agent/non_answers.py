"""Spots a reply that ends as an answer does and is none: a blank one, or a tool call written out as text."""

import re
from collections.abc import Container

from msgspec import Struct

# White space, and the characters that take up no room.
_INVISIBLE = re.compile(r"[\s\u200b-\u200f\u2060\ufeff]*")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# How the chat templates of open models start a call. A server that lacks the parser for one passes it on as text.
_CALL_MARK = re.compile(
    r"<(?:\w+:)?(?:tool_call|function_call|tool_use)s?>|<function[= ]|<invoke |\[TOOL_CALLS\]|\[TOOL_REQUEST\]"
    r"|<\W(?:python_tag|tool.calls?.(?:section.)?begin|tool_call_start|DSML)\W|to=functions\."
)
_CALL_AS_JSON = re.compile(r'^(?:\[\s{0,8})?\{.{0,80}?"(?:name|tool)":\s*"([\w-]+)"', re.DOTALL | re.MULTILINE)
_ARGUMENTS = re.compile(r'"(?:arguments|parameters|args|input)":')
_NAME = re.compile(r"[\w-]+")
# How far after its mark a call names its tool.
_NAME_WITHIN = 200


class NonAnswer(Struct, frozen=True):
    """`problem` is for the user, and `correction` for the model."""

    problem: str
    correction: str


_BLANK = NonAnswer("the model gave a blank reply", "Your reply was blank. Go on, or give your answer.")
_WRITTEN_CALL = NonAnswer(
    "the model wrote a tool call as text, so nothing ran",
    "You wrote a tool call as text, so nothing ran. Make it as a real tool call, or answer without it.",
)


def non_answer(text: str, tools: Container[str]) -> NonAnswer | None:
    """What is wrong with a reply that holds no calls, if anything. An example in a code span is a fair answer."""
    if _INVISIBLE.fullmatch(text := text.strip()):
        return _BLANK
    is_one_block = text.startswith("```") and text.endswith("```") and text.count("```") == 2
    said = text.strip("`") if is_one_block else _CODE.sub("", text)
    if mark := _CALL_MARK.search(said):
        names = _NAME.findall(said, mark.end(), mark.end() + _NAME_WITHIN)
    elif said.rstrip().endswith(("}", "]")) and _ARGUMENTS.search(said):
        names = _CALL_AS_JSON.findall(said)
    else:
        return None
    return _WRITTEN_CALL if any(name in tools for name in names) else None
