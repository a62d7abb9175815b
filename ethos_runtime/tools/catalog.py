"""Every tool that a runtime knows, and which of them a personality gets."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen
from cachetools import LRUCache
from msgspec import Struct

from ..errors import ConfigError, describe, did_you_mean, install_command
from .definition import LazyTools, Tool, ToolSource

ALIASES = {"terminal": "bash", "patch_file": "edit_file", "search_files": "grep"}
# Built-ins that exist only with an extra.
_EXTRAS = {"outline": "syntax", "check_syntax": "syntax"}
_SOURCE_TIMEOUT_SECONDS = 60
_REMEMBERED_SELECTIONS = 256


class Origin(Struct, frozen=True, kw_only=True):
    """Who handed a tool over. Only the host decides what is built in."""

    plugin: str
    builtin: bool = False
    # True for a plugin that is there because it is installed, which the host program may know nothing of.
    installed: bool = False
    # The host program's own tool may take the name of an installed one. It gets none of that tool's privileges.
    replaces_installed: bool = False


@frozen(kw_only=True, eq=False, repr=False)
class Selection:
    tools: Mapping[str, tuple[Tool, Origin]]
    missing: list[str]
    # Each of these is a listed name with a hint. No source or extra could bring one that is `unknown`.
    unknown: list[str]
    misspelt: list[str]


_Entries = dict[str, tuple[Tool | LazyTools, Origin]]


class Catalog:
    def __init__(self) -> None:
        self.tools: _Entries = {}
        self.sources: list[tuple[ToolSource, Origin]] = []
        # Those that no source can change.
        self._selections: LRUCache[object, Selection] = LRUCache(_REMEMBERED_SELECTIONS)

    def add(self, items: Iterable[object], origin: Origin) -> None:
        self._selections.clear()
        for item in items:
            if isinstance(item, Tool):
                _add(self.tools, item.name, item, origin)
            elif isinstance(item, LazyTools):
                for name in item.names:
                    _add(self.tools, name, item, origin)
            elif hasattr(item, "tools"):
                self.sources.append((item, origin))  # type: ignore[arg-type]
            else:
                raise ConfigError(f"{origin.plugin} gave {item!r} as a tool. Decorate it with @tool.")

    async def select(self, toolset: Sequence[str], plugins: Sequence[str], sources: Sequence[str]) -> Selection:
        """The listed tools, then all those of the named plugins and sources, in an order that never varies."""
        key = tuple(toolset), tuple(plugins), tuple(sources)
        if selection := self._selections.get(key):
            return selection
        wanted = list(dict.fromkeys(name if name in self.tools else ALIASES.get(name, name) for name in toolset))
        unknown = [name for name in wanted if name not in self.tools]
        known = dict(self.tools)
        granted = [name for name, (_, origin) in known.items() if origin.plugin in plugins]
        names = {getattr(source, "name", origin.plugin) for source, origin in self.sources}
        missing = [f"MCP server {name}: not configured" for name in sources if name not in names]

        used = [
            (source, origin, label, whole)
            for source, origin in self.sources
            for label in [getattr(source, "name", origin.plugin)]
            if (whole := origin.plugin in plugins or label in sources) or self._may_have(source, unknown)
        ]
        is_fixed = all(getattr(source, "is_fixed", False) for source, *_ in used)
        listings = await asyncio.gather(*(_list(entry[0]) for entry in used), return_exceptions=True) if used else []
        failed = []
        for (source, origin, label, whole), found in zip(used, listings, strict=True):
            if isinstance(found, BaseException):
                failed.append(source)
                missing.append(f"tools of {label}: {describe(found)}")
                continue
            missing += [f"tools of {label}: {note}" for note in getattr(source, "notes", ())]
            for tool in found:
                _add(known, tool.name, tool, origin)
            if whole:
                granted += sorted(tool.name for tool in found if known[tool.name][0] is tool)

        absent = [name for name in wanted if name not in known]
        missing += [f"tool {name}: not registered.{_advice(name, known)}" for name in absent]

        def not_from(some: Sequence[ToolSource]) -> list[str]:
            return [
                name for name in absent if not (name in _EXTRAS or any(self._may_have(one, [name]) for one in some))
            ]

        selection = Selection(
            tools=_made(known, (*wanted, *granted)),
            missing=missing,
            unknown=[
                f"{name!r}.{did_you_mean(name, known)}" for name in not_from([source for source, _ in self.sources])
            ],
            misspelt=[
                f"{name!r}. Did you mean {right!r}?"
                for name in not_from(failed)
                for right in (*known, *ALIASES, "run_code")
                if _is_slip_of(name, right)
            ],
        )
        if is_fixed and not failed:
            self._selections[key] = selection
        return selection

    def all_tools(self) -> dict[str, tuple[Tool, Origin]]:
        """Without those of the sources."""
        return _made(self.tools, self.tools)

    def _may_have(self, source: ToolSource, names: Sequence[str]) -> bool:
        """A source with no prefix may have any tool, except one whose whole name another source has as a prefix."""
        if prefixes := _prefixes(source):
            return any(name.startswith(prefixes) for name in names)
        return bool(set(names).difference(*(_prefixes(other) for other, _ in self.sources)))


def _prefixes(source: ToolSource) -> tuple[str, ...]:
    prefix = getattr(source, "prefix", None) or ()
    return (prefix,) if isinstance(prefix, str) else tuple(prefix)


def _advice(name: str, known: Iterable[str]) -> str:
    return f" Run: {install_command(_EXTRAS[name])}" if name in _EXTRAS else did_you_mean(name, known)


def _is_slip_of(name: str, right: str) -> bool:
    """One letter more, less or other, or two swapped. Anything further off may be a tool of another program."""
    one, other = (text.lower().replace("-", "_") for text in (name, right))
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    while one and other and one[-1] == other[-1]:
        one, other = one[:-1], other[:-1]
    return max(len(one), len(other)) <= 1 or (len(one) == 2 and one == other[::-1])


async def _list(source: ToolSource) -> Sequence[Tool]:
    async with asyncio.timeout(_SOURCE_TIMEOUT_SECONDS):
        return list(await source.tools())


def _made(entries: _Entries, names: Iterable[str]) -> dict[str, tuple[Tool, Origin]]:
    return {
        name: (tool if isinstance(tool, Tool) else tool.by_name[name], origin)
        for name in names
        if name in entries
        for tool, origin in [entries[name]]
    }


def _add(tools: _Entries, name: str, tool: Tool | LazyTools, origin: Origin) -> None:
    if isinstance(tool, Tool) and tool.lacks_instance:
        raise ConfigError(f"{origin.plugin} gave the method {name} from its class. Give it from an instance.")
    if name not in tools or ((holder := tools[name][1]).installed and origin.replaces_installed):
        tools[name] = tool, origin
    elif not (origin.installed and holder.replaces_installed):
        or_disable = ", or add an installed plugin to disabled_plugins" if holder.installed or origin.installed else ""
        raise ConfigError(
            f"The tool {name!r} comes from both {holder.plugin} and {origin.plugin}. "
            f"Rename one with @tool(name=...){or_disable}."
        )
