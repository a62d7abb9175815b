"""Lets programs that have none of our hooks use the view: the kernel holds each of their calls that names a path until
the supervisor has filled that path in.

It is seccomp's user notification, which needs Linux 5.7 and no privilege. A process sets the traps on itself and all
its descendants, and hands their descriptor to the supervisor. It is no security boundary.
"""

from __future__ import annotations

import _socket
import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
from functools import lru_cache
from typing import Any, NamedTuple

_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCH, _SECCOMP = (0xC000003E, 0xC00000B7), (317, 277)
# For each call: its number on those two machines, and then its arguments as far as they matter. "at" is the folder
# that the next path is relative to, a path is given by what the mirror must do for it, and "flags" refines that.
CALLS = {
    "open": (2, None, "open flags"),
    "openat": (257, 56, "at open flags"),
    "creat": (85, None, "truncate"),
    "stat": (4, None, "stat"),
    "lstat": (6, None, "lstat"),
    "newfstatat": (262, 79, "at stat _ flags"),
    "statx": (332, 291, "at stat flags"),
    "statfs": (137, 43, "stat"),
    "access": (21, None, "stat"),
    "faccessat": (269, 48, "at stat"),
    "faccessat2": (439, 439, "at stat _ flags"),
    "getxattr": (191, 8, "stat"),
    "lgetxattr": (192, 9, "lstat"),
    "listxattr": (194, 11, "stat"),
    "llistxattr": (195, 12, "lstat"),
    "readlink": (89, None, "lstat"),
    "readlinkat": (267, 78, "at lstat"),
    "chdir": (80, 49, "stat"),
    "execve": (59, 221, "read"),
    "execveat": (322, 281, "at read"),
    "mkdir": (83, None, "create"),
    "mkdirat": (258, 34, "at create"),
    "mknod": (133, None, "create"),
    "mknodat": (259, 33, "at create"),
    "symlink": (88, None, "_ create"),
    "symlinkat": (266, 36, "_ at create"),
    "link": (86, None, "read create"),
    "linkat": (265, 37, "at read at create"),
    "rmdir": (84, None, "remove_folder"),
    "unlink": (87, None, "remove"),
    "unlinkat": (263, 35, "at remove flags"),
    "rename": (82, None, "move move_onto"),
    "renameat": (264, 38, "at move at move_onto"),
    "renameat2": (316, 276, "at move at move_onto"),
    "truncate": (76, 45, "read"),
    "chmod": (90, None, "read"),
    "fchmodat": (268, 53, "at read"),
    "fchmodat2": (452, 452, "at read"),
    "chown": (92, None, "read"),
    "lchown": (94, None, "read"),
    "fchownat": (260, 54, "at read"),
    "utime": (132, None, "read"),
    "utimes": (235, None, "read"),
    "futimesat": (261, None, "at read"),
    "utimensat": (280, 88, "at read"),
}
# These would open files past the traps. Programs do without them, as on an older kernel.
ABSENT = {"openat2": (437, 437), "io_uring_setup": (425, 425)}

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR, _AT_EMPTY_PATH = -100, 0x100, 0x200, 0x1000
_X32_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_SET_MODE_FILTER = 1
# For all threads and with a listener; and, since Linux 5.19, deaf to signals once the supervisor has taken a call.
_FLAGS, _WAIT_KILLABLE = 0x01 | 0x08 | 0x10, 0x20
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_THIS_CPU = 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_PATH_MAX = 4096


class TrappedCall(NamedTuple):
    """A call that is being held, with what the mirror must do for each of its paths. Those are absolute."""

    id: int
    needs: list[tuple[str, str]]


def set_and_hand_over(link: _socket.socket, message: bytes) -> None:
    """Set the traps on this process, and send their descriptor with the message. Without traps, that goes alone."""
    descriptor = -1
    if (column := _column()) is not None:
        program = _program(column)
        header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(program)))
        # It keeps the interpreter's lock, or a thread could take that and then wait in a trap that nobody attends.
        syscall, number = ctypes.PyDLL(None).syscall, ctypes.c_long(_SECCOMP[column])
        for flags in (_FLAGS | _WAIT_KILLABLE, _FLAGS):
            if (descriptor := syscall(number, ctypes.c_long(_SET_MODE_FILTER), ctypes.c_long(flags), header)) >= 0:
                break
    if descriptor < 0:
        link.send(message)
    else:
        link.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])
        os.close(descriptor)


def receive(link: _socket.socket, most_bytes: int) -> tuple[bytes, int | None, Any]:
    """A message, the descriptor that came with it if one did, and its sender."""
    message, attached, _, sender = link.recvmsg(most_bytes, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC)
    return message, struct.unpack("i", attached[0][2])[0] if attached and attached[0][2] else None, sender


