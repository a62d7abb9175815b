"""Makes ordinary Python work on the mirror: before a script touches a path, the supervisor is asked to fill it in.

An audit hook sees every `open`, also those made from C. The functions of `os` are wrapped, since some of them raise
no audit event and others leave out the folder that a path is relative to. Once the script starts a program, forks or
loads native code, the traps take over, which see everything and cost more.
"""

from __future__ import annotations

import _socket
import _thread
import contextlib
import errno
import os
import stat
from functools import lru_cache, partial
from typing import Any, Callable

from . import traps
from .databases import COMPANIONS
from .local_tree import MAX_CHANGED_FILES, OPENS_PER_TALLY, shown_mode

# The supervisor, which loads this module, starts in the folder for the view.
ROOT = os.getcwd()
ADDRESS = "\0ethos-view"
MAX_MESSAGE = 1 << 15

_STARTS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "_posixsubprocess.fork_exec"}
_EVENTS = frozenset({"open", "import", "os.fork", "os.forkpty", "ctypes.dlopen", "sqlite3.connect", *_STARTS_A_PROGRAM})
# Only tracebacks look for these.
_NOT_FILES = ("<string>", "<unknown>", "<stdin>", "<fstring>", "<frozen ", "<_ethos")
# For each function of `os`: its path arguments, each with what must be done first and the keyword of its folder.
_NEEDS: dict[str, list[Any]] = {
    "statvfs": [("path", "stat", None)],
    "listxattr": [("path", "stat", None)],
    "chdir": [("path", "stat", None)],
    "readlink": [("path", "lstat", "dir_fd")],
    "rmdir": [("path", "remove_folder", "dir_fd")],
    "remove": [("path", "remove", "dir_fd")],
    "unlink": [("path", "remove", "dir_fd")],
    "mkdir": [("path", "create", "dir_fd")],
    "chmod": [("path", "read", "dir_fd")],
    "chown": [("path", "read", "dir_fd")],
    "utime": [("path", "read", "dir_fd")],
    "truncate": [("path", "read", None)],
    "rename": [("src", "move", "src_dir_fd"), ("dst", "move_onto", "dst_dir_fd")],
    "replace": [("src", "move", "src_dir_fd"), ("dst", "move_onto", "dst_dir_fd")],
    "link": [("src", "read", "src_dir_fd"), ("dst", "create", "dst_dir_fd")],
}

_stat, _lstat, _readlink = os.stat, os.lstat, os.readlink
# True only while a script that has a view runs.
active = False
has_written = False
_opened_for_writing = 0
# Once the script has made a link, a path in /tmp can lead into the view.
_has_linked = False
# None until the traps have been tried.
is_trapped: bool | None = None
_trapping = _thread.RLock()
# Until the script changes something, its walks are answered from the host's names, and nothing is placed for them.
walks_by_name = False
_CHANGES_NOTHING = ("stat", "lstat", "read", "list")


def begin(view: dict[str, Any] | None) -> None:
    """Before each script."""
    global active, walks_by_name
    active, walks_by_name = view is not None, bool(view and view["looks_ahead"]) and is_trapped is None


def hooks() -> dict[str, Callable[..., Any]]:
    """By the name of a function of `os`. Each takes that function, and then its arguments."""
    simple = {name: partial(_prepared, paths) for name, paths in _NEEDS.items()}
    return {**simple, "open": _open, "access": _access, "symlink": _symlink, "stat": _status, "lstat": _status}


def prepare(need: str, path: Any, folder: int | None = None) -> None:
    global walks_by_name
    if not active or isinstance(path, int):
        return
    try:
        given = os.fsdecode(path)
        start = "" if given[:1] == "/" else os.getcwd() if folder is None else _readlink(f"/proc/self/fd/{folder}")
    except (OSError, TypeError):  # the real function reports it
        return
    absolute = f"{start.rstrip('/')}/{given}" if start else given
    if not given or "\0" in given or len(absolute) > 4096:
        return
    plain = os.path.normpath(absolute) if "/." in absolute or "//" in absolute else absolute
    if ".." in given and not in_view(plain):
        if in_view(start) and not os.access(plain, os.F_OK):
            raise PermissionError(errno.EACCES, "This path is outside the workspace", path)
    elif _may_lead_in(plain) and not is_trapped:
        walks_by_name = walks_by_name and need in _CHANGES_NOTHING
        if not is_ready(need, given if folder is None else absolute):
            ask(need, absolute, path)


def _may_lead_in(absolute: str) -> bool:
    return in_view(absolute) or (_has_linked and absolute.startswith("/tmp/"))


def in_view(absolute: str) -> bool:
    return f"{absolute}/".startswith(f"{ROOT}/")


def is_viewed(path: Any) -> bool:
    return in_view(os.path.abspath(os.fsdecode(path)))


