"""Offers spans to the collector. A batch counts as delivered, and in the metrics, only once the collector has it."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ethos_runtime import Runtime
from ethos_runtime.events import Event, TurnStart

from .settings import Destination
from .spans import Span, Tracker

if TYPE_CHECKING:
    from .export import SpanExporter
    from .metrics import Metrics


class TelemetrySink:
    name = "otel"
    _runtime: Runtime

    def __init__(self, destination: Destination, *, content: bool) -> None:
        self._destination = destination
        self._tracker = Tracker(content=content)
        self._has_runtime = asyncio.Event()
        self._exporter: SpanExporter | None = None
        self._metrics: Metrics | None = None

    def look_back_in(self, runtime: Runtime) -> None:
        """Give the sink the log, for the turns that began before it took over."""
        self._runtime = runtime
        self._has_runtime.set()

    async def write(self, events: Sequence[Event]) -> None:
        tracker, _ = self._tracker.after(await self._missed(events))
        tracker, spans = tracker.after(events, await self._paused_starts(events))
        if spans:
            await asyncio.to_thread(self._export, spans)
            if self._metrics:
                self._metrics.record(spans)
        self._tracker = tracker

    async def aclose(self) -> None:
        if self._metrics:
            await asyncio.to_thread(self._metrics.close)

    async def _missed(self, events: Sequence[Event]) -> list[Event]:
        """The earlier events of each turn whose start went to another process. Its trace is named there."""
        firsts = {event.turn: event for event in reversed(events)}
        return [
            earlier
            for first in sorted(firsts.values(), key=lambda event: event.session)  # a parent before its children
            if not (isinstance(first, TurnStart) or self._tracker.follows(first.turn))
            for earlier in await self._stored(first.session, first.turn)
            if (earlier.seq or 0) < (first.seq or 0)
        ]

    async def _paused_starts(self, events: Sequence[Event]) -> list[TurnStart]:
        """The start of each turn that one of these resumes."""
        return [
            start
            for event in events
            if isinstance(event, TurnStart) and event.resumes
            for start in await self._stored(event.session, event.resumes, ["turn_start"])
            if isinstance(start, TurnStart)
        ]

    async def _stored(self, session: str, turn: str, types: list[str] | None = None) -> list[Event]:
        await self._has_runtime.wait()
        return [event async for event in self._runtime.events(session=session, turn=turn, types=types)]

    def _export(self, spans: list[Span]) -> None:
        # The SDK is slow to import, so that too is done off the event loop.
        from .export import SpanExporter
        from .metrics import Metrics

        self._exporter = self._exporter or SpanExporter(self._destination)
        if self._destination.metrics and not self._metrics:
            self._metrics = Metrics(self._destination, self._exporter.resource)
        self._exporter.export(spans)
