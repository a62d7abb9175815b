"""Offers spans to the collector. A batch counts as delivered only once the collector has taken it."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ethos_runtime.events import Event

from .spans import Span, Tracker

if TYPE_CHECKING:
    from .export import Exporter


class SpanSink:
    name = "otel"

    def __init__(self, endpoint: str | None, headers: dict[str, str], service: str | None, *, content: bool) -> None:
        if endpoint and not urlsplit(endpoint).path.strip("/"):
            endpoint = f"{endpoint.rstrip('/')}/v1/traces"
        self._destination = endpoint, headers, service
        self._tracker = Tracker(content=content)
        self._exporter: Exporter | None = None

    async def write(self, events: Sequence[Event]) -> None:
        tracker, spans = self._tracker.after(events)
        if spans:
            await asyncio.to_thread(self._export, spans)
        self._tracker = tracker

    def _export(self, spans: list[Span]) -> None:
        from .export import Exporter  # the SDK is slow to import, so that too is done off the event loop

        self._exporter = self._exporter or Exporter(*self._destination)
        self._exporter.export(spans)
