"""Writes events to rotating JSON Lines files. A `[plugins.jsonl]` table turns it on."""

from pathlib import Path

from attrs import field, frozen
from attrs.validators import ge, le, min_len

from ethos_runtime import hookimpl
from ethos_runtime.config import Config
from ethos_runtime.events import Audience, Sink


@frozen(kw_only=True)
class Settings:
    # A relative path is under the home, which a model's file tools cannot reach.
    path: str = field(default="logs/events.jsonl", validator=min_len(1))
    audience: Audience = "internal"
    max_bytes: int = field(default=50_000_000, validator=ge(1000))
    backups: int = field(default=5, validator=[ge(1), le(1000)])


class Plugin:
    @hookimpl
    def ethos_sinks(self, settings: Settings, config: Config, home: Path) -> list[Sink]:
        if "jsonl" not in config.plugins:
            return []
        from .sink import JsonLinesSink

        path = home / Path(settings.path).expanduser()
        return [JsonLinesSink(path, settings.audience, settings.max_bytes, settings.backups)]
