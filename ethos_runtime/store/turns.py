"""Choosing turns. Each store keeps an index of them, which it derives from their events as it writes those."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypedDict, get_args

from attrs import field, frozen

from ..checks import check_metadata, check_name, check_session_id, check_since
from ..errors import Cause, ConfigError, did_you_mean
from ..events import Annotation, Event, Status, TurnStart
from ..text import to_json


class TurnFacts(TypedDict, total=False):
    """The filters that only a whole turn can meet, since no one event has them all."""

    personality: str | None
    status: Status | None
    cause: Cause | None
    metadata: Mapping[str, Any] | None


@frozen(kw_only=True)
class TurnFilter:
    """Which turns are wanted: those that meet all that is given. No `tenant` means every one.

    `since` is compared with a turn's start. A turn meets `metadata` if it has each of these keys with that value.
    """

    since: datetime | None = None
    tenant: str | None = None
    session: str | None = None
    turn: str | None = None
    personality: str | None = None
    status: Status | None = None
    cause: Cause | None = None
    metadata: Mapping[str, Any] | None = None

    def __attrs_post_init__(self) -> None:
        check_since(self.since)
        if self.session is not None:
            check_session_id(self.session)
        for name in ("tenant", "turn", "personality"):
            check_name(name, getattr(self, name))
        for name, known in (("status", get_args(Status)), ("cause", get_args(Cause))):
            if (value := getattr(self, name)) not in (None, *known):
                hint = did_you_mean(str(value), known) or f" Use {', '.join(known)}."
                raise ConfigError(f"There is no {name} {value!r:.80}.{hint}")
        if self.metadata is not None:
            check_metadata("metadata", self.metadata)

    @property
    def tags(self) -> list[str]:
        """What a turn's `MetadataEntry` rows must have among them."""
        return [_tag(name, value) for name, value in (self.metadata or {}).items()]


@frozen(kw_only=True)
class TurnInfo:
    """One row of a list of turns. One that is still running has no `status` and no `end_cursor`.

    `cursor` is that of its `turn_start`. `metadata` includes what `annotate` has added.
    """

    id: str
    session: str
    tenant: str | None
    personality: str | None
    started: datetime
    status: Status | None
    cause: Cause | None
    metadata: Mapping[str, Any] = field(factory=dict)
    cursor: str
    end_cursor: str | None


class MetadataEntry(NamedTuple):
    """One key that an event gives a turn. Of the entries with one name, that of the latest event counts."""

    turn: str
    name: str
    json: str
    # A short stand-in for the name and the value, for an index.
    tag: str


def metadata_entries(event: Event) -> list[MetadataEntry]:
    """What an event adds to the metadata of a turn of its session. The entries go when the event is erased."""
    if not isinstance(event, TurnStart | Annotation) or not event.metadata:
        return []
    turn = event.target if isinstance(event, Annotation) else event.turn
    return [MetadataEntry(turn, name, to_json(value), _tag(name, value)) for name, value in event.metadata.items()]


def _tag(name: str, value: object) -> str:
    """A value counts as its text, since a command line or a URL cannot tell 2 from "2"."""
    text = value if isinstance(value, str) else to_json(_in_order(value))
    return hashlib.sha256(to_json([name, text]).encode(errors="surrogatepass")).hexdigest()[:24]


def _in_order(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return [_in_order(item) for item in value] if isinstance(value, list | tuple) else value
