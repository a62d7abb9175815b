"""What has been posted for one entry of an inbox, so that another try at that entry posts none of it again.

A worker can die between a service taking a post and the store noting that. So each post also has a key that every try
arrives at, by which an adapter may know it again.
"""

import hashlib
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from attrs import define, field

from ..store import StoreError
from .service import PostKey

# It makes a post, and gives the message's id if it has one.
Post = Callable[[PostKey], Awaitable[str | None]]

_current: ContextVar["Ledger | None"] = ContextVar("ledger", default=None)


async def _save_nothing() -> None:
    pass


@define(kw_only=True)
class Ledger:
    """`name` is that of no other entry. `made` has the message of each key, and is what `save` stores."""

    name: str = field(factory=secrets.token_hex)
    made: dict[str, str] = field(factory=dict)
    save: Callable[[], Awaitable[object]] = _save_nothing
    # The Unix time when the entry came, and whether a post since then may have been taken and not noted.
    since: float = 0
    is_in_doubt: bool = False
    _counts: Counter[str] = field(factory=Counter, init=False)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For all the work on its entry, in whichever chats that posts."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def numbered(self, *what: object) -> tuple[object, ...]:
        """For a post that one try may rightly make twice."""
        self._counts[key := self._key(what)] += 1
        return key, self._counts[key]

    async def once(self, what: object, post: Post) -> str:
        if (key := self._key(what)) not in self.made:
            self.made[key] = await self.attempt(what, post)
            with suppress(StoreError):  # the next save has it too
                await self.save()
        return self.made[key]

    async def attempt(self, what: object, post: Post) -> str:
        """For a caller that keeps its own note of the post."""
        try:
            return await post(PostKey(self._key(what), self.since if self.is_in_doubt else None)) or ""
        except Exception:
            self.is_in_doubt = True
            raise

    def _key(self, what: object) -> str:
        return hashlib.sha256(ascii((self.name, what)).encode()).hexdigest()[:24]


def ledger() -> Ledger:
    """That of the entry in hand. What is posted outside any entry is never tried again, and gets a blank one."""
    return _current.get() or Ledger()
