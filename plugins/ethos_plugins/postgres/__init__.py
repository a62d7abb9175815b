"""Sessions in PostgreSQL."""

from importlib.util import find_spec

from msgspec import Struct

from ethos_runtime import ConfigError, hookimpl
from ethos_runtime.config import install_command
from ethos_runtime.store import Store, StoreOpener

from .settings import PostgresSettings


class _Opener(Struct, frozen=True):
    name: str
    settings: PostgresSettings

    def __call__(self, url: str) -> Store:
        if not find_spec("asyncpg"):
            raise ConfigError(f"A PostgreSQL store needs asyncpg. Run: {install_command('postgres')}")
        from .store import PostgresStore

        return PostgresStore(url, self.settings)


class Plugin:
    @hookimpl
    def ethos_stores(self, settings: PostgresSettings) -> list[StoreOpener]:
        return [_Opener(scheme, settings) for scheme in ("postgresql", "postgres")]
