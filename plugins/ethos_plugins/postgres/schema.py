"""Brings the schema `ethos` up to date. Its version is the number of files in migrations/ that it has had.

Once released, a migration is never changed.
"""

import re
from importlib.resources import files

from ethos_runtime.store import StoreError

from .database import Connection, Database

MIGRATIONS = sorted(
    (file for file in (files(__package__) / "migrations").iterdir() if re.fullmatch(r"\d.*\.sql", file.name)),
    key=lambda file: file.name,
)

_LOOK = """
    SELECT current_setting('server_encoding') AS encoding,
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'ethos') AS has_schema,
        EXISTS (SELECT FROM pg_tables WHERE schemaname = 'ethos' AND tablename = 'format') AS has_format
"""


async def migrate(database: Database) -> None:
    async with database.transaction() as connection:
        # Workers that start together take turns.
        await connection.execute("SELECT pg_advisory_xact_lock(1163151443, 0)")
        version = await _prepare(database, connection)
        if version > len(MIGRATIONS):
            raise StoreError(
                f"The store at {database.place} has format {version}, and this version reads up to "
                f"{len(MIGRATIONS)}. It was left as it is. Upgrade ethos-runtime."
            )
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            await connection.execute(migration.read_text(encoding="utf-8"))
            await connection.execute("UPDATE ethos.format SET version = $1", number)


async def _prepare(database: Database, connection: Connection) -> int:
    """The schema's version, once there is a schema."""
    found = await connection.fetchrow(_LOOK)
    if found["has_format"]:
        return int(await connection.fetchval("SELECT version FROM ethos.format"))
    if found["encoding"] != "UTF8":
        raise StoreError(f"The database at {database.place} is in {found['encoding']}. Use one with ENCODING 'UTF8'.")
    if not found["has_schema"]:  # IF NOT EXISTS would ask for a right that the schema's owner may lack
        await connection.execute("CREATE SCHEMA ethos")
    return 0
