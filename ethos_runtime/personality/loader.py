"""Finds and loads personality directories."""

import logging
import math
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from attrs import frozen

from ..checks import wrong_type
from ..config.files import lookalike_hint, read_text
from ..errors import ConfigError, did_you_mean
from .config_file import parse_config, parse_yaml
from .model import Personality
from .slips import fault_in_key, is_misnamed_config

# The defaults: of a program or a terminal, and of a bot or a server, where anyone who can write gets all its tools.
FOR_THE_OPERATOR, FOR_STRANGERS = "engineer", "assistant"
FILES = ("SOUL.md", "toolset.yaml", "config.yaml")
_OFF = ("off", "false", "no")
# For a model named with no provider.
_MAKERS = {"claude-": "anthropic", "gpt-": "openai", "gemini-": "gemini"}

log = logging.getLogger("ethos_runtime")


PersonalityChoice = Personality | str | os.PathLike[str]


@frozen(kw_only=True)
class PersonalityRef:
    """How a session names its personality to a later process. The fields are stored, so none can be renamed."""

    id: str
    # For one that was given as a path, and so is not known by its id.
    folder: str | None = None
    # One that was made in code is never taken for a folder of the same name.
    in_code: bool = False


class Personalities:
    """The personalities that a home can see. One is read again whenever its files have changed."""

    def __init__(
        self,
        home: Path,
        shipped: Iterable[PersonalityChoice] = (),
        given: Iterable[Personality] = (),
        own: PersonalityChoice | None = None,
    ) -> None:
        """`shipped` are the plugins' personalities, or their folders. `given` and `own` are the Runtime's arguments."""
        # A wheel carries the bundled ones inside the package; a checkout has them at its top.
        packaged = Path(__file__).with_name("bundled")
        self._folders = (
            home / "personalities",
            packaged if packaged.is_dir() else Path(__file__).parents[2] / "personalities",
        )
        self._loaded: dict[Path, tuple[object, Personality]] = {}
        self._shipped: dict[str, Personality | Path] = {}
        for one in shipped:
            self._ship(one)
        self._own = own
        self._given: dict[str, Personality] = {}
        for made in given:
            if not isinstance(made, Personality):
                raise wrong_type("personalities", "a list of Personality objects", made)
            if self._given.setdefault(made.id, made) != made:
                raise ConfigError(f"Two of `personalities` have the id {made.id!r}. Rename one.")

    def ids(self) -> list[str]:
        return sorted({*self.directories(), *self._shipped, *self._given})

    @property
    def has_own(self) -> bool:
        """Whether the program has made a default personality of its own."""
        return isinstance(self._own, Personality)

    @property
    def is_given_one(self) -> bool:
        """Whether the program has named or made its default personality."""
        return self._own is not None

    def has(self, ref: PersonalityRef) -> bool:
        return self._choice_for(ref) is not None

    def ref(self, choice: PersonalityChoice | PersonalityRef) -> PersonalityRef:
        if isinstance(choice, PersonalityRef):
            return choice
        personality = self.get(choice)
        id, directory = personality.id, personality.directory
        # A copy with other fields still has the folder of its original.
        if directory is None or personality != self._loaded.get(directory, (None, None))[1]:
            return PersonalityRef(id=id, in_code=True)
        is_known_by_id = directory.parent in self._folders or directory == self._shipped.get(id)
        return PersonalityRef(id=id, folder=None if is_known_by_id else str(directory))

    def _choice_for(self, ref: PersonalityRef) -> PersonalityChoice | None:
        own = self._own
        if isinstance(own, Personality) and own.id == ref.id:
            return own
        if ref.id in self._given or (ref.id in self._shipped and not ref.folder):
            return ref.id
        if ref.in_code:
            return None
        if ref.folder and os.path.isdir(ref.folder):
            return Path(ref.folder)
        if own and not isinstance(own, Personality) and (found := self.get(own)).id == ref.id and self.ref(own).folder:
            return found.directory  # the program's own folder, which a deploy has moved
        is_installed = not ref.folder and any(os.path.isdir(folder / ref.id) for folder in self._folders)
        return ref.id if is_installed else None

    def _ship(self, given: PersonalityChoice) -> None:
        """A plugin may not take an id that is in use, since that would change an agent's rights unasked."""
        if not (isinstance(given, Personality) or (isinstance(given, str | os.PathLike) and os.path.isdir(given))):
            raise ConfigError(f"A plugin gave {given!r} to ethos_personalities. Give a Personality or its folder.")
        shipped = given if isinstance(given, Personality) else Path(os.path.abspath(given))
        name = shipped.id if isinstance(shipped, Personality) else shipped.name
        if name in self._shipped or (self._folders[1] / name).is_dir():
            raise ConfigError(f"A plugin ships the personality {name!r}, but that id is taken. Rename it.")
        self._shipped[name] = shipped

    def directories(self) -> dict[str, Path]:
        """By id. One in the home hides a bundled one with the same id."""
        found = {
            path.name: path
            for folder in reversed(self._folders)
            if folder.is_dir()
            for path in folder.iterdir()
            if path.is_dir() and not path.name.startswith(".")
        }
        return dict(sorted(found.items()))

    def get(self, wanted: PersonalityChoice | PersonalityRef) -> Personality:
        if isinstance(wanted, PersonalityRef):
            if (choice := self._choice_for(wanted)) is None:
                raise ConfigError(
                    f"The session runs as the personality {wanted.id!r}, which this runtime does not have. "
                    "Give it in Runtime(personalities=[...]), or name another with `personality=` or -p."
                )
            wanted = choice
        if isinstance(wanted, str) and wanted in self._given:
            return self._given[wanted]
        if isinstance(wanted, str) and wanted in self._shipped and not (self._folders[0] / wanted).is_dir():
            wanted = self._shipped[wanted]
        if isinstance(wanted, Personality):
            return wanted
        directory = self._find(wanted)
        stamp = [_stamp(directory / name) for name in (".", *FILES)]  # a new file may be a misnamed config
        if directory not in self._loaded or self._loaded[directory][0] != stamp:
            self._loaded[directory] = stamp, _load(directory)
        return self._loaded[directory][1]

    def _find(self, wanted: str | os.PathLike[str]) -> Path:
        # An id is looked up before a folder of that name, which a model with write_file could have made.
        if isinstance(wanted, str) and "/" not in wanted and wanted.strip("."):
            for folder in self._folders:
                if os.path.isdir(folder / wanted):
                    return folder / wanted
        if wanted and os.path.isdir(path := os.path.abspath(os.path.expanduser(wanted))):
            return Path(path)
        known = self.ids()
        raise ConfigError(
            f"There is no personality {os.fspath(wanted)!r}.{did_you_mean(os.fspath(wanted), known)} "
            f"Use one of {', '.join(known)} or a directory's path, or run `ethos personality new`."
        )


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def _load(directory: Path) -> Personality:
    texts = {name: read_text(directory / name) for name in FILES if os.path.lexists(directory / name)}
    for path in directory.glob("*"):
        is_the_config = "config.yaml" in texts and path.name.lower() == "config.yaml"  # where names ignore case
        if not is_the_config and path.is_file() and is_misnamed_config(path.name, has_config="config.yaml" in texts):
            raise ConfigError(
                f"{path} is not read, so its limits would not hold. Put them in config.yaml, and remove it."
            )
    notes = _misnamed_files(directory, missing=[name for name in FILES if name not in texts])
    for note in notes:
        log.warning("%s/%s.", directory, note)
    if not texts:
        raise ConfigError(f"{directory} is not a personality: it has none of {', '.join(FILES)}. Add a SOUL.md.")
    if "toolset.yaml" not in texts:
        notes.append("toolset.yaml: missing, so this personality has no tools")
        log.warning("%s has no toolset.yaml, so it has no tools.", directory)
    fields: dict[str, Any] = {}
    for name, read in (("toolset.yaml", _read_toolset), ("config.yaml", partial(_read_config, notes=notes))):
        try:
            fields |= read(texts[name]) if name in texts else {}
        except ConfigError as error:
            raise ConfigError(f"{directory / name}: {error}{lookalike_hint(texts[name])}") from None
    instructions = texts.get("SOUL.md", "").strip()
    return Personality(
        id=directory.name,
        instructions=instructions,
        directory=directory,
        not_in_effect=tuple(notes),
        **fields,
    )


