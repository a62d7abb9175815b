"""The operator's settings."""

from .files import read_text
from .settings import Config, Limits, Safety, find_home, load_config
from .strict import structure

__all__ = ["Config", "Limits", "Safety", "find_home", "load_config", "read_text", "structure"]
