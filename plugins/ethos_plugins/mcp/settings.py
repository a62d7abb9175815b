"""The `[plugins.mcp]` table."""

import re
from pathlib import Path
from typing import Annotated, Any

from attrs import field, frozen

from .server_settings import SERVER_NAME, ServerSettings, ServersFile


def _written_as(key: str) -> Any:
    from cattrs import override

    return override(rename=key)


@frozen(kw_only=True)
class Settings:
    servers: dict[str, ServerSettings] = field(factory=dict)
    # `import` is a keyword. The annotation is quoted so that cattrs loads only when there is a table to read.
    import_: "Annotated[Path | None, _written_as('import')]" = None

    # Read here, because the host masks every Secret that it finds among the settings.
    imported: ServersFile = field(init=False)

    @imported.default
    def _read_import(self) -> ServersFile:
        if not self.import_:
            return ServersFile()
        from .imports.reader import read_servers

        file = read_servers(self.import_)
        for name, own in self.servers.items():
            if own.has_address and name in file.tables:
                del file.tables[name], file.servers[name]
                file.notes.append(f"{name!r}: left out, because ethos.toml has a server of that name.")
            elif name in file.tables:
                file.servers[name] = file.servers[name].overlaid_with(own)
            elif not own.has_address:
                file.notes.append(f"It has no server {name!r}, so [plugins.mcp.servers.{name}] has no effect.")
        return file

    def __attrs_post_init__(self) -> None:
        for name, server in self.servers.items():
            if not re.fullmatch(SERVER_NAME, name):
                raise ValueError(f"{name!r} cannot name a server. Use up to 32 letters, digits, - and single inner _")
            if not (server.has_address or self.import_):
                raise ValueError(f"servers.{name}: give either `command`, for a local server, or `url`")

    def all_servers(self) -> dict[str, ServerSettings]:
        return {name: server for name, server in self.servers.items() if server.has_address} | self.imported.servers
