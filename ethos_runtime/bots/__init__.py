"""A chat bot, and the parts to build your own. The modules `telegram`, `slack` and `discord` hold its adapters."""

from .bot import Bot
from .drafts import ChatWriter, Draft, throttle
from .splitter import split_text

__all__ = ["Bot", "ChatWriter", "Draft", "split_text", "throttle"]
