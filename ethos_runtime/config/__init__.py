"""The operator's settings.

The names load on first use, so that the standalone tools can have their own settings without those of the providers.
"""

from typing import TYPE_CHECKING

from ..errors import install_command
from .strict import structure

if TYPE_CHECKING:
    from .settings import Config, Limits, Safety, find_home, load_config

__all__ = ["Config", "Limits", "Safety", "find_home", "install_command", "load_config", "structure"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import settings

        return getattr(settings, name)
