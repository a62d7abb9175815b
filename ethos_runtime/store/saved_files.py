"""Files that tools attached and the chat saved. They are kept by session, so that deleting one can erase them."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from .contract import StoreError


def folder_of(home: Path, session: str) -> Path:
    # Hashed, since an id may hold any printable character.
    return home / "chat" / "files" / hashlib.sha256(session.encode()).hexdigest()[:16]


def erase_files(home: Path, session: str) -> None:
    folder = folder_of(home, session)
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(folder)
    except OSError as error:
        raise StoreError(f"Cannot erase the session's files: {error}. Remove {folder} yourself.") from None