def _misnamed_files(directory: Path, missing: list[str]) -> list[str]:
    """Such as toolset.yml, or the SOUL.md.txt that Notepad makes."""
    wanted = {name.lower(): name for name in missing}
    found = sorted(path.name for path in directory.glob("*")) if missing else []
    return [
        f"{name}: not read, because its name must be {right}"
        for name in found
        if (right := wanted.get(name.lower().removesuffix(".txt").replace(".yml", ".yaml")))
    ]


def _read_toolset(text: str) -> dict[str, Any]:
    listed = parse_yaml(text)
    if isinstance(listed, dict) and "tools" in listed:
        listed = listed["tools"]
    if listed and not (isinstance(listed, list) and all(isinstance(name, str) for name in listed)):
        raise ConfigError("expected a list of tool names. Write one per line, as `- read_file`.")
    return {"toolset": [name for name in listed or () if name]}


def _read_config(text: str, notes: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in parse_config(text).items():
        if key == "context_layering.mode" and str(value).lower() not in ("static", *_OFF):
            notes.append(f"config key {key}: {str(value)[:80]!r} acts as static, the only mode besides off")
            continue
        if key not in _KEYS:
            if fault := fault_in_key(key):
                raise ConfigError(fault)
            notes.append(f"config key {key}: not used.{did_you_mean(key, _KEYS)}")
            continue
        name, convert = _KEYS[key]
        try:
            fields[name] = convert(value)
        except ValueError as error:
            raise ConfigError(f"{key} must be {error}, not {str(value)[:80]!r}.") from None
    provider, model = fields.pop("provider", None), fields.get("model")
    if model and ":" not in model:
        provider = provider or next((name for start, name in _MAKERS.items() if model.startswith(start)), None)
    if provider and not model:
        notes.append("config key provider: no model goes with it")
    elif provider and model and not model.startswith(f"{provider}:"):
        fields["model"] = f"{provider}:{model}"
    return fields


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value.strip()


def _items(value: Any, separators: str = ",") -> list[str]:
    if any(isinstance(item, str) and "\0" in item for item in value):
        raise ValueError("free of NUL characters")
    if isinstance(value, str):
        for separator in separators:
            value = value.replace(separator, "\n")
        return [item.strip() for item in value.split("\n") if item.strip()]
    if not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings (quote any that holds a colon)")
    return [item for item in value if item]


def _words(value: Any) -> list[str]:
    return _items(value, separators=", \t\xa0")


def _number(value: Any, kind: type[int | float]) -> float:
    try:
        if math.isfinite(number := kind(value)) and number >= 0:
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"a {'whole ' if kind is int else ''}number, 0 or more")


