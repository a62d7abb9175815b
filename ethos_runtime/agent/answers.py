"""Decides whether a reply with no calls will do as the turn's answer, and asks for another if not."""

from typing import Any

from msgspec import Struct

from ..errors import EthosError, Halt
from ..events import Notice
from ..tools.scope import Scope
from .history import History
from .non_answers import non_answer
from .output import Output


class Misfit(EthosError):
    """No answer of the model's had the type that was asked for."""

    cause = "output_misfit"


class AnswerCheck(Struct, kw_only=True):
    """With a `shape`, an answer must fit it, and is then in `output`. Without one, any real text will do."""

    scope: Scope
    history: History
    shape: Output | None
    output_retries: int
    output: Any = None
    _misfits: int = 0
    # Whether the last reply was no answer, and the model has been asked again.
    _asked_again: bool = False

    async def accepts(self, text: str) -> bool:
        """False when the model has been told to answer again. Raises once it has had all its chances."""
        return await self._fits(text, self.shape) if self.shape else self._is_an_answer(text)

    def note_calls(self) -> None:
        """A model that has gone back to work gets a new chance."""
        self._asked_again = False

    def _is_an_answer(self, text: str) -> bool:
        if (fault := non_answer(text, self.scope.policy.tools)) is None:
            return True
        message = f"{fault.problem.capitalize()}."
        if self._asked_again:
            self.scope.recorder.emit(Notice, kind="no_answer", message=message)
            raise Halt(f"Stopped: {fault.problem}", "no_answer")
        self._asked_again = True
        self.scope.recorder.emit(Notice, kind="no_answer", message=f"{message} Asking it again.")
        self.history.tell_model(fault.correction)
        return False

    async def _fits(self, text: str, shape: Output) -> bool:
        try:
            self.output = await shape.checked(text)
        except ValueError as error:
            problem = self.scope.masker.mask(str(error))
        else:
            return True
        self._misfits += 1
        if self._misfits > self.output_retries:
            raise Misfit(f"The model's answer does not fit the output type: {problem}")
        message = f"Asking for another answer: {problem}"
        self.scope.recorder.emit(Notice, kind="output", message=message, audience="dashboard")
        self.history.tell_model(f"That answer does not fit the schema: {problem}. Answer again, with the JSON alone.")
        return False
