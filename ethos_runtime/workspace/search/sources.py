"""The texts that one grep call searches."""

import os
from collections.abc import Container, Iterator
from itertools import chain
from operator import attrgetter

from ...text import valid_unicode
from ...tools import ToolError
from ..arguments import Context
from ..content import TextFile, load_text
from .globs import file_filter
from .regexes import Regex
from .ripgrep import narrow
from .walk import Walker, walk_files

_PATH = attrgetter("path")
_REASONS = {"is_binary": "it is a binary file", "too_large": "it is over the size limit for files"}


class Sources:
    def __init__(self, ctx: Context, top: str, path: str, glob: str | None) -> None:
        self._ctx, self._top, self._path, self._wanted = ctx, top, path, file_filter(glob)
        # Why the path that the caller named was not searched.
        self.skipped: str | None = None
        self.is_one_file = not os.path.isdir(top)

    def files(self, line_regex: Regex | None, names_only: bool) -> Iterator[tuple[str, TextFile | None]]:
        """Each file with its shown path, in order. Those that `line_regex` rules out may be skipped.

        With `names_only`, one that is known to match is not read, and is None.
        """
        files, named = self._ctx.files, self.is_one_file
        limit = files.options.max_file_bytes
        paths, sure = ([self._top], ()) if named else self._walk(line_regex, names_only)
        # Every path is below the top, so only that needs the work of `display`.
        skip, prefix = len(os.path.join(self._top, "")), os.path.join(files.display(self._top), "").removeprefix("./")
        names = [files.display(self._top)] if named else [prefix + valid_unicode(path[skip:]) for path in paths]
        for shown, absolute in sorted(zip(names, paths, strict=True)):
            if absolute in sure:
                yield shown, None
                continue
            self._ctx.check_cancelled()
            try:
                file = load_text(absolute, self._path, limit)
            except ToolError as error:
                if named:
                    if error.code not in _REASONS:
                        raise
                    self.skipped = _REASONS[error.code]
            else:
                yield shown, file

    def _walk(self, line_regex: Regex | None, names_only: bool) -> tuple[list[str], Container[str]]:
        ctx, top = self._ctx, self._top
        walk = chain.from_iterable(map(_PATH, entries) for _, entries in walk_files(ctx, top, self._wanted))
        paths, sure = narrow(ctx, line_regex, top, self._wanted, walk, names_only) if line_regex else (list(walk), ())
        if not paths and not Walker(ctx).start(top, use_rules=True):
            self.skipped = "ignore rules exclude that folder. A file in it can be searched by its own path"
        return paths, sure
