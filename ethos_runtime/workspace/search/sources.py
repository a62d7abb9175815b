"""The texts that a grep or a replace searches."""

import os
import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import islice
from operator import attrgetter

from ...text import valid_unicode
from ...tools import ToolError
from ...tools.files.confinement import as_relative
from ..arguments import Context
from ..content import SNIFFED_BYTES, TextFile, load_text, read_bytes, with_lf
from ..lookalikes import may_have_lookalikes, text_hint
from .findings import Skipped, without_guarded
from .globs import file_filter
from .regexes import Regex
from .ripgrep import narrow
from .walk import walk_files

_PATH = attrgetter("path")
_FILES_FOR_HINT = 500
# UTF-16 with no byte-order mark looks like this once its NULs are gone, and so does a log that a crash left NULs in.
_LIKE_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1a]{16,}")


def load_for_search(
    ctx: Context, absolute: str, path: str, regex: Regex, skipped: Skipped, errors: str = "replace"
) -> TextFile:
    """As `load_text`. A file that fails, or whose encoding hides a match, is noted, unless it is plainly binary."""
    limit, source = ctx.files.options.max_file_bytes, ctx.files.on_disk(absolute)
    try:
        file = load_text(source, path, limit, errors)
    except ToolError as error:
        if error.code == "is_binary":
            if _LIKE_TEXT.fullmatch(read_bytes(source, path, SNIFFED_BYTES, head_only=True).replace(b"\0", b"")):
                skipped.add(absolute, "encoding")
        elif error.code != "not_found":  # it has just gone
            skipped.add(absolute, "too_large" if error.code == "too_large" else "unreadable")
        raise
    if file.lossy and not regex.is_ascii:
        as_legacy = regex.matches(with_lf(read_bytes(source, path, limit).decode("cp1252", "replace")))
        if sum(1 for _ in as_legacy) > sum(1 for _ in regex.matches(file.normalised)):
            skipped.add(absolute, "encoding")
    return file


class Sources:
    def __init__(self, ctx: Context, top: str, path: str, glob: str | None, regex: Regex) -> None:
        self._ctx, self._top, self._path, self._wanted, self._regex = ctx, top, path, file_filter(glob), regex
        self._glob = glob
        self.skipped = Skipped(ctx)
        # Why the path that the caller named could not be searched, if it could not.
        self.why_not_searched: str | None = None
        self.is_one_file = not os.path.isdir(ctx.files.on_disk(top))

    def files(self, by_line: bool, names_only: bool) -> Iterator[tuple[str, TextFile | None]]:
        """Each file with its shown path, in order. In a search `by_line`, those that cannot match may be left out.

        With `names_only`, one that is known to match is not read, and is None.
        """
        top, named = self._ctx.files.display(self._top), self.is_one_file
        sure: Container[str] = ()
        if named:
            names, paths = [top], [self._top]
        else:
            paths, sure = self._walk(by_line, names_only)
            # Every path is below the top, so only that needs the work of `display`.
            skip, prefix = len(os.path.join(self._top, "")), os.path.join(top, "").removeprefix("./")
            names = [as_relative(prefix + valid_unicode(path[skip:])) for path in paths]
        for shown, absolute in sorted(zip(names, paths, strict=True)):
            if absolute in sure:
                yield shown, None
                continue
            self._ctx.check_cancelled()
            try:
                file = load_for_search(self._ctx, absolute, self._path, self._regex, self.skipped)
            except ToolError as error:
                if error.code in ("timeout", "aborted") or (named and error.code not in ("is_binary", "too_large")):
                    raise
                if named and error.code == "is_binary":
                    self.why_not_searched = "it is a binary file"
                elif named:
                    self.why_not_searched = (
                        f"{shown} is over the size limit for files. Use read_file's offset and limit"
                    )
            else:
                yield shown, file

    def lookalike_hint(self) -> str | None:
        """After a search for plain text has found nothing: where something that looks like it is."""
        wanted = self._regex.literal
        if not wanted or not may_have_lookalikes(wanted) or self._ctx.parent_id is not None:
            return None
        # Its longest plain word is spelled one way only, so rg can rule out the files without it.
        word = max(re.findall(r"[A-Za-z0-9_]+", unicodedata.normalize("NFC", wanted)), key=len, default="")
        if not word and not self.is_one_file:
            return None
        candidates = Sources(self._ctx, self._top, self._path, self._glob, Regex(self._ctx, word))
        for shown, file in islice(candidates.files(by_line=True, names_only=False), _FILES_FOR_HINT):
            if file and (hint := text_hint(file.normalised, wanted)):
                return f"in {shown}: {hint}"
        return None

    def _walk(self, by_line: bool, names_only: bool) -> tuple[list[str], Container[str]]:
        ctx, top = self._ctx, self._top
        folders = walk_files(ctx, top, self._wanted, skipped=self.skipped)
        found, links = list[str](), list[str]()

        def walk() -> Iterator[str]:
            for _, entries in folders:
                found.extend(paths := list(map(_PATH, entries)))
                links.extend(entry.path for entry in entries if entry.is_symlink())
                yield from paths

        paths, sure = narrow(ctx, self._regex, top, self._wanted, walk(), names_only) if by_line else (list(walk()), ())
        if len(allowed := without_guarded(ctx, found, self.skipped, links)) < len(found):
            paths = list(set(paths).intersection(allowed))
        if any(one["reason"] == "ignored" for one in self.skipped.paths):
            self.why_not_searched = "ignore rules exclude that folder. A file in it can be searched by its own path"
        return paths, sure
