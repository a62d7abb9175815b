"""The model's questions. Each belongs to a running turn, so it lives only as long as this process."""

import secrets

from attrs import frozen

from ..events import Question
from .messages import ANONYMOUS, ChatMessage, Press
from .room import Room
from .service import Button
from .splitter import split_text

# Room for a line that says how the question ended.
_SPARE = 100


@frozen(kw_only=True)
class _OpenQuestion:
    call_id: str
    asker: str | None
    # The option that each button's data stands for.
    choices: dict[str, str]


@frozen
class _PostedQuestion:
    message: str
    text: str


class Questions:
    """The question that each chat has open. The person who asked answers it with a button or with a message."""

    def __init__(self) -> None:
        self._open: dict[str, _OpenQuestion] = {}
        self._posted: dict[str, _PostedQuestion] = {}

    async def ask(self, room: Room, question: Question, asker: str | None) -> None:
        choices = {secrets.token_hex(12): option for option in question.options}
        # It is open before it is posted, since an answer can come before the service has confirmed the post.
        self._open[room.session.id] = _OpenQuestion(call_id=question.call_id, asker=asker, choices=choices)

        # Services cut a long label, so the text has the options too.
        options = [f"{number}. {option}" for number, option in enumerate(question.options, 1)]
        text = "\n".join([question.question, *options, "(Send me your answer.)"])
        *first, last = split_text(text, room.service.limit - _SPARE)
        for part in first:
            await room.say(part)
        buttons = [Button(label[:60], data) for label, data in zip(options, choices, strict=True)]
        if asker and asker.startswith(ANONYMOUS):  # their press would come under their own name, as someone else's
            buttons = []
        self._posted[room.session.id] = _PostedQuestion(await room.service.send(room.chat, last, buttons), last)

    async def close(self, room: Room, answer: str | None) -> None:
        posted = self._posted.get(room.session.id)
        self.forget(room)
        if posted:
            outcome = "No answer came." if answer is None else "Answered."
            with room.logging_failure("close a question"):
                await room.service.edit(room.chat, posted.message, f"{posted.text}\n\n{outcome}")

    def is_open(self, room: Room) -> bool:
        return room.session.id in self._open

    def forget(self, room: Room) -> None:
        self._open.pop(room.session.id, None)
        self._posted.pop(room.session.id, None)

    async def take_message(self, room: Room, message: ChatMessage) -> bool:
        """Whether the message was the answer. One with files or with no text is not."""
        question = self._open.get(room.session.id)
        if not question or question.asker != message.sender.id or message.all_files or not message.for_model():
            return False
        bot = room.service.identity
        # A reply to the bot is most likely one to the question, which the model need not read again.
        if message.replies_to and message.replies_to.sender.id != bot.id:
            message = message.with_reply(bot)
        return await room.session.answer(question.call_id, message.for_model())

    async def take_press(self, room: Room, press: Press) -> None:
        question = self._open.get(room.session.id)
        if not question or press.data not in question.choices:
            await press.acknowledge("This question is no longer open.")
        elif question.asker != press.presser.id:
            await press.acknowledge("This question is for someone else.")
        else:
            taken = await room.session.answer(question.call_id, question.choices[press.data])
            await press.acknowledge(None if taken else "This question is no longer open.")
