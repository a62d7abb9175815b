"""Uses `rg` to rule files out. It is never asked for an answer, so grep's are the same without it.

rg sees raw bytes and has its own dialect. It is therefore given a looser pattern over bytes, which matches a file
whenever the real pattern would match its normalised text.
"""

import os
import subprocess
from collections.abc import Iterator, Sequence

from ..arguments import Context
from .regexes import Regex, Token
from .walk import Entry

# Under this many files, reading them is quicker than starting a process.
_WORTHWHILE_FILES = 32
_BATCH_CHARS = 200_000
_OPTIONS = (
    "--no-config",
    "--no-ignore",
    "--hidden",
    "--text",
    "--no-unicode",
    "--max-depth=1",
    "--files-with-matches",
    "--null",
)
_ASCII = "".join(map(chr, range(128))).replace("\n", "")
# The letters whose other case is in ASCII: the Kelvin sign, the long s and the two Turkish i's.
_ASCII_PARTNERS = "\u212a\u017f\u0130\u0131"
_NOT_ASCII = r"[\x80-\xff]{1,4}"


def narrow(ctx: Context, regex: Regex, folders: list[tuple[str, list[Entry]]], *, filtered: bool) -> list[Entry]:
    """The files that may hold a matching line. `filtered` says that they may be few of those in their folders."""
    files = [entry for _, entries in folders for entry in entries]
    if len(files) < _WORTHWHILE_FILES or not regex.tokens or not (program := ctx.files.ripgrep):
        return files
    loose = "".join(_loosened(regex, token) for token in regex.tokens)
    command = [program, *_OPTIONS, f"--max-filesize={ctx.files.options.max_file_bytes}", "--regexp", loose, "--"]
    hits: set[str] = set()
    for batch in _batches([entry.path for entry in files] if filtered else [folder for folder, _ in folders]):
        if (output := _run(ctx, [*command, *batch])) is None:
            return files
        hits.update(os.fsdecode(output).split("\0"))
    return [entry for entry in files if entry.path in hits or entry.is_symlink()]  # rg passes links over


def _loosened(regex: Regex, token: Token) -> str:
    kind, text = token
    if kind == "literal" and not regex.ignore_case and text[-1] != "\ufffd":
        return _spelled(text[-1]) if text[-1].isascii() else f"(?:{_spelled(text[-1])})"
    if kind in ("literal", "set"):
        members = "".join(regex.members(token, _ASCII))
        ascii_letter = kind == "literal" and text.isascii()
        others = map(_spelled, regex.members(token, _ASCII_PARTNERS)) if ascii_letter else [_NOT_ASCII]
        return f"(?:{'|'.join([f'[{_spelled(members)}]', *others] if members else others)})"
    return {"anchor": "(?:)", "open": "(?:"}.get(kind, text.replace("{,", "{0,"))


def _spelled(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode())


def _batches(paths: Sequence[str]) -> Iterator[Sequence[str]]:
    size = max(1, _BATCH_CHARS // (sum(map(len, paths)) // len(paths) + 10))
    return (paths[start : start + size] for start in range(0, len(paths), size))


def _run(ctx: Context, command: list[str]) -> bytes | None:
    """None if rg failed in any way."""
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env={}
        )
    except OSError:
        return None
    with process:
        try:
            while True:
                ctx.check_cancelled()
                try:
                    output, _ = process.communicate(timeout=0.2)
                except subprocess.TimeoutExpired:
                    continue
                return output if process.returncode in (0, 1) else None
        finally:
            process.kill()
