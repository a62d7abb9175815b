"""Keeps a chat's messages in step with the drafts of a reply."""

import logging
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from .drafts import Draft
from .splitting import Unit, split_text

log = logging.getLogger("ethos_runtime")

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
        """Raises only when a finished reply cannot be sent. Showing it again then carries on from there."""
        parts = split_text(draft.text, self._limit, unit=self._unit)
        try:
            await self._update(parts, replace=draft.done)
        except Exception as error:
            if draft.done:
                raise
            _note("show a draft", error)  # the next one makes up for it
        if draft.done:
            self._shown = []

    async def _update(self, parts: list[str], *, replace: bool) -> None:
        """Touch only the messages that differ."""
        for index, part in enumerate(parts):
            # Platforms trim a message, and some refuse an edit that then changes nothing.
            if index < len(self._shown) and self._shown[index][1].strip() != part.strip():
                message, _ = self._shown[index]
                try:
                    await self._edit(message, part)
                    self._shown[index] = message, part
                except Exception as error:
                    if not replace:
                        raise
                    # Someone may have deleted the message. Those after it go too, to keep the reply in order.
                    _note("edit a message", error)
                    await self._delete_from(index)
            if index == len(self._shown):
                self._shown.append((await self._send(part), part))
        await self._delete_from(len(parts))

    async def _delete_from(self, index: int) -> None:
        while len(self._shown) > index:
            try:
                await self._delete(self._shown.pop()[0])
            except Exception as error:
                _note("delete a message", error)


def _note(what: str, error: Exception) -> None:
    # Only the kind: a platform's error may quote an address that holds the bot's token.
    log.warning("Could not %s: %s", what, type(error).__name__)
