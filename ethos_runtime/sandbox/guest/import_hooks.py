"""Lets a Python script import the workspace's modules."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import Any, Iterator

from .file_hooks import ROOT, in_view, is_viewed


class Finder:
    """Finds modules in the view by name, so that an import needs no right to list a folder."""

    def __init__(self, folder: str) -> None:
        if not is_viewed(folder) or os.path.isfile(folder):  # a zip file, or a script that runpy is given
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
    return bool(frame.f_code.co_name == "<module>" and source != "script.py" and not in_view(source))