def _approval_mode(value: Any) -> str:
    if value not in ("manual", "smart", "off"):
        raise ValueError("manual or off")
    return "off" if value == "off" else "manual"


def _switch(value: Any) -> bool:
    if str(value).lower() not in ("on", "true", "yes", *_OFF):
        raise ValueError("true or false")
    return str(value).lower() not in _OFF


_KEYS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "name": ("name", _text),
    "description": ("description", _text),
    "provider": ("provider", _text),
    "model": ("model", _text),
    "model.default": ("model", _text),
    "fs_reach.read": ("read_roots", _items),
    "fs_reach.write": ("write_roots", _items),
    "fs_reach.workdir": ("workdir", lambda value: next(iter(_items(value)), None)),
    "plugins": ("plugins", _words),
    "script_only": ("script_only", _words),
    "handoffs": ("handoffs", _words),
    "mcp_servers": ("mcp_servers", _words),
    "context_layering.mode": ("project_context", lambda value: value.lower() not in _OFF),
    "tell_date": ("tells_date", _switch),
    "budgetCapUsd": ("max_cost_usd", partial(_number, kind=float)),
    "maxToolCallsPerTurn": ("max_tool_calls_per_turn", partial(_number, kind=int)),
    "safety.approvalMode": ("approval_mode", _approval_mode),
    "safety.denyRules": ("deny_rules", _items),
    "safety.network.allow": ("network_allow", _words),
    "safety.network.deny": ("network_deny", _words),
}
