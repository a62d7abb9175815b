"""The `[server]` table."""

from attrs import frozen


@frozen(kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8765
