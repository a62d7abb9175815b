"""Help for testing tools, watchers and plugins."""

from .scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
