"""What opens from a model's row on the page. Whatever an earlier request showed is a link, so the page stays small."""

import json
from collections.abc import Iterator, Sequence

from attrs import define, field

from ...agent.requests.reader import NoSuchRequest, RequestReader
from ...events import Event
from ...masking import Masker
from ...providers import Message, Request, ToolSpec
from ...store import Store
from ..phrases import count, speaker_of
from .markup import Content, Html, tag
from .requests import settings_of, step_of, words_of

_MOST_REQUESTS = 300
_MOST_TEXT_CHARS = 20_000
_MOST_PAGE_CHARS = 3_000_000

# By turn and step.
Panels = dict[tuple[str, int], Html]


async def request_panels(store: Store, masker: Masker, events: Sequence[Event]) -> Panels:
    """A panel for each request that these events tell of. The latest ones are shown, and the rest are named."""
    steps = list({(event.session, event.turn, step): None for event in events if (step := step_of(event))})
    panels = {(turn, step): _left_out(turn, step) for _, turn, step in steps}
    by_session: dict[str, list[tuple[str, int]]] = {}
    for session, turn, step in steps[-_MOST_REQUESTS:]:
        by_session.setdefault(session, []).append((turn, step))

    shown = _Shown()
    for session, theirs in reversed(by_session.items()):  # as on the page, so that most links point upwards
        reader = RequestReader(store, masker, session)
        for turn, step in theirs:
            if shown.chars > _MOST_PAGE_CHARS:
                return panels
            try:
                panels[turn, step] = shown.panel(await reader.request(turn, step), turn, step)
            except NoSuchRequest as error:
                panels[turn, step] = tag("p.caption", str(error))
    return panels


def _left_out(turn: str, step: int) -> Html:
    return tag("p.caption", "Not on this page. See ", _command(turn, step))


def _command(turn: str, step: int) -> Html:
    return tag("code", f"ethos log --turn {turn} --request {step}")


@define
class _Shown:
    """What the panels so far have shown, and under which anchors."""

    chars: int = 0
    _anchors: dict[str, str] = field(factory=dict)
    _latest_messages: Sequence[Message] = ()
    _latest_anchor: str = ""
    _panels: int = 0

    def panel(self, request: Request, turn: str, step: int) -> Html:
        self._panels += 1
        anchor, settings = f"request-{self._panels}", settings_of(request)
        size = count(len(request.instructions), "character"), count(len(request.context), "character")
        panel = tag(
            "div.request",
            tag("p.caption", f"Step {step} · {request.model}", settings and f" · {settings}", id=anchor),
            self._once("Instructions", size[0], request.instructions),
            self._once("Context", size[1], request.context),
            self._once("Tools", f"{len(request.tools):,}", *map(_described, request.tools)),
            list(self._messages(request.messages)),
            tag("p.caption", "In full: ", _command(turn, step)),
        )
        self._latest_messages, self._latest_anchor = request.messages, anchor
        self.chars += len(panel)
        return panel

    def _once(self, label: str, size: str, *texts: str) -> Content:
        if not (whole := "\0".join(texts)):
            return None
        if anchor := self._anchors.get(whole):
            return tag("p.caption", tag("b", label), f" · {size} · ", tag("a", "as in another step", href=f"#{anchor}"))
        anchor = self._anchors[whole] = f"text-{len(self._anchors)}"
        summary = tag("summary", tag("b", label), f" · {size}")
        return tag("details.inner", summary, tag("div.texts", map(_text, texts), id=anchor))

    def _messages(self, messages: Sequence[Message]) -> Iterator[Content]:
        """A reader gives the same object each time for the same message."""
        numbers = {id(message): number for number, message in enumerate(self._latest_messages, 1)}
        run: list[int] = []
        room = _MOST_PAGE_CHARS - self.chars
        for index, message in enumerate(messages):
            number = numbers.get(id(message))
            if run and number != run[-1] + 1:
                yield self._repeated(run)
                run = []
            if number:
                run.append(number)
            elif room < 0:
                yield tag("p.warning", f"{count(len(messages) - index, 'more message')} did not fit on this page.")
                return
            else:
                yield (html := tag("div.sent", tag("span.who", speaker_of(message)), _text(words_of(message))))
                room -= len(html)
        if run:
            yield self._repeated(run)

    def _repeated(self, numbers: Sequence[int]) -> Html:
        which = f"Messages {numbers[0]:,} to {numbers[-1]:,}" if numbers[1:] else f"Message {numbers[0]:,}"
        return tag("p.caption", tag("b", which), " of ", tag("a", "the request before", href=f"#{self._latest_anchor}"))


def _described(tool: ToolSpec) -> str:
    return f"{tool.name}\n{tool.description}\n{json.dumps(dict(tool.input_schema), ensure_ascii=False)}"


def _text(text: str) -> Html:
    more = len(text) - _MOST_TEXT_CHARS
    cut = tag("b", f"\n[{count(more, 'more character')} did not fit on this page.]") if more > 0 else None
    return tag("pre.result", text[:_MOST_TEXT_CHARS], cut)
