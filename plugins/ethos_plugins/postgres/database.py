"""Connections to PostgreSQL, which ride out a restart.

Everything that a turn does is one statement that is safe to repeat. So no lock is held while the server waits for
this process, and a frozen worker blocks nobody.
"""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import asyncpg

from ethos_runtime import ConfigError
from ethos_runtime.store import StoreError

from .address import bad_url, check_tls_files, read_url
from .settings import PostgresSettings

T = TypeVar("T")
Connection = Any  # asyncpg's is generic only in its stubs
Row = dict[str, Any]
Fetch = Callable[..., Awaitable[list[Row]]]

_STATEMENT_SECONDS = 30
_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# SQLSTATEs that may pass: connection trouble, a rollback, no free connection, a shutdown, a standby not yet promoted.
_PASSING = ("08", "40", "53300", "57P", "25006")
# A prepared statement that is there already, or is missing: the server's connection is not ours alone.
_SHARED_CONNECTION = ("42P05", "26000")
# PostgreSQL text holds no NUL and no lone surrogate. Each is kept as U+FDD0, a noncharacter, and four hex digits.
_UNSTORABLE = re.compile("[\0\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0([0-9a-f]{4})")


class Unreachable(StoreError):
    """The same statement may succeed later."""


class Database:
    def __init__(self, url: str, settings: PostgresSettings) -> None:
        self._settings = settings
        self.place, self._options = read_url(url, settings.password)
        self._pool: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def open(self) -> None:
        # One connection is left for the listener. Nothing leaves state on a connection, so none needs a reset.
        size = self._settings.max_connections - 1
        self._loop = asyncio.get_running_loop()
        self._pool = await asyncpg.create_pool(min_size=0, max_size=size, init=_set_up, reset=_keep, **self._options)

    async def aclose(self) -> None:
        if pool := self._pool:
            self._pool = None
            pool.terminate()
            await asyncio.sleep(0)  # sockets close on the loop's next pass

    async def connect(self) -> Connection:
        """A connection outside the pool."""
        with self.explained():
            try:
                connection = await asyncpg.connect(**self._options)
            except asyncpg.ClientConfigurationError as error:
                problem = str(error).splitlines()[0]
                raise ConfigError(f"PostgreSQL at {self.place}: {problem}. Correct the `store` URL.") from None
            except ssl.SSLCertVerificationError as error:
                raise StoreError(
                    f"The certificate of PostgreSQL at {self.place} is not trusted: {error.verify_message}. "
                    "Check the host and sslrootcert in the `store` URL."
                ) from None
            except ValueError:  # its message may quote a piece of the password
                raise bad_url() from None
            except FileNotFoundError:
                check_tls_files(self._options["dsn"])
                raise
            try:
                await _set_up(connection)
            except BaseException:
                connection.terminate()
                raise
        return connection

    async def fetch(self, statement: str, *arguments: object, patience: float | None = None) -> list[Row]:
        """Run one statement, and again for up to `patience` seconds while the server is away."""

        async def once() -> list[Row]:
            async with self._borrowed() as connection:
                return await self.fetch_on(connection, statement, *arguments)

        return await _patiently(once, self._settings.retry_s if patience is None else patience)

    async def atomically(self, work: Callable[[Fetch], Awaitable[T]]) -> T:
        """Do the work in a transaction, and again while the server is away. It must be safe to repeat."""

        async def once() -> T:
            async with self.transaction() as connection:
                return await work(partial(self.fetch_on, connection, timeout=None))

        return await _patiently(once, self._settings.retry_s)

    async def fetch_on(
        self, connection: Connection, statement: str, *arguments: object, timeout: float | None = _STATEMENT_SECONDS
    ) -> list[Row]:
        """Run one statement once. A dict is sent as JSON."""
        sent = [to_json(_escape(one)) if isinstance(one, dict) else _escape(one) for one in arguments]
        with self.explained():
            try:
                rows = await connection.fetch(statement, *sent, timeout=timeout)
            except TimeoutError:
                connection.terminate()
                raise
        return [{name: _unescape(value) for name, value in row.items()} for row in rows]

    @asynccontextmanager
    async def transaction(self, *, slow: bool = False, **options: Any) -> AsyncIterator[Connection]:
        """For an operator's tasks, never for a turn. Unless it is `slow`, the server ends it if we freeze."""
        async with self._borrowed() as connection, connection.transaction(**options):
            limit = 0 if slow else max(self._settings.lease_s, 5) * 1000
            await connection.execute(f"SET LOCAL idle_in_transaction_session_timeout = {limit:.0f}")
            yield connection

    @asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[Connection]:
        if (pool := self._pool) is None:
            raise StoreError("The store is closed. Use it inside `async with Runtime(...)`.")
        if self._loop is not asyncio.get_running_loop():
            raise StoreError(
                "A Runtime and its store work only in the event loop that opened them. "
                "From another thread, hand the work to that loop with asyncio.run_coroutine_threadsafe."
            )
        with self.explained():
            async with pool.acquire(timeout=_STATEMENT_SECONDS) as connection:
                yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except _ERRORS as error:
            cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
            if getattr(error, "sqlstate", None) in _SHARED_CONNECTION:
                raise wrong_pool_mode(self.place) from None
            if isinstance(error, asyncpg.PostgresError) and not str(error.sqlstate).startswith(_PASSING):
                raise StoreError(f"PostgreSQL at {self.place} refused: {cause}. Check `store` and its role.") from None
            raise Unreachable(f"PostgreSQL at {self.place} cannot be reached: {cause}. Check that it runs.") from None


async def _patiently(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    clock = asyncio.get_running_loop().time
    deadline, delay = clock() + seconds, 0.02
    while True:
        try:
            return await attempt()
        except Unreachable:
            if clock() >= deadline:
                raise
            await asyncio.sleep(delay := min(delay * 2, 0.5))


def wrong_pool_mode(place: str) -> StoreError:
    return StoreError(
        f"PostgreSQL at {place} seems to be behind a pooler in transaction mode, where workers cannot hear each other. "
        "Set pool_mode = session for this database, or connect directly."
    )


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _escape(value: Any) -> Any:
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda match: f"\ufdd0{ord(match[0]):04x}", value)
    if isinstance(value, datetime) and value.tzinfo is None:  # asyncpg would take it for local time
        raise StoreError(f"The time {value} has no time zone. Give it one, such as datetime.UTC.")
    if isinstance(value, Mapping):
        return {name: _escape(item) for name, item in value.items()}
    return [_escape(item) for item in value] if isinstance(value, list) else value


def _unescape(value: Any) -> Any:
    if isinstance(value, str) and "\ufdd0" in value:
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    return [_unescape(item) for item in value] if isinstance(value, list) else value


async def _set_up(connection: Connection) -> None:
    """Our statements rely on this level, whatever the database's default is."""
    await connection.execute("SET default_transaction_isolation = 'read committed'", timeout=_STATEMENT_SECONDS)


async def _keep(connection: Connection) -> None:
    pass
