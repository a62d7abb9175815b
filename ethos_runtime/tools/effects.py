"""What a tool declares that it does. The runtime goes by this, and never by a tool's name or its `toolset`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from attrs import evolve, frozen

# To `list` a path is to learn of it, or of what is in it, and nothing of any file's content.
Access = Literal["list", "read", "write", "remove"]

TERMINAL = "credential-bearing terminal/debug"


class NamedPath(NamedTuple):
    """A path as a call gives it, and what the call does there."""

    path: str
    access: Access


# Which arguments are paths, or lists of paths. A function finds those that lie deeper, as in a patch.
Paths = Mapping[str, Access | tuple[Access, ...]] | Callable[[Mapping[str, Any]], Iterable[NamedPath]]


@frozen(kw_only=True)
class Effect:
    """What the calls of a tool reach, and what follows from that."""

    #   files       Only the files that its paths name.
    #   workspace   Anything in the workspace, as a command or a script can.
    #   agents      Other turns, which must see the changes made before them, and work side by side.
    on: Literal["files", "workspace", "agents", "nothing_of_ours"] = "nothing_of_ours"
    # `ours` take a key such as `description` for a remark, and drop it unsaid. A `remote` tool has its own defaults.
    arguments: Literal["an_authors", "ours", "remote"] = "an_authors"
    # The category under which scripts may never call it.
    never_in_scripts: str | None = None
    # It changes nothing by itself, but makes calls that can. Its result's `meta` has notes for the log.
    runs_script: bool = False
    # What it does with the whole text of files. A script that was given a damaged text may not have it written back.
    file_text: Literal["gives", "gives_several", "takes"] | None = None
    # It gives a file to the user, so it must see every change that came before it.
    sends_file: bool = False
    # A model can make its results say anything, so a fetch of an address in them is still asked about.
    repeats_model: bool = False
    # It is not read-only, and yet untrusted text can do no harm through it. A function decides by the arguments.
    harmless: bool | Callable[[Mapping[str, Any]], bool] = False


_BY_TOOLSET = {
    "file": Effect(on="files", arguments="ours"),
    # Results may hold the host's credentials.
    "terminal": Effect(on="workspace", arguments="ours", never_in_scripts=TERMINAL),
    "debug": Effect(never_in_scripts=TERMINAL),
    # A script cannot start a script.
    "code": Effect(on="workspace", arguments="ours", never_in_scripts="code"),
    # Nothing would bound the fan-out.
    "delegation": Effect(on="agents", arguments="ours", never_in_scripts="delegation"),
    # A script that waits for a person is a hung container.
    "clarify": Effect(never_in_scripts="clarify"),
    "memory": Effect(arguments="ours"),
    "mcp": Effect(arguments="remote"),
}


def effect_of(toolset: str, **besides: Any) -> Effect:
    """The effect that a `toolset` stands for."""
    return evolve(_BY_TOOLSET.get(toolset) or Effect(), **besides)


def usual_paths(*, read_only: bool) -> Mapping[str, Access]:
    """Those of a tool that works in the workspace and declares none."""
    access: Access = "read" if read_only else "write"
    return {**dict.fromkeys(("path", "from", "to", "source", "destination"), access), "cwd": "list", "paths": access}


def paths_in(args: Mapping[str, Any], declared: Paths) -> list[NamedPath]:
    if callable(declared):
        return list(declared(args))
    given = [(args.get(name), access) for name, access in declared.items()]
    return [
        NamedPath(path, access)
        for value, accesses in given
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, str)
        for access in ((accesses,) if isinstance(accesses, str) else accesses)
    ]
