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
import json
import os
import stat
import sys
from bisect import bisect_left
from functools import lru_cache, partial, update_wrapper
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import Any, Callable, Generator, Iterator

from . import traps
from .databases import COMPANIONS
from .local_tree import MAX_CHANGED_FILES, OPENS_PER_TALLY, shown_mode

# The supervisor, which loads this module, starts in the folder for the view.
ROOT = os.getcwd()
ADDRESS = "\0ethos-view"
MAX_MESSAGE = 1 << 15
# Holds the answer to the latest "names". The supervisor removes it when the answers so far may be out of date.
NAMES_FILE = "/sandbox/.names"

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

# For each test of os.path, whether it is true of a folder (0) and of a file (1).
_TESTS = {"isdir": (0,), "isfile": (1,), "exists": (0, 1), "islink": ()}

_stat, _lstat, _readlink, _access_as_is = os.stat, os.lstat, os.readlink, os.access
# True only while a script that has a view runs.
active = False
has_written = False
_opened_for_writing = 0
# Once the script has made a link, a path in /tmp can lead into the view.
_has_linked = False
# None until the traps have been tried.
_is_trapped: bool | None = None
_trapping = _thread.RLock()
# Until the script changes something, its walks are answered from the host's names, and nothing is placed for them.
_walks_by_name = False
# By the folder's absolute path, the names of its folders, files and links.
_names: dict[str, list[list[str]]] = {}
_CHANGES_NOTHING = ("stat", "lstat", "read", "list")


def begin(view: dict[str, Any] | None) -> None:
    """Before each script."""
    global active, _walks_by_name
    active, _walks_by_name = view is not None, bool(view and view["looks_ahead"]) and _is_trapped is None
    _names.clear()


def installer() -> Callable[[], None]:
    """The supervisor makes the wrappers once, and each script's process only has to put them in place."""
    hooks = {name: partial(_prepared, paths) for name, paths in _NEEDS.items()}
    hooks.update(listdir=partial(_listdir), access=partial(_access), symlink=partial(_symlink))
    hooks.update(open=partial(_open), scandir=partial(_scandir), stat=partial(_status), lstat=partial(_status))
    wrappers = {}
    for name, hook in hooks.items():
        original = getattr(os, name)
        # A partial, as a built-in is, and unlike a function: pathlib stores some of these on a class.
        wrappers[name] = update_wrapper(partial(hook, original), original)
        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in supporting:
                supporting.add(wrappers[name])

    tests = {name: partial(_test, getattr(os.path, name), kinds) for name, kinds in _TESTS.items()}

    def install() -> None:
        sys.addaudithook(_audit)
        vars(os.path).update(tests)
        vars(os).update(wrappers)
        sys.path.append(ROOT)
        sys.path_hooks.insert(0, _Finder)

    return install


def prepare(need: str, path: Any, folder: int | None = None) -> None:
    global _walks_by_name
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
    if ".." in given and not _in_view(plain):
        if _in_view(start) and not os.access(plain, os.F_OK):
            raise PermissionError(errno.EACCES, "This path is outside the workspace", path)
    elif _may_lead_in(plain) and not _is_trapped:
        _walks_by_name = _walks_by_name and need in _CHANGES_NOTHING
        if not _is_ready(need, given if folder is None else absolute):
            _ask(need, absolute, path)


def _may_lead_in(absolute: str) -> bool:
    return _in_view(absolute) or (_has_linked and absolute.startswith("/tmp/"))


def _in_view(absolute: str) -> bool:
    return f"{absolute}/".startswith(f"{ROOT}/")


def _is_ready(need: str, path: str) -> bool:
    """The usual case needs no word with the supervisor: the modes say what has been fetched and listed."""
    if need in ("move", "move_onto", "append"):
        return False
    try:
        mode = (_lstat if need in ("lstat", "remove", "create") else _stat)(path).st_mode
    except OSError:  # a name that a listed folder lacks is free
        return need == "create" and _is_ready("list", os.path.dirname(path.rstrip("/")) or ".")
    return need in ("stat", "lstat", "remove", "create") or bool(mode & stat.S_IRUSR)


def _ask(need: str, absolute: str, path: Any, send: Callable[[Any, bytes], object] = _socket.socket.send) -> None:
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


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not active:
        return
    if event == "open":
        # With no mode it is os.open, which is wrapped.
        if args[1] is not None and not (isinstance(args[0], str) and args[0].startswith(_NOT_FILES)):
            _before_open(args[0], args[2])
    elif event == "import":
        # It has a file only for native code. That of the standard library opens no file by itself, but for SQLite.
        if args[1] and "/lib-dynload/" not in args[1]:
            _set_traps()
    elif event == "sqlite3.connect":
        _before_sqlite(os.fsdecode(args[0]))
        _set_traps()  # for ATTACH
    else:
        _set_traps()
        if event in _STARTS_A_PROGRAM and not _is_trapped:
            _ask("tree", ROOT, None)


def _set_traps() -> None:
    """Before the first fork at the latest, so that all of the script's processes are under the same ones."""
    global _is_trapped, _walks_by_name
    with _trapping:
        if _is_trapped is None:
            _is_trapped = _walks_by_name = False
            with contextlib.suppress(OSError):
                _ask("traps", ROOT, None, traps.set_and_hand_over)
                _is_trapped = True


def _before_open(path: Any, flags: int, folder: int | None = None) -> None:
    global has_written, _opened_for_writing
    if flags & os.O_ACCMODE != os.O_RDONLY:
        has_written, _opened_for_writing = True, _opened_for_writing + 1
        if active and _opened_for_writing > MAX_CHANGED_FILES and _opened_for_writing % OPENS_PER_TALLY == 0:
            _ask("tally", ROOT, path)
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
    if status.st_mode & stat.S_IRUSR or not active or _is_trapped or status.st_dev != _device():
        return status
    pickled: Any = status.__reduce__()
    fields, named = pickled[1]
    blocks = (status.st_size + 4095) // 4096 * 8
    return os.stat_result((shown_mode(status.st_mode), *fields[1:]), {**named, "st_blocks": blocks})


