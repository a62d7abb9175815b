"""Finds a personality by its id or its folder, among those of the home, the program and its plugins."""

import os
from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from ..checks import wrong_type
from ..errors import ConfigError, did_you_mean
from .model import FILES, Personality

# The defaults: of a program or a terminal, and of a bot or a server, where anyone who can write gets all its tools.
FOR_THE_OPERATOR, FOR_STRANGERS = "engineer", "assistant"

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
        is_installed = not ref.folder and any(os.path.isdir(f"{folder}/{ref.id}") for folder in self._folders)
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
        stamp = [_stamp(f"{directory}/{name}") for name in (".", *FILES)]  # a new file may be a misnamed config
        if directory not in self._loaded or self._loaded[directory][0] != stamp:
            from .folder import read_folder

            self._loaded[directory] = stamp, read_folder(directory)
        return self._loaded[directory][1]

    def _find(self, wanted: str | os.PathLike[str]) -> Path:
        # An id is looked up before a folder of that name, which a model with write_file could have made.
        if isinstance(wanted, str) and "/" not in wanted and wanted.strip("."):
            for folder in self._folders:
                if os.path.isdir(f"{folder}/{wanted}"):
                    return folder / wanted
        if wanted and os.path.isdir(path := os.path.abspath(os.path.expanduser(wanted))):
            return Path(path)
        known = self.ids()
        raise ConfigError(
            f"There is no personality {os.fspath(wanted)!r}.{did_you_mean(os.fspath(wanted), known)} "
            f"Use one of {', '.join(known)} or a directory's path, or run `ethos personality new`."
        )


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
