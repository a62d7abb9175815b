"""The `[workspace]` table: the bounds of the file and shell tools."""

from typing import Literal

from attrs import field, frozen
from attrs.validators import ge


@frozen(kw_only=True)
class WorkspaceOptions:
    confine_to_workspace: bool = True
    shell: Literal["host", "confined"] = "host"
    max_output_bytes: int = field(default=131_072, validator=ge(1024))
    max_bash_output_bytes: int = field(default=16_384, validator=ge(1024))
    max_file_bytes: int = field(default=20_000_000, validator=ge(1024))
    max_image_bytes: int = field(default=5_000_000, validator=ge(1024))
    max_attachment_bytes: int = field(default=50_000_000, validator=ge(1024))
    max_undo_mb: int = field(default=10_000, validator=ge(1))
    bash_timeout_ms: int = field(default=120_000, validator=ge(1))
    bash_timeout_max_ms: int = field(default=600_000, validator=ge(1))
    monitor_ready_timeout_ms: int = field(default=30_000, validator=ge(1))
    max_monitors: int = field(default=32, validator=ge(1))
    regex_timeout_ms: int = field(default=5_000, validator=ge(1))

    def __attrs_post_init__(self) -> None:
        if self.shell not in ("host", "confined"):
            raise ValueError(f"shell must be 'host' or 'confined', not {self.shell!r}")
        if self.bash_timeout_max_ms < self.bash_timeout_ms:
            raise ValueError("bash_timeout_max_ms may not be below bash_timeout_ms")