@lru_cache(maxsize=None)
def _device() -> int:
    return _stat(ROOT).st_dev


def _listdir(original: Callable[..., Any], path: Any = None) -> Any:
    if names := _names_in(path):
        return [name for kind in names for name in kind]
    prepare("list", "." if path is None else path)
    return original(path)


def _scandir(original: Callable[..., Any], path: Any = None) -> Any:
    if names := _names_in(path):
        folder = os.path.join("." if path is None else path, "")
        return _Entries(kind(name, folder + name) for kind, some in zip(_KINDS, names) for name in some)
    prepare("list", "." if path is None else path)
    entries = original(path)
    if active and not _is_trapped and not isinstance(path, int) and _is_viewed(path or "."):
        return _Entries((_entry_for(entry) for entry in entries), entries.close)
    return entries


def _test(original: Callable[[Any], bool], true_of: tuple[int, ...], /, path: Any) -> bool:
    """A function of os.path. os.walk puts one to each folder, and the names that the walk has got can answer it."""
    if _names and isinstance(path, str) and (absolute := _as_walked(path)):
        folder, _, name = absolute.rpartition("/")
        for kind, some in enumerate(_names.get(folder, ())[:2] if path.endswith(name) else ()):
            if (at := bisect_left(some, name)) < len(some) and some[at] == name:
                return kind in true_of
    return original(path)


def _as_walked(path: Any) -> str | None:
    """The key for a path in `_names`, unless those cannot be relied on for it."""
    if not (active and _walks_by_name and isinstance(path, (str, os.PathLike))):
        return None
    if not (isinstance(given := os.fspath(path), str) and given) or ".." in given or "\0" in given:
        return None
    if _names and not _access_as_is(NAMES_FILE, os.F_OK):
        _names.clear()
    try:
        return os.path.abspath(given)
    except OSError:  # the working folder has gone
        return None


def _names_in(path: Any) -> list[list[str]] | None:
    """None if the folder must be listed in the usual way."""
    if (absolute := _as_walked("." if path is None else path)) is None:
        return None
    try:
        if absolute not in _names and _in_view(absolute) and not _is_ready("list", absolute):
            _ask("names", absolute, path)
            with open(NAMES_FILE, "rb") as file:
                asked, names = json.load(file)
            _names.update((f"{ROOT}/{folder}".rstrip("/"), inside) for folder, inside in names.items())
            if absolute != f"{ROOT}/{asked}".rstrip("/"):  # it leads through a link, or another thread has asked since
                return None
    except OSError:  # the usual way reports it
        return None
    return _names.get(absolute)


def _is_viewed(path: Any) -> bool:
    return _in_view(os.path.abspath(os.fsdecode(path)))


class _Entries:
    """What os.scandir gives."""

    def __init__(self, entries: Generator[_Entry, None, None], close: Callable[[], None] | None = None) -> None:
        self._entries, self.close = entries, close or entries.close

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[_Entry]:
        return self._entries

    def __next__(self) -> _Entry:
        return next(self._entries)


class _Entry:
    """An os.DirEntry that goes through our hooks, where the real one would see a placeholder. It may be a link."""

    __slots__ = ("name", "path")

    def __init__(self, name: Any, path: Any) -> None:
        self.name, self.path = name, path

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For isinstance."""
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False


class _FileEntry(_Entry):
    __slots__ = ()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_symlink(self) -> bool:
        return False


class _FolderEntry(_FileEntry):
    __slots__ = ()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return False


_KINDS = (_FolderEntry, _FileEntry, _Entry)


def _entry_for(real: os.DirEntry[Any]) -> _Entry:
    is_folder, is_file = real.is_dir(follow_symlinks=False), real.is_file(follow_symlinks=False)
    return (_FolderEntry if is_folder else _FileEntry if is_file else _Entry)(real.name, real.path)


class _Finder:
    """Finds modules in the view by name, so that an import needs no right to list a folder."""

    def __init__(self, folder: str) -> None:
        if not _is_viewed(folder) or os.path.isfile(folder):  # a zip file, or a script that runpy is given
            raise ImportError
        self._folder = folder

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        if self._folder == ROOT and _is_probe_by_a_library():
            return None
        base = os.path.abspath(os.path.join(self._folder, name.rpartition(".")[2]))
        is_folder = os.path.isdir(base)
        for source in (*([f"{base}/__init__.py"] if is_folder else []), f"{base}.py"):
            if os.path.isfile(source):
                return spec_from_file_location(name, source, loader=_Loader(name, source))
        if not is_folder:
            return None
        namespace = ModuleSpec(name, None)
        namespace.submodule_search_locations = [base]
        return namespace

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        """For pkgutil."""
        for name in sorted(os.listdir(self._folder)):
            if name.endswith(".py") and name != "__init__.py":
                yield prefix + name[:-3], False
            elif os.path.isfile(os.path.join(self._folder, name, "__init__.py")):
                yield prefix + name, True


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> Any:
        """Always from the source: compiled files are neither fetched nor written."""
        return self.source_to_code(self.get_data(self.path), self.path)


def _is_probe_by_a_library() -> bool:
    """Installed modules try optional imports as they load. That is no reason to look in the workspace."""
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    source = frame.f_code.co_filename
    return bool(frame.f_code.co_name == "<module>" and source != "script.py" and not _in_view(source))
