"""The steps of a commit that depend on the system and on the kind of disk."""

import ctypes
import errno
import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from ...tools.files.confinement import TEMP_PREFIX
from ..descriptors import opened
from .change import Attributes
from .names import folded

_ACCESS_LIST, _DEFAULT_ACCESS_LIST = "system.posix_acl_access", "system.posix_acl_default"
# These vouch for a file's content, so the system drops or renews them at any write.
_OF_THE_CONTENT = ("security.capability", "security.ima", "security.evm")
_RUNS_AS_OWNER = stat.S_ISUID | stat.S_ISGID
# Their leases come from a server, and are refused for other reasons than an open file.
_NETWORK_DISKS = ("nfs", "cifs", "smb")
_SPARE = ".spare"


def put(source: str, path: str) -> None:
    """Rename, but never over anything. Raises FileExistsError."""
    if not os.path.lexists(path) and _rename_carefully(source, path, swap=False):
        return
    # The system may remember for a moment another spelling of a name that has gone, so the folder decides.
    folder, name = os.path.split(path)
    if os.path.lexists(path) and folded(name) in map(folded, os.listdir(folder)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
    os.rename(source, path)


def exchange(slot: str, path: str) -> None:
    """Give each of two files the other's name. Whatever was at `path` in that instant ends in `slot`."""
    if _rename_carefully(slot, path, swap=True):
        return
    try:
        os.link(path, slot + _SPARE)
    except OSError:  # this disk has no hard links either
        os.rename(path, slot + _SPARE)
    os.replace(slot, path)
    os.rename(slot + _SPARE, slot)


def mend_exchange(slot: str, path: str) -> None:
    """Where an exchange takes several steps, bring one that was cut off to its start or to its end."""
    if not os.path.lexists(spare := slot + _SPARE):
        return
    if not os.path.lexists(slot):
        os.rename(spare, slot)
    elif not os.path.lexists(path):
        os.rename(spare, path)
    else:
        os.unlink(spare)


def _rename_carefully(source: str, path: str, *, swap: bool) -> bool:
    """One atomic step of a kind that `os` does not offer. False if it was not taken, for whatever reason."""
    sys.audit("os.rename", source, path, -1, -1)
    old, new = os.fsencode(source), os.fsencode(path)
    if hasattr(_libc(), "renameat2"):
        here, no_replace, exchanging = -100, 1, 2
        return not _libc().renameat2(here, old, here, new, exchanging if swap else no_replace)
    if hasattr(_libc(), "renamex_np"):
        swapping, exclusive = 2, 4
        return not _libc().renamex_np(old, new, swapping if swap else exclusive)
    return False


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def can_rename_between(folder: str, other: str) -> bool:
    if os.stat(folder).st_dev != os.stat(other).st_dev:
        return False
    # Two mounts of one disk have the same device. Linux objects to them before it looks for the file.
    nothing = f"/{TEMP_PREFIX}{os.urandom(8).hex()}"
    try:
        os.rename(folder + nothing, other + nothing)
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def passed_on_by(folder: str) -> tuple[int | None, bytes | None]:
    """The group and the access list that a folder gives to the files that are made in it."""
    status, access_list = os.stat(folder), None
    if sys.platform == "linux":
        with suppress(OSError):
            access_list = os.getxattr(folder, _DEFAULT_ACCESS_LIST)
    return status.st_gid if status.st_mode & stat.S_ISGID else None, access_list


def attributes_of(path: str) -> Attributes:
    status, extended = os.stat(path), {}
    if sys.platform == "linux":
        with suppress(OSError):  # not every disk has them
            names = [name for name in os.listxattr(path) if name not in _OF_THE_CONTENT]
            extended = {name: os.getxattr(path, name).decode("latin-1") for name in names}
    return Attributes(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), extended)


def give_attributes(target: str | int, attributes: Attributes) -> None:
    """Set all of them that this process and this disk allow."""
    mode, status = attributes.mode, os.stat(target)
    if (status.st_uid, status.st_gid) != (attributes.owner, attributes.group):
        try:
            os.chown(target, attributes.owner, attributes.group)
        except OSError:
            mode &= ~_RUNS_AS_OWNER if stat.S_ISREG(status.st_mode) else mode
            with suppress(OSError):
                os.chown(target, -1, attributes.group)
    if sys.platform == "linux":
        if _ACCESS_LIST not in attributes.extended:
            with suppress(OSError):  # it has one only if its folder passed one on
                os.removexattr(target, _ACCESS_LIST)
        for name, value in attributes.extended.items():
            with suppress(OSError):
                os.setxattr(target, name, value.encode("latin-1"))
    give_mode(target, mode)


def give_mode(target: str | int, mode: int) -> None:
    try:
        os.chmod(target, mode)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):  # a disk with no modes, such as a camera's
            raise


def is_being_written(path: str) -> bool:
    """Whether a program has this file open for writing. Its later writes would be lost if the file were replaced."""
    for pause in (0.01, 0.04, None):  # an editor that is saving has finished a moment later
        if not (answer := _has_writer(path)) or pause is None:
            break
        time.sleep(pause)
    if answer is None:  # the system cannot say, but SQLite keeps this file for as long as a database is open
        return os.path.lexists(path.removesuffix("-wal").removesuffix("-shm") + "-shm")
    return answer


def _has_writer(path: str) -> bool | None:
    """Linux gives no lease to read a file that is open for writing, in any process or container."""
    if sys.platform != "linux":
        return None
    try:
        with opened(path) as descriptor:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would kill us
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return None if _is_on_the_network(os.stat(path).st_dev) else True
    except OSError:
        return None
    return False


@cache
def _is_on_the_network(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        return any(line.split()[2] == number and line.partition(" - ")[2].startswith(_NETWORK_DISKS) for line in mounts)
    return False


def sync_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        with suppress(OSError):  # it has been removed, or this disk cannot sync a folder
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
