"""Pip requirements, as the config or a script gives them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..errors import ConfigError

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def parse_requirement(entry: str, where: str = "`packages` under [scripts]") -> Requirement:
    """The requirement, with its name spelled the standard way. Raises ConfigError, saying `where` it stands."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import InvalidName, canonicalize_name

    problem = f'{entry[:200]!r} in {where} is not a pip requirement, such as "pandas" or "pandas>=2".'
    # An escape in a marker's string can stand for any character.
    if not entry.isprintable() or "\\" in entry:
        raise ConfigError(problem)
    try:
        requirement = Requirement(entry)
        requirement.name = canonicalize_name(requirement.name, validate=True)
    except (InvalidRequirement, InvalidName):
        raise ConfigError(problem) from None
    if requirement.url and not requirement.url.partition("#")[0].endswith(".whl"):
        raise ConfigError(f"{entry!r} in {where} is not a wheel. Give the URL of a .whl file.")
    return requirement


def check_requirements(packages: Iterable[str]) -> list[str]:
    """The entries as pip requirements, in a standard spelling and order."""
    return sorted({str(parse_requirement(entry)) for entry in packages})


def package_names(packages: Iterable[str]) -> list[str]:
    return sorted({parse_requirement(entry).name for entry in packages})


def fingerprint(packages: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(check_requirements(packages)).encode()).hexdigest()[:12]
