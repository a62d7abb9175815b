"""One turn's hold on the conversation: what it adds is stored, and what it cuts is remembered."""

from collections.abc import Sequence

from attrs import asdict, evolve

from ..eventlog.journal import Journal
from ..providers import Message, Text
from .model_view import Compacted, ModelView
from .requests import AlreadyStored

FROM_THE_RUNTIME = "[From the runtime, not from a user]"


def runtime_note(text: str, turn: str) -> Message:
    """It has the user's role, so it says that no person wrote it."""
    return Message(role="user", origin="runtime", parts=(Text(text=f"{FROM_THE_RUNTIME} {text}"),), turn=turn)


class History:
    """The stored transcript only ever grows. Cuts change `view`, which is what a model is shown."""

    def __init__(self, view: ModelView, journal: Journal, turn: str, stored: AlreadyStored) -> None:
        self.view, self.turn = view, turn
        # The index in the transcript of this turn's first message.
        self.turn_start = view.end
        self._view_at_start, self._journal, self._stored = view, journal, stored

    def add(self, message: Message) -> None:
        self._stored.note(self.view.end, message)
        self.view.add(message)
        self._journal.add(message)

    def tell_model(self, text: str) -> None:
        """Add a message of the runtime's own."""
        self.add(Message(role="user", origin="runtime", parts=(Text(text=text),), turn=self.turn))

    def may_have_call(self, call_id: str) -> bool:
        """Whether an earlier call of the session may have had this id."""
        return call_id in self.view.call_ids or not self.view.knows_all_call_ids

    def cut_down(self, compacted: Compacted) -> None:
        self.adopt(self.view.cut_down(compacted))

    def drop_images(self, indexes: Sequence[int]) -> None:
        """Leave out the images of these messages, which a service refused."""
        compacted = self.view.compacted
        self.cut_down(evolve(compacted, without_images=[*compacted.without_images, *indexes]))

    def drop_pdfs(self) -> int:
        """Leave out the PDFs that no model has taken yet, or else all of them. Gives how many went."""
        view, before = self.view, self.view.pdf_count
        if before:
            everywhere, unanswered = view.with_pdfs(), view.first_unanswered()
            indexes = [index for index in everywhere if index >= unanswered] or everywhere
            self.cut_down(evolve(view.compacted, without_pdfs=[*view.compacted.without_pdfs, *indexes]))
        return before - self.view.pdf_count

    def drop_reasoning(self) -> None:
        """Leave out all the reasoning so far, which a service refused to take back."""
        self.cut_down(evolve(self.view.compacted, reasoning_from=self.view.end))

    def leave_out(self, first: int, end: int) -> None:
        self.adopt(self.view.leaving_out(first, end))

    def leave_out_turn(self) -> int:
        """Go back to the view as it was before this turn, since a summary made meanwhile may quote the turn.

        Messages just before it that were never answered go too: no service has accepted them, so they may be the cause.
        Gives how many of those there were.
        """
        at_start = self._view_at_start
        first = at_start.start_of_unanswered_before(self.turn_start)
        earlier = at_start.leaving_out(first, self.view.end)
        earlier.take_call_ids(self.view)
        self.adopt(earlier)
        offset = at_start.compacted.start
        unanswered = at_start.messages[first - offset : self.turn_start - offset]
        return sum(message.role == "user" for message in unanswered)

    def adopt(self, view: ModelView) -> None:
        self.view = view
        self._journal.remember(compacted=asdict(view.compacted))
