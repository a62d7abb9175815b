"""The operator's settings."""

from .settings import Config, Limits, Safety, find_home, load_config
from .strict import structure

__all__ = ["Config", "Limits", "Safety", "find_home", "load_config", "structure"]
