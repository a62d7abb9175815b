"""The texts that one grep call searches."""

import os
from collections.abc import Iterator

from ...tools import ToolError
from ..arguments import Context
from ..content import load_text
from .globs import file_filter
from .regexes import Regex
from .ripgrep import narrow
from .walk import Walker, walk_files

_REASONS = {"is_binary": "it is a binary file", "too_large": "it is over the size limit for files"}


class Sources:
    def __init__(self, ctx: Context, top: str, path: str, glob: str | None) -> None:
        self._ctx, self._top, self._path, self._wanted = ctx, top, path, file_filter(glob)
        # Why the path that the caller named was not searched.
        self.skipped: str | None = None

    def texts(self, line_regex: Regex | None) -> Iterator[tuple[str, str]]:
        """Each file's shown path and normalised text, in order. Those that `line_regex` rules out may be skipped."""
        files, named = self._ctx.files, not os.path.isdir(self._top)
        limit = files.options.max_file_bytes
        for shown, absolute in sorted(
            (files.display(one), one) for one in ([self._top] if named else self._walk(line_regex))
        ):
            self._ctx.check_cancelled()
            try:
                file = load_text(absolute, self._path, limit)
            except ToolError as error:
                if named:
                    if error.code not in _REASONS:
                        raise
                    self.skipped = _REASONS[error.code]
            else:
                yield shown, file.normalised

    def _walk(self, line_regex: Regex | None) -> list[str]:
        ctx, top = self._ctx, self._top
        walk = (entry.path for _, entries in walk_files(ctx, top, self._wanted) for entry in entries)
        paths = narrow(ctx, line_regex, top, self._wanted, walk) if line_regex else list(walk)
        if not paths and not Walker(ctx).start(top, use_rules=True):
            self.skipped = "ignore rules exclude that folder. A file in it can be searched by its own path"
        return paths
