"""When a service refuses a request for something in its history, takes that out, so that the session lives on.

A cause that the service names is removed for good. Where it names none that we know, each likely cause is removed on
trial, and put back unless the request then works.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from ..eventlog.journal import Journal
from ..events import Audience, Notice, TurnEnd
from ..providers import ProviderError
from ..providers.failures import blames_images, blames_pdfs, blames_reasoning
from ..providers.models import Model
from ..tools.scope import Scope
from .compaction import Compactor
from .history import History
from .reply import Reply

_MOST_FAILURES = 4
# No window is so small that fewer bytes of conversation than this could be what fills it.
_SMALLEST_OVERFLOW = 4000
_MOST_TURNS = 100_000


class Repairs(Struct, frozen=True, kw_only=True):
    """`ask` builds a request from the history as it then is. `last_model` is who was asked last."""

    history: History
    compactor: Compactor
    journal: Journal
    ask: Callable[[], Awaitable[Reply]]
    last_model: Callable[[], Model]

    async def reply(self) -> Reply:
        """The reply to the request, repaired if need be. Raises the service's error when no repair helps."""
        journal = self.journal
        try:
            reply = await self._ask_without_named_causes()
        except ProviderError as error:
            if error.kind != "bad_request" or (blames_images(error) and self._prompt_lost_images()):
                raise
            failures = journal.state.get("unexplained_failures", 0)
            if (guessed := await self._ask_without_likely_causes(failures)) is None:
                journal.remember(unexplained_failures=min(failures + 1, _MOST_FAILURES))
                raise
            reply = guessed
        if journal.state.get("unexplained_failures"):
            journal.remember(unexplained_failures=0)
        return reply

    async def _ask_without_named_causes(self) -> Reply:
        compactor = self.compactor
        compacted = dropped_reasoning = False
        while True:
            try:
                return await self.ask()
            except ProviderError as error:
                if error.kind == "overflow" and not compacted:
                    compacted = await compactor.recover_from_overflow(self.last_model())
                    if not (compacted or self._drop_pdfs(error)):
                        raise
                elif (error.kind == "overflow" or blames_pdfs(error)) and self._drop_pdfs(error):
                    continue
                elif blames_reasoning(error) and not dropped_reasoning and self.history.view.has_provider_data():
                    dropped_reasoning = True
                    self.history.drop_reasoning()
                    self._tell("reasoning", f"{error} Trying again without the earlier reasoning.", "dashboard")
                elif blames_images(error) and (suspects := self._suspect_images()):
                    self.history.drop_images(suspects)
                    told = f"The images of {len(suspects)} message(s) are left out from now on."
                    self._tell("images", f"The model's service refused an image. {told}")
                    if self._prompt_lost_images():
                        raise  # an answer about a picture that the model never saw would only mislead
                else:
                    raise

    async def _ask_without_likely_causes(self, earlier_failures: int) -> Reply | None:
        """None when nothing helped. Only size is suspected until a refusal has outlasted a turn."""
        compactor, view = self.compactor, self.history.view
        if earlier_failures and (everywhere := view.with_images()):
            newest = self._suspect_images()
            for suspects in [newest] if newest == everywhere else [newest, everywhere]:
                with _unless_refused(), compactor.undone_on_failure():
                    self.history.drop_images(suspects)
                    reply = await self.ask()
                    self._tell("images", "The service takes this conversation only without some of its images.")
                    return reply
        if view.text_size >= _SMALLEST_OVERFLOW and (compactor.has_grown or earlier_failures):
            with _unless_refused(), compactor.undone_on_failure():
                if await compactor.recover_from_overflow(self.last_model(), earlier_failures):
                    return await self.ask()
        end = self.history.turn_start
        if earlier_failures and (first := view.start_of_unanswered_before(end)) < end:
            with _unless_refused(), compactor.undone_on_failure():
                self.history.leave_out(first, end)
                reply = await self.ask()
                self._tell("refusal", "The service takes this conversation only without the messages that just failed.")
                return reply
        return None

    def _drop_pdfs(self, error: ProviderError) -> bool:
        """The turn goes on, since the model is told what it cannot see, and its tools can still read the files."""
        if dropped := self.history.drop_pdfs():
            told = f"From now on the model can read {dropped} PDF(s) only through tools."
            self._tell("attachments", f"The model's service refused the request. {told}")
        return bool(dropped)

    def _suspect_images(self) -> list[int]:
        """The messages whose images no model has taken yet, or else all that have any."""
        view = self.history.view
        pictured, unanswered = view.with_images(), view.first_unanswered()
        return [index for index in pictured if index >= unanswered] or pictured

    def _prompt_lost_images(self) -> bool:
        return self.history.turn_start in self.history.view.compacted.without_images

    def _tell(self, kind: str, message: str, audience: Audience = "user") -> None:
        self.journal.emit(Notice, kind=kind, message=message, audience=audience)


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Goes on after the block if the service refuses that try as well."""
    try:
        yield
    except ProviderError as error:
        if error.kind not in ("bad_request", "overflow"):
            raise


async def leave_out_refused(history: History, scope: Scope, why: str) -> None:
    """Leave out the current turn, and tell the user why."""
    unanswered = history.leave_out_turn()
    message = f"{why} This turn is left out of later requests, so the model will not know what was said or done."
    if unanswered:
        message += f" So are the {unanswered:,} message(s) just before it that had no answer, as they may be the cause."
    scope.recorder.emit(Notice, kind="refusal", message=message)
    if scope.store is None:
        return
    # Version 0.1 kept refused turns in the history, and only the log tells which they were.
    for end in await scope.store.events(session=scope.session, types=("turn_end",), limit=_MOST_TURNS):
        was_refused = isinstance(end, TurnEnd) and end.cause == "refusal"
        if was_refused and (span := history.view.span_of(end.turn)):
            history.leave_out(*span)
