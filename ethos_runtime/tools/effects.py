"""What a tool declares that it does. The runtime goes by this, and never by a tool's name or its `toolset`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from attrs import evolve, frozen

Access = Literal["read", "write", "remove"]

TERMINAL = "credential-bearing terminal/debug"


class NamedPath(NamedTuple):
    """A path as a call gives it, and what the call does there."""

    path: str
    access: Access


# Which arguments are paths, or lists of paths. A function finds those that lie deeper, as in a patch.
Paths = Mapping[str, Access] | Callable[[Mapping[str, Any]], Iterable[NamedPath]]


@frozen(kw_only=True)
class Effect:
    """What the calls of a tool reach, and what follows from that."""

    #   files       Only the files that its paths name.
    #   workspace   Anything in the workspace, as a command or a script can.
    #   agents      Other turns, which must see the changes made before them, and work side by side.
    on: Literal["files", "workspace", "agents", "nothing_of_ours"] = "nothing_of_ours"
    # A tool that can change something and is not `lenient` refuses unknown keys. A `remote` one has its own defaults.
    arguments: Literal["lenient", "strict", "remote"] = "lenient"
    # The category under which scripts may never call it.
    never_in_scripts: str | None = None
    # It changes nothing by itself, but makes calls that can. Its result's `meta` has notes for the log.
    runs_script: bool = False
    # What it does with the whole text of files. A script that was given a damaged text may not have it written back.
    file_text: Literal["gives", "gives_several", "takes"] | None = None
    # It gives a file to the user, so it must see every change that came before it, and is guarded as a read too.
    sends_file: bool = False


_BY_TOOLSET = {
    "file": Effect(on="files", arguments="strict"),
    # Results may hold the host's credentials.
    "terminal": Effect(on="workspace", arguments="strict", never_in_scripts=TERMINAL),
    "debug": Effect(never_in_scripts=TERMINAL),
    # A script cannot start a script.
    "code": Effect(on="workspace", arguments="strict", never_in_scripts="code"),
    # Nothing would bound the fan-out.
    "delegation": Effect(on="agents", arguments="strict", never_in_scripts="delegation"),
    # A script that waits for a person is a hung container.
    "clarify": Effect(never_in_scripts="clarify"),
    "memory": Effect(arguments="strict"),
    "mcp": Effect(arguments="remote"),
}


def effect_of(toolset: str, **besides: Any) -> Effect:
    """The effect that a `toolset` stands for."""
    return evolve(_BY_TOOLSET.get(toolset) or Effect(), **besides)


def usual_paths(*, read_only: bool) -> Mapping[str, Access]:
    """Those of a tool that works in the workspace and declares none."""
    access: Access = "read" if read_only else "write"
    return {**dict.fromkeys(("path", "from", "to", "source", "destination"), access), "cwd": "read", "paths": access}


def paths_in(args: Mapping[str, Any], declared: Paths) -> list[NamedPath]:
    if callable(declared):
        return list(declared(args))
    given = [(args.get(name), access) for name, access in declared.items()]
    return [
        NamedPath(path, access)
        for value, access in given
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, str)
    ]
