"""Keeps a chat's messages in step with the drafts of a reply."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from .drafts import Draft
from .splitting import Unit, split_text

Sent = TypeVar("Sent")


class ChatWriter(Generic[Sent]):
    """Shows drafts through a platform's own calls. Whatever `send` returns is what `edit` and `delete` are given."""

    def __init__(
        self,
        *,
        send: Callable[[str], Awaitable[Sent]],
        edit: Callable[[Sent, str], Awaitable[object]],
        delete: Callable[[Sent], Awaitable[object]],
        limit: int,
        unit: Unit = "utf-16",
    ) -> None:
        self._send, self._edit, self._delete = send, edit, delete
        self._limit, self._unit = limit, unit
        self._shown: list[tuple[Sent, str]] = []

    async def show(self, draft: Draft) -> None:
        """Touch only the messages that differ. If a call raises, showing a draft again carries on from there."""
        parts = split_text(draft.text, self._limit, unit=self._unit)
        for index, part in enumerate(parts):
            if index == len(self._shown):
                self._shown.append((await self._send(part), part))
                continue
            message, text = self._shown[index]
            # Platforms trim a message, and some refuse an edit that then changes nothing.
            if text.strip() != part.strip():
                await self._edit(message, part)
                self._shown[index] = message, part
        while len(self._shown) > len(parts):
            await self._delete(self._shown[-1][0])
            self._shown.pop()
        if draft.done:
            self._shown = []