class Traps:
    """The supervisor's end of the traps on one process and its descendants."""

    def __init__(self, descriptor: int, pid: int) -> None:
        self.descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        with contextlib.suppress(OSError):  # it is quicker, since Linux 6.6
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CPU)
        # A host that forbids tracing keeps us from reading the paths. Each call then just goes on.
        try:
            os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
            self.work = True
        except OSError:
            self.work = False

    def take(self) -> TrappedCall | None:
        """The next call whose paths may need filling in. Raises EOFError once none of the processes is left."""
        events = sum(event for _, event in self._poll.poll(0))
        if not events & select.POLLIN:
            if events:
                raise EOFError
            return None
        try:
            fields = _NOTIFICATION.unpack(fcntl.ioctl(self.descriptor, _RECEIVE, bytes(_NOTIFICATION.size)))
        except OSError:  # a signal has taken it back
            return None
        id, thread, _, number, _, _, *arguments = fields
        try:
            return TrappedCall(id, _needs(thread, _roles()[number], arguments) if self.work else [])
        except PermissionError:  # it has hidden its memory, and unattended it could take a placeholder for its file
            self.answer(id, errno.EACCES)
        except (OSError, OverflowError):  # it has a bad pointer or descriptor, which the kernel will report
            self.answer(id)
        return None

    def answer(self, id: int, error: int = 0) -> None:
        """Let the call go on, or have it fail."""
        with contextlib.suppress(OSError):  # its process has died
            fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(id, 0, -error, 0 if error else _CONTINUE))

    def close(self) -> None:
        os.close(self.descriptor)
        self.descriptor = 1 << 30  # an answer that comes late must not reach whatever has that number next


def need_for_open(flags: int) -> str:
    if flags & os.O_PATH or flags & os.O_TMPFILE == os.O_TMPFILE:
        return "lstat" if flags & os.O_NOFOLLOW else "stat"
    if flags & os.O_CREAT:
        return "create" if flags & os.O_EXCL else "truncate" if flags & os.O_TRUNC else "append"
    return "list" if flags & os.O_DIRECTORY else "read"


def _needs(thread: int, roles: list[str], arguments: list[int]) -> list[tuple[str, str]]:
    needs, folder = [], _AT_FDCWD
    flags = arguments[roles.index("flags")] if "flags" in roles else 0
    for role, argument in zip(roles, arguments):
        if role == "at":
            folder = ctypes.c_int(argument).value
        elif role not in ("_", "flags") and argument and (path := _text_at(thread, argument)):
            needs.append((_refined(role, flags), _absolute(thread, folder, path)))
    return needs


def _refined(need: str, flags: int) -> str:
    if need == "open":
        return need_for_open(flags)
    if need == "stat" and flags & _AT_SYMLINK_NOFOLLOW:
        return "lstat"
    return "remove_folder" if need == "remove" and flags & _AT_REMOVEDIR else need


def _text_at(thread: int, address: int) -> str:
    memory = os.open(f"{thread}/mem", os.O_RDONLY, dir_fd=_processes())
    try:
        return os.fsdecode(os.pread(memory, _PATH_MAX, address).partition(b"\0")[0])
    finally:
        os.close(memory)


def _absolute(thread: int, folder: int, path: str) -> str:
    if not path.startswith("/"):
        start = os.readlink(f"{thread}/cwd" if folder == _AT_FDCWD else f"{thread}/fd/{folder}", dir_fd=_processes())
        return f"{start.rstrip('/')}/{path}"
    for own, meant in (("/proc/self/", ""), ("/dev/fd/", "fd/")):
        if path.startswith(own):
            return f"/proc/{thread}/{meant}{path[len(own) :]}"
    return path


@lru_cache(maxsize=None)
def _processes() -> int:
    return os.open("/proc", os.O_PATH)


def _column() -> int | None:
    machine = os.uname().machine
    return _MACHINES.index(machine) if machine in _MACHINES and struct.calcsize("P") == 8 else None


@lru_cache(maxsize=None)
def _roles() -> dict[Any, list[str]]:
    """By the call's number on this machine."""
    return {call[_column() or 0]: call[2].split() for call in CALLS.values() if call[_column() or 0] is not None}


def _program(column: int) -> ctypes.Array[ctypes.c_char]:
    """In BPF. A call's number is at offset 0 of what it is given, its machine at 4, and its arguments from 16 on."""

    def step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("=HBBI", operation, skip_if_true, skip_if_false, value)

    def on_call(number: int, *steps: bytes) -> list[bytes]:
        return [step(_IF_EQUAL, number, 0, len(steps)), *steps]

    allow, notify, absent = (step(_RETURN, action) for action in (_ALLOW, _NOTIFY, _NO_SUCH_CALL))
    steps = [step(_LOAD, 4), step(_IF_EQUAL, _AUDIT_ARCH[column], 1), absent]
    steps += [step(_LOAD, 0), step(_IF_AT_LEAST, _X32_CALLS, 0, 1), absent]
    for numbers in ABSENT.values():
        steps += on_call(numbers[column], absent)
    for number, roles in _roles().items():
        if "stat" in roles and "flags" in roles:  # the C library's fstat is such a call, with no path
            has_no_path = step(_LOAD, 16 + 8 * roles.index("flags")), step(_IF_ANY_BIT, _AT_EMPTY_PATH, 0, 1)
            steps += on_call(number, *has_no_path, allow, notify)
        else:
            steps += on_call(number, notify)
    code = b"".join([*steps, allow])
    return ctypes.create_string_buffer(code, len(code))
