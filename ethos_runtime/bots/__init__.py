"""What a chat bot needs between a turn's events and a messaging platform."""

from .drafts import Draft, throttle
from .splitting import split_text
from .writer import ChatWriter

__all__ = ["ChatWriter", "Draft", "split_text", "throttle"]
