"""Lays files out, and calls the workspace tools on them."""

import base64
import os
import shutil

from ethos_runtime.standalone import create_agent_tools
from tests.support.machine import require


def content(spec):
    return (
        spec
        if isinstance(spec, bytes)
        else spec.encode()
        if isinstance(spec, str)
        else base64.b64decode(spec["base64"])
    )


def lay_out(root, files):
    """A file is text, bytes, {"base64": ...}, {"symlink": target} or {"dir": True}."""
    for name, spec in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(spec, dict) or "base64" in spec:
            path.write_bytes(content(spec))
        elif "symlink" in spec:
            path.symlink_to(spec["symlink"])
        else:
            path.mkdir(exist_ok=True)


def is_kept_for_undo(root, path):
    vault = root / ".ethos-state/changes"
    if path == vault.parent:
        return os.listdir(path) == ["changes"] and is_kept_for_undo(root, vault)
    return path.is_relative_to(vault) and sorted(os.listdir(vault)) == [".gitignore", "kept"]


def snapshot(root):
    """Every file's bytes, every link's target, and None for every folder. What is kept for an undo is left out."""
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else path.read_bytes()
        if path.is_file()
        else None
        for path in root.rglob("*")
        if not is_kept_for_undo(root, path)
    }


def tools_over(root, files=(), **options):
    """Lays the files out and gives `call(tool, **args)`."""
    lay_out(root, dict(files))
    tools = create_agent_tools(root, **options)
    return lambda tool, /, **args: tools.call_tool(tool, args)


def use_ripgrep(monkeypatch, used):
    """For tools made from now on: rg even for the smallest search, or no rg at all."""
    if used:
        require(None if shutil.which("rg") else "ripgrep is not installed")
        monkeypatch.setattr("ethos_runtime.workspace.search.ripgrep._WORTHWHILE_FILES", 1)
    else:
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda name, **options: None if name == "rg" else which(name, **options))