def is_ready(need: str, path: str) -> bool:
    """The usual case needs no word with the supervisor: the modes say what has been fetched and listed."""
    if need in ("move", "move_onto", "append"):
        return False
    try:
        mode = (_lstat if need in ("lstat", "remove", "create") else _stat)(path).st_mode
    except OSError:  # a name that a listed folder lacks is free
        return need == "create" and is_ready("list", os.path.dirname(path.rstrip("/")) or ".")
    return need in ("stat", "lstat", "remove", "create") or bool(mode & stat.S_IRUSR)


def ask(need: str, absolute: str, path: Any, send: Callable[[Any, bytes], object] = _socket.socket.send) -> None:
    """The question is "NEED PATH". The answer is empty, or "ERRNO MESSAGE"."""
    # A socket for each question, so that threads and forked processes need no arrangement between them.
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        link.settimeout(None)
        link.bind("")
        link.connect(ADDRESS)
        send(link, f"{need} {absolute}".encode("utf-8", "surrogateescape"))
        failure = link.recv(MAX_MESSAGE)
    finally:
        link.close()
    if failure:
        number, _, message = failure.decode().partition(" ")
        raise OSError(int(number), message, path)


def audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not active:
        return
    if event == "open":
        # With no mode it is os.open, which is wrapped.
        if args[1] is not None and not (isinstance(args[0], str) and args[0].startswith(_NOT_FILES)):
            _before_open(args[0], args[2])
    elif event == "import":
        # It has a file only for native code. In the standard library, only the databases open files by themselves.
        if args[1] and ("/lib-dynload/" not in args[1] or args[0].endswith("dbm")):
            _set_traps()
    elif event == "sqlite3.connect":
        _before_sqlite(os.fsdecode(args[0]))
        _set_traps()  # for ATTACH
    else:
        _set_traps()
        if event in _STARTS_A_PROGRAM and not is_trapped:
            ask("tree", ROOT, None)


def _set_traps() -> None:
    """Before the first fork at the latest, so that all of the script's processes are under the same ones."""
    global is_trapped, walks_by_name
    with _trapping:
        if is_trapped is None:
            is_trapped = walks_by_name = False
            with contextlib.suppress(OSError):
                ask("traps", ROOT, None, traps.set_and_hand_over)
                is_trapped = True


def _before_open(path: Any, flags: int, folder: int | None = None) -> None:
    global has_written, _opened_for_writing
    if flags & os.O_ACCMODE != os.O_RDONLY:
        has_written, _opened_for_writing = True, _opened_for_writing + 1
        if active and _opened_for_writing > MAX_CHANGED_FILES and _opened_for_writing % OPENS_PER_TALLY == 0:
            ask("tally", ROOT, path)
    prepare(traps.need_for_open(flags), path, folder)


def _before_sqlite(database: str) -> None:
    if database.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        address = urlsplit(database)
        database = "" if "mode=memory" in address.query else unquote(address.path)
    if database not in ("", ":memory:"):
        _before_open(database, os.O_RDWR | os.O_CREAT)
        # SQLite opens these from C. Without them it would miss the latest commits, and say nothing.
        for companion in (database + suffix for suffix in COMPANIONS):
            if os.path.exists(companion):
                prepare("read", companion)


def _prepared(paths: list[Any], original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    for index, (keyword, need, folder) in enumerate(paths):
        path = args[index] if index < len(args) else options.get(keyword)
        prepare(need, "." if path is None else path, options.get(folder))
    return original(*args, **options)


def _open(original: Callable[..., int], path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
    _before_open(path, flags, dir_fd)
    return original(path, flags, mode, dir_fd=dir_fd)


def _access(original: Callable[..., bool], path: Any, mode: int, **options: Any) -> bool:
    need = "read" if mode & (os.R_OK | os.W_OK) else "stat"
    try:
        prepare(need if options.get("follow_symlinks", True) else "lstat", path, options.get("dir_fd"))
    except OSError:
        return False
    return original(path, mode, **options)


def _symlink(original: Callable[..., None], src: Any, dst: Any, *args: Any, **options: Any) -> None:
    global _has_linked
    _has_linked = True
    prepare("create", dst, options.get("dir_fd"))
    original(src, dst, *args, **options)


def _status(original: Callable[..., os.stat_result], path: Any, **options: Any) -> os.stat_result:
    follows = original is _stat and options.get("follow_symlinks", True)
    try:
        status = original(path, **options)
    except FileNotFoundError:
        prepare("stat" if follows else "lstat", path, options.get("dir_fd"))
        status = original(path, **options)
    return _unlocked(status)


def _unlocked(status: os.stat_result) -> os.stat_result:
    """A placeholder with the mode and the size on disk of the file that it stands for."""
    if status.st_mode & stat.S_IRUSR or not active or is_trapped or status.st_dev != _device():
        return status
    pickled: Any = status.__reduce__()
    fields, named = pickled[1]
    blocks = (status.st_size + 4095) // 4096 * 8
    return os.stat_result((shown_mode(status.st_mode), *fields[1:]), {**named, "st_blocks": blocks})


@lru_cache(maxsize=None)
def _device() -> int:
    return _stat(ROOT).st_dev
