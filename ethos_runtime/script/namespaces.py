"""Knows which kept variables a script may resume, and when to say that they were lost.

The variables themselves live in a sandbox, under a random name. The session's stored state holds the latest name, so
variables that another worker has outdated, or that an erasure has reached, no longer match it.
"""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Final
from weakref import WeakValueDictionary

from attrs import frozen
from cachetools import LRUCache

from ..sandbox import Exit, Namespace
from ..tools import Policy
from ..tools.scope import Scope

STATE_KEY: Final = "namespaces"
_PER_SESSION = 32
_OWNERS_REMEMBERED = 20_000
_DAMAGED_PATHS = 100


@frozen(kw_only=True)
class Kept:
    """One script's hold on its namespace."""

    owner: tuple[str, ...]
    namespace: Namespace
    had_variables: bool
    # As `Results.damaged`. It lasts as long as the variables that may hold the text.
    damaged: set[str]

    def notes(self, end: Exit | None) -> list[str]:
        notes = []
        if self.had_variables and not (end.resumed if end else self.namespace.resume):
            notes.append("The variables kept by earlier scripts were lost, so this script started without them.")
        if not (end and end.kept):
            notes.append("The script's variables could not be kept, and are lost.")
        elif end.left_open:
            names = ", ".join(end.left_open)
            notes.append(f"Open files are not kept, so the next script must open these again: {names}.")
        return notes


class Namespaces:
    def __init__(self) -> None:
        self._erasures = 0
        self._locks: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()
        # Who has kept variables here, and in which session. After an erasure the stored state no longer knows.
        self._owners: LRUCache[int, str] = LRUCache(_OWNERS_REMEMBERED)
        # The damaged paths that a session's state has no room for. Like the variables, they last only in this process.
        self._more_damaged: LRUCache[tuple[str, ...], list[str]] = LRUCache(_OWNERS_REMEMBERED)

    def outdate_all(self) -> None:
        self._erasures += 1
        self._more_damaged.clear()

    def sessions(self) -> set[str]:
        return set(self._owners.values())

    def forget(self, sessions: Collection[str]) -> None:
        for owner in [owner for owner, session in self._owners.items() if session in sessions]:
            del self._owners[owner]

    @asynccontextmanager
    async def hold(self, scope: Scope) -> AsyncIterator[Kept]:
        key = _digest(scope.policy.personality, scope.tenant, scope.sender)
        owner = (scope.session, scope.policy.personality, key)
        async with self._locks.setdefault(owner, asyncio.Lock()):
            rights = _digest(self._erasures, *_rights(scope.policy))
            name, damaged = scope.recorder.state.get(STATE_KEY, {}).get(key, (None, ()))
            resume = name if name and name.startswith(rights) else None
            kept = Kept(
                owner=owner,
                namespace=Namespace(resume=resume, keep_as=rights + secrets.token_hex(8)),
                had_variables=name is not None or hash(owner) in self._owners,
                damaged={*damaged, *self._more_damaged.get(owner, ())} if resume else set(),
            )
            try:
                yield kept
            finally:
                self._record(scope, key, kept)

    def _record(self, scope: Scope, key: str, kept: Kept) -> None:
        others = [item for item in scope.recorder.state.get(STATE_KEY, {}).items() if item[0] != key]
        damaged = sorted(kept.damaged)
        entry = [kept.namespace.keep_as, damaged[:_DAMAGED_PATHS]]
        if more := damaged[_DAMAGED_PATHS:]:
            self._more_damaged[kept.owner] = more
        else:
            self._more_damaged.pop(kept.owner, None)
        scope.recorder.remember(namespaces=dict([*others, (key, entry)][-_PER_SESSION:]))
        self._owners[hash(kept.owner)] = scope.session


def _rights(policy: Policy) -> tuple[object, ...]:
    """Variables hold what was read under one policy, and must not pass to another."""
    return sorted(policy.script_tools), policy.files, policy.rules.deny_rules, policy.rules.approvals, policy.network


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
