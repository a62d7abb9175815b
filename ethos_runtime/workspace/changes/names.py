"""One path for each file, whatever links lead to its folder and however its name was spelled."""

import os
import unicodedata
from collections.abc import Container

from ...tools.files.confinement import real_path


class Names:
    """Finds the disk's own names. It remembers what it has seen, so one serves a single batch of changes.

    The paths in `replaced` are about to be something else, so a link at one of them is not followed.
    """

    def __init__(self, replaced: Container[str] = ()) -> None:
        self._replaced = replaced
        self._folders = {"/": "/"}
        self._listings: dict[str, dict[str, str]] = {}

    def of(self, absolute: str) -> str:
        """The path of the thing itself: if that is a link, it is not followed."""
        folder, name = os.path.split(absolute)
        return self.spelled(self.folder(folder), name) if name else absolute

    def folder(self, absolute: str) -> str:
        unseen, folder = [], absolute
        while folder not in self._folders:
            unseen.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(unseen):
            parent, name = os.path.split(folder)
            path = self.spelled(self._folders[parent], name)
            self._folders[folder] = real_path(path) if path not in self._replaced and os.path.islink(path) else path
        return self._folders[absolute]

    def spelled(self, folder: str, name: str) -> str:
        """The path of a name in a real folder."""
        path = os.path.join(folder, name)
        # Most disks tell case apart, and then the folder need not be listed.
        if name.isascii() and not os.path.lexists(os.path.join(folder, name.swapcase())):
            return path
        if not os.path.lexists(path):
            return path
        if folder not in self._listings:
            self._listings[folder] = _spellings_in(folder)
        listing = self._listings[folder]
        return os.path.join(folder, listing.get(name) or listing.get(folded(name), name))


def folded(name: str) -> str:
    """One spelling for all the names that some disk takes for the same."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFD", name).casefold()


def _spellings_in(folder: str) -> dict[str, str]:
    """Each name in a folder, under itself and under its folded form."""
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    return {folded(name): name for name in names} | {name: name for name in names}
