"""All that is needed to run one turn again, with no store."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, Self

from attrs import field, frozen

from ..events import Event, TurnEnd, TurnStart, event_from_dict, event_to_dict
from ..providers import Message, message_from_dict, message_to_dict

# What a recording raises once it has been edited out of shape. People do edit saved ones, to take private words out.
WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, AssertionError, ArithmeticError, RecursionError)


@frozen(kw_only=True)
class Opening:
    """What the model was sent for the turn's first reply. The messages end with those that began the turn."""

    instructions: str
    context: str
    messages: Sequence[Message]

    def to_json(self) -> dict[str, Any]:
        messages = list(map(message_to_dict, self.messages))
        return {"instructions": self.instructions, "context": self.context, "messages": messages}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        messages = list(map(message_from_dict, data["messages"]))
        return cls(instructions=data["instructions"], context=data["context"], messages=messages)


@frozen(kw_only=True)
class Recording:
    """One turn. Saved tests hold these fields as JSON, so none can be renamed."""

    # From its start to its end. A delegated turn also has those about its calls that went to the user's session.
    events: Sequence[Event]
    # None if it asked no model. `built` is the same before middleware, if that changed it.
    opening: Opening | None = None
    built: Opening | None = None
    # Its messages from the first reply on.
    later: Sequence[Message] = ()
    # The steps that were no replies: summaries, and prompts that tools sent.
    asides: Sequence[int] = ()
    # As `agent/requests/setting.py` recorded it, with the parts in the place of their keys.
    setting: Mapping[str, Any] = field(factory=dict)
    # By key. Only a saved recording holds its files itself.
    attachments: Mapping[str, bytes] = field(factory=dict)

    @property
    def start(self) -> TurnStart:
        start = self.events[0]
        assert isinstance(start, TurnStart), "A recording's first event is its turn's start."
        return start

    @property
    def end(self) -> TurnEnd:
        end = self.events[-1]
        assert isinstance(end, TurnEnd), "A recording's last event is its turn's end."
        return end

    @property
    def replies(self) -> list[Message]:
        return [message for message in self.later if message.role == "assistant"]

    async def keys(self, turn: str | None, name: str | None) -> list[str]:
        """With `read`, this makes it a `FileSource`."""
        parts = {key: key.partition("/") for key in self.attachments}
        return [key for key, (of, _, called) in parts.items() if turn in (None, of) and name in (None, called)]

    async def read(self, key: str) -> bytes | None:
        return self.attachments.get(key)

    def to_json(self) -> dict[str, Any]:
        return {
            "events": list(map(event_to_dict, self.events)),
            "opening": self.opening and self.opening.to_json(),
            "built": self.built and self.built.to_json(),
            "later": list(map(message_to_dict, self.later)),
            "asides": list(self.asides),
            "setting": dict(self.setting),
            "attachments": {key: base64.b64encode(data).decode() for key, data in self.attachments.items()},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            events=list(map(event_from_dict, data["events"])),
            opening=Opening.from_json(data["opening"]) if data["opening"] else None,
            built=Opening.from_json(data["built"]) if data["built"] else None,
            later=list(map(message_from_dict, data["later"])),
            asides=data["asides"],
            setting=data["setting"],
            attachments={key: base64.b64decode(text) for key, text in data["attachments"].items()},
        )
