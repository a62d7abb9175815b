"""The skills' names and descriptions, fitted into a budget, for the prompt."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from json.encoder import encode_basestring
from typing import Any

from ethos_runtime import ToolContext
from ethos_runtime.tools import Skill

from .library import Library

_INTRODUCTION = """\
# Skills
A skill holds instructions, and perhaps scripts, for one kind of task. When one fits the task, load it with \
skill_view before you start. A description that ends in … is cut short."""
_UNLISTED = "Some skills are not listed. Load one of those only when the user gives its name."
# For the sentence that counts the skills which did not fit.
_LAST_LINE_BYTES = 100


async def list_for_prompt(ctx: ToolContext[Any], library: Library, budget: int) -> str | None:
    found = await library.find_for(ctx)
    if skipped := [str(problem) for problem in found.problems if problem.skipped]:
        # The causes name folders of the host, which are not for every user of a bot to see.
        ctx.warn(" ".join(skipped), audience="dashboard")
        ctx.warn(f"Skills that were skipped or are hidden by another: {len(skipped)}. `ethos skills list` says why.")
    if not found.skills:
        return None
    offered = found.offered
    introduction = _INTRODUCTION if len(offered) == len(found.skills) else f"{_INTRODUCTION} {_UNLISTED}"
    lines = fit(offered, budget - _size(introduction), ctx)
    if left_out := len(offered) - len(lines):
        lines.append(f"{left_out} more did not fit here. Search them all with skill_view(query=...).")
        ctx.warn(f"{left_out} skills did not fit in the prompt. Raise max_listing_bytes under [plugins.skills].")
    return "\n".join([introduction, *lines])


def fit(skills: Sequence[Skill], budget: int, ctx: ToolContext[Any]) -> list[str]:
    """A line for each skill, with the longest descriptions cut to one length. Names go only if they overflow."""
    names = [f"- {skill.name}" for skill in skills]
    ends = list(accumulate(map(_size, names)))
    if ends and ends[-1] > budget:
        return names[: bisect_right(ends, budget - _LAST_LINE_BYTES)]
    # Masked before the cut, which could leave half a key.
    texts = [f": {ctx.mask(skill.description)}" for skill in skills]
    share = _fair_share([_size(text) - 2 for text in texts], budget - (ends[-1] if ends else 0))
    return [name + _cut(text, share) for name, text in zip(names, texts, strict=True)]


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest size to which the longer ones can be cut, so that all fit."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - index)):
            return share
        room -= size
    return max(sizes, default=0)


def _cut(text: str, most: int) -> str:
    if _size(text) - 2 <= most:
        return text
    kept = text.encode()[: max(0, most - len("…".encode()))].decode(errors="ignore")
    while kept and (excess := _size(f"{kept}…") - 2 - most) > 0:  # escapes take room too
        kept = kept[: -max(1, excess // 6)]
    return f"{kept}…" if len(kept) > len(": ") else ""


def _size(text: str) -> int:
    """The bytes of a line in a JSON request. Its two quotes stand for the escaped line break."""
    return len(encode_basestring(text).encode())
