"""Tells, without reading a folder, that it still has the names that it had."""

import os
import time
from contextlib import suppress

# File systems that stamp a folder by our own clock whenever a name in it changes. A network's or a cloud's may not.
_TRUSTED = (b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"tmpfs", b"overlay")
# A second change within one tick of the file system's clock leaves the stamp as it was.
_SETTLED_NS = 2_000_000_000


class FolderVersions:
    """It blocks. Only Linux names its file systems in this way, so elsewhere no folder has a version."""

    def __init__(self) -> None:
        self._settled_before = time.time_ns() - _SETTLED_NS
        self._devices: set[int] = set()
        with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
            for fields in map(bytes.split, mounts):
                if fields[fields.index(b"-") + 1] in _TRUSTED:
                    self._devices.add(os.makedev(*map(int, fields[2].split(b":"))))

    def of(self, folder: str) -> tuple[int, ...] | None:
        """Take it before the folder is read. None if a change might leave it the same."""
        try:
            status = os.lstat(folder)
        except OSError:
            return None
        is_sure = status.st_dev in self._devices and status.st_ctime_ns < self._settled_before
        return (status.st_dev, status.st_ino, status.st_ctime_ns) if is_sure else None
