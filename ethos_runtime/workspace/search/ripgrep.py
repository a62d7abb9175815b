"""Uses `rg` to spare grep reading files, but only where the answer is sure to be the same without it.

rg sees raw bytes and has its own dialect. It is therefore given a pattern over bytes that matches at least as much,
and counts each file's matching lines. A count of 0 rules the file out. Any other is an answer only if the pattern is
no looser than the caller's. A file that rg skips or fails on has no count, and so is searched as usual.
"""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, suppress
from itertools import filterfalse, islice

from ..arguments import Context
from .globs import Matcher
from .regexes import Regex, Token

# For fewer files than this, reading them is quicker than starting a process.
_WORTHWHILE_FILES = 32
_STALL_SECONDS = 3
_OPTIONS = (
    "--no-config --hidden --no-ignore-dot --no-require-git --glob=!.git --no-unicode --null --count --include-zero"
)
_COUNT = re.compile(r"\0\d+\n")
_ASCII = "".join(map(chr, range(128))).replace("\n", "")
# The letters whose other case is in ASCII: the Kelvin sign, the long s and the two Turkish i's.
_ASCII_PARTNERS = "\u212a\u017f\u0130\u0131"
_NOT_ASCII = r"[\x80-\xff]{1,4}"


def narrow(
    ctx: Context, regex: Regex, top: str, wanted: Matcher | None, walk: Iterator[str], names_only: bool
) -> tuple[list[str], Container[str]]:
    """Those of the walk's files that may hold a matching line and, if `names_only`, those that are sure to.

    rg searches while the walk goes on.
    """
    paths = list(islice(walk, _WORTHWHILE_FILES))
    # rg cannot see what the calling script has changed so far.
    if len(paths) < _WORTHWHILE_FILES or not regex.tokens or ctx.files.overlay or not (program := ctx.files.ripgrep):
        return [*paths, *walk], ()
    # A file over the limit gets no count, so it is reported as skipped just as it is without rg.
    options = [*_OPTIONS.split(), f"--max-filesize={ctx.files.options.max_file_bytes}", *_name_hints(wanted)]
    # To decide, rg must read each file to its end: it gives no count for one with a NUL, which may be binary.
    if not (decides := names_only and _is_exact(regex)):
        options.append("--max-count=1")
    loose = "".join(_loosened(regex, token) for token in regex.tokens)
    command = [program, *options, "--regexp", loose, "--", top]
    with ExitStack() as stack:
        try:
            output = stack.enter_context(tempfile.TemporaryFile())  # a pipe would fill up during the walk
            process = stack.enter_context(
                subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, env=ctx.environment()
                )
            )
        except OSError:
            return [*paths, *walk], ()
        stack.callback(process.kill)
        paths += walk
        _wait(ctx, process, output.fileno())
        process.kill()
        process.wait()
        output.seek(0)
        misses, hits = _parse(os.fsdecode(output.read()))
    return list(filterfalse(misses.__contains__, paths)), hits if decides else ()


def _parse(counts: str) -> tuple[set[str], set[str]]:
    """The files with a count of 0, and the others. Most have 0, and splitting there is far quicker than a regex."""
    *misses, rest = counts.split("\x000\n")
    hits = set(_COUNT.split(rest)[:-1])
    for at in [at for at, piece in enumerate(misses) if "\0" in piece]:
        *before, misses[at] = _COUNT.split(misses[at])
        hits.update(before)
    return set(misses), hits


def _is_exact(regex: Regex) -> bool:
    """Whether rg's pattern finds a line in just the files that the caller's does, whatever their line endings."""
    for kind, text in regex.tokens or ():
        if kind in ("set", "anchor"):
            return False
        if kind == "literal" and (text[-1] in "\0\r\n" or not text.isascii()):
            return False
    return not regex.search("")


def _wait(ctx: Context, process: subprocess.Popen[bytes], output: int) -> None:
    """Until rg ends or stops making progress, as it does on a .gitignore that is a FIFO."""
    size, since = 0, time.monotonic()
    while time.monotonic() - since < _STALL_SECONDS:
        ctx.check_cancelled()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=0.1)
            return
        if (now := os.fstat(output).st_size) > size:
            size, since = now, time.monotonic()


def _name_hints(wanted: Matcher | None) -> list[str]:
    """Spares rg the files whose names the filter cannot match."""
    if not wanted or any(rule.negated for rule in wanted.rules):
        return []
    return [*(f"--type-add=wanted:{rule.parts[-1]}" for rule in wanted.rules), "--type=wanted"]


def _loosened(regex: Regex, token: Token) -> str:
    kind, text = token
    if kind == "literal" and not regex.ignore_case and text[-1] != "\ufffd":
        # A file that would match in Windows-1252 is read too, to be named in the result.
        return _spelled(text[-1]) if text[-1].isascii() else rf"(?:{_spelled(text[-1])}|[\x80-\xff])"
    if kind in ("literal", "set"):
        members = "".join(regex.members(token, _ASCII))
        ascii_letter = kind == "literal" and text.isascii()
        others = map(_spelled, regex.members(token, _ASCII_PARTNERS)) if ascii_letter else [_NOT_ASCII]
        choices = [f"[{_spelled(members)}]", *others] if members else list(others)
        # A needless group would hide a literal from rg's fast search.
        return choices[0] if members and len(choices) == 1 else f"(?:{'|'.join(choices)})"
    return {"anchor": "(?:)", "open": "(?:"}.get(kind, text.replace("{,", "{0,"))


def _spelled(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode())
