"""What a plugin's command needs to behave like the built-in ones.

Register a click command under the entry-point group `ethos_runtime.commands`.
"""

from .cli.options import chosen_session, options, with_runtime
from .cli.output import note, say, say_json
from .cli.signals import on_stop

__all__ = ["chosen_session", "note", "on_stop", "options", "say", "say_json", "with_runtime"]
