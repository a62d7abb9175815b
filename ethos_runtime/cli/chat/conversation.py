"""The chat's loop: read a message or a command, and run it."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from ...concurrency import resolved
from ...config.files import MAX_BYTES
from ...errors import EthosError
from ...events import ToolEnd, TurnEnd, TurnStart
from ...runtime import Runtime
from ...session.options import TurnOptions
from ...session.ownership import SessionProfile
from ...session.session import Session
from ...session.turn.handle import Turn
from ...store.saved_files import folder_of
from ...text import to_json
from ...tools import Approval, Attachment
from ...tools.held_calls import Pending
from ...tools.turn_result import TurnResult
from ..bookmarks import Bookmarks
from ..phrases import count, one_line, works_elsewhere
from ..progress import Progress, approver
from . import commands
from .details import Details
from .screen import Screen

T = TypeVar("T")


class Conversation:
    def __init__(
        self,
        runtime: Runtime,
        screen: Screen,
        details: Details,
        profile: SessionProfile,
        *,
        session: str | None,
        model: str | None,
        yes: bool,
    ) -> None:
        self.runtime, self.screen, self.progress = runtime, screen, Progress()
        self.session_id, self.model, self.profile = runtime.session(session).id, model, profile
        # What the user has named, in the place of what the session has stored.
        self.chosen_personality: str | None = None
        self.chosen_workspace: str | None = None
        self.had_failure = self.leaving = self._is_following = False
        self._details = details
        # The files that go with the next message.
        self.attached: list[Attachment] = []
        # The lines that /more has yet to show.
        self.unread_diff: list[str] = []
        self._approver = approver(yes) if yes else screen.approver

    @property
    def session(self) -> Session:
        return self.runtime.session(
            self.session_id, personality=self.chosen_personality, workspace=self.chosen_workspace, project_note=True
        )

    @property
    def title(self) -> str:
        model = self.runtime.model(self.profile.personality, model=self.model)
        return f"{self.profile.personality.id} · {model} · session {self.session_id}"

    async def run(self, *, expects_earlier: bool) -> None:
        await commands.offer_completions(self)
        self.screen.greet(self.title)
        if self.profile.workspace != self.runtime.workspace:
            self.screen.tell(works_elsewhere(self.profile.workspace))
        if not await self._recall() and expects_earlier:
            self.screen.tell("There is no earlier chat in this workspace, so this is a new one.")
        if held := await self._held_calls():
            self.screen.tell(f"This session holds {count(len(held), 'call')} for an answer. Type /resume to give it.")
        while not self.leaving and (text := await self.screen.read()) is not None:
            try:
                if message := await commands.message_for_skill(self, text):
                    await self._send(message)
                elif commands.is_command(text):
                    await commands.run(self, text)
                elif text.strip():
                    await self._send(text)
            except EthosError as error:
                self.fail(str(error))

    def fail(self, reason: str) -> None:
        self.had_failure = True
        self.screen.tell(reason, problem=True)

    def keep_place(self) -> None:
        Bookmarks(self.runtime).keep(self.session_id, self.chosen_personality, self.model)

    async def attend(
        self, work: Coroutine[Any, Any, TurnResult], cancel: Callable[[], object] | None = None
    ) -> TurnResult | None:
        """Wait for a turn while Ctrl-C can cancel it. If it does not complete, say why and give None."""
        result = await self._unless_cancelled(work, cancel)
        if result is None or result.status == "cancelled":
            self._tell_cancelled()
        elif result.cause == "taken_over":
            self.screen.tell(result.reason or "")
        elif result.status == "paused":
            self.screen.tell(f"{result.reason} Type /resume to give it.")
        elif result.status != "completed":
            self.fail(result.detail or f"The turn {result.status}.")
        else:
            return result
        return None

    async def _unless_cancelled(self, work: Coroutine[Any, Any, T], cancel: Callable[[], object] | None) -> T | None:
        task = asyncio.create_task(work)
        cancel = cancel or task.cancel
        loop, before = asyncio.get_running_loop(), signal.getsignal(signal.SIGINT)
        if os.isatty(0):  # otherwise nobody is there to go on, and Ctrl-C ends the whole run
            loop.add_signal_handler(signal.SIGINT, cancel)
        try:
            async with self.screen.working(self.progress, cancel, self._steer):
                await asyncio.wait([task])
        finally:
            task.cancel()
            if loop.remove_signal_handler(signal.SIGINT):
                signal.signal(signal.SIGINT, before)
        return None if task.cancelled() else task.result()

    async def _steer(self, text: str) -> bool:
        """A command or a skill waits for the turn's end, as does a message that is refused: sending it says why."""
        if not self._is_following or commands.is_command(text) or len(text) > MAX_BYTES:
            return False
        try:
            return not await commands.message_for_skill(self, text) and await self.session.steer(text)
        except EthosError:
            return False

    def _tell_cancelled(self) -> None:
        self.had_failure = True
        self.screen.tell("Cancelled.")

    async def _send(self, text: str) -> None:
        if len(text) > MAX_BYTES:
            raise EthosError(f"The message is over {MAX_BYTES:,} characters. Put long text in a file in the workspace.")
        files, self.attached = self.attached, []
        await self._follow(self.session.turn(text, **(self._turn_options | TurnOptions(attachments=files))))

    async def retry(self) -> None:
        await self._follow(self.session.turn(retry=True, **self._turn_options))

    async def resume(self) -> None:
        """Answer the session's oldest pause. Nothing runs until every question about it has been asked."""
        if not (held := await self._held_calls()):
            raise EthosError("This session has no paused turn.")
        turn = held[0].turn
        answers = await self._unless_cancelled(self._answers_to([call for call in held if call.turn == turn]), None)
        if answers is None:
            self._tell_cancelled()
            return
        await self._follow(self.session.turn(resume=answers, turn=turn, **self._turn_options))

    async def _held_calls(self) -> list[Pending]:
        return await self.runtime.pending(session=self.session_id)

    async def _answers_to(self, held: list[Pending]) -> dict[str, Approval | str]:
        answers: dict[str, Approval | str] = {}
        approved_tools: dict[str, Approval] = {}
        denied = False
        for call in held:
            if call.kind == "result":
                if typed := await self._ask_for_result(call):
                    answers[call.call_id] = typed
            elif call.state == "waiting" and not denied:  # after a denial, no later call runs
                if self._approver is None:
                    raise EthosError("A piped line cannot approve a call. Run the chat in a terminal, or add --yes.")
                approval = approved_tools.get(call.tool) or await self._approver(call, call.reason)
                answers[call.call_id], denied = approval, not approval.approved
                if approval.scope == "turn":
                    approved_tools[call.tool] = approval
        return answers

    async def _ask_for_result(self, call: Pending) -> str | None:
        if self.screen.clarifier is None:
            raise EthosError(f"A piped line cannot give the result of {call.tool}. Run the chat in a terminal.")
        question = f"{call.tool} {one_line(to_json(call.args), 200)} waits for its result: {call.reason}"
        return await resolved(
            self.screen.clarifier(f"{question}\nType the result, or nothing to leave it waiting.", ())
        )

    @property
    def _turn_options(self) -> TurnOptions:
        return TurnOptions(model=self.model, approve=self._approver, clarify=self.screen.clarifier)

    async def _follow(self, turn: Turn) -> None:
        async def watch() -> TurnResult:
            async for event in turn:
                await self.screen.show(event, self.progress)
                if isinstance(event, ToolEnd) and (detail := self._details.take(event.turn, event.call_id)):
                    self.screen.quote(detail)
            return turn.result

        self.keep_place()
        async with turn:
            self._is_following = True
            try:
                await self.attend(watch(), turn.cancel)
            finally:
                self._is_following = False
        self._details.clear()
        self._save_attachments(turn.result)

    def _save_attachments(self, result: TurnResult) -> None:
        folder = folder_of(self.runtime.home, self.session_id) / result.turn
        for number, file in enumerate(result.attachments, 1):
            path = folder / f"{number}-{Path(file.name or 'file').name[-60:]}"
            try:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                path.write_bytes(file.data)
            except (OSError, ValueError) as error:
                self.fail(f"Cannot save the attachment {path}: {error}")
            else:
                self.screen.tell(f"Saved {path}")

    async def _recall(self) -> bool:
        turns, asked, answered = 0, "", ""
        async for event in self.runtime.events(session=self.session_id, types=("turn_start", "turn_end")):
            if isinstance(event, TurnStart) and event.text:
                turns, asked, answered = turns + 1, event.text, ""
            elif isinstance(event, TurnEnd):
                answered = answered or event.text
        if turns:
            self.screen.tell(f"Continuing after {count(turns, 'turn')}.")
            self.screen.recall(asked, answered)
        return turns > 0
