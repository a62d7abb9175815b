"""The `[plugins.postgres]` table."""

from attrs import field, frozen
from attrs.validators import ge

from ethos_runtime import Secret


@frozen(kw_only=True)
class PostgresSettings:
    # Declared even for libpq's own variable, so that shell commands never inherit it.
    password: Secret = Secret(env="PGPASSWORD")
    max_connections: int = field(default=10, validator=ge(2))
    lease_s: float = field(default=6.0, validator=ge(0.5))
    retry_s: float = field(default=30, validator=ge(0))
