"""Reads a file that the user attaches to a message."""

import mimetypes
from pathlib import Path

from ..errors import ConfigError
from ..tools import Attachment, ToolError
from ..workspace.content import read_bytes


def read_attachment(path: str | Path, most_mb: float) -> Attachment:
    """Raises ConfigError for what is no regular file, or is over the limit."""
    file = Path(path).expanduser()
    try:
        data = read_bytes(str(file), str(path), int(most_mb * 2**20))
    except ToolError as error:
        advice = " Raise max_attachments_mb under [sessions]." if error.code == "too_large" else ""
        raise ConfigError(f"The file cannot be attached. {error.message}{advice}") from None
    media_type, compression = mimetypes.guess_type(file.name)
    return Attachment(data, media_type if media_type and not compression else "application/octet-stream", file.name)
