"""What the runtime gives, in the form that clients get."""

import msgspec
from attrs import evolve

from ..masking import Masker
from ..tools.held_calls import Pending
from ..tools.turn_result import TurnResult
from . import shapes

# What is stored has lost the known secrets. On its way out it also loses what is shaped like a key, as events do.
mask_key_shapes = Masker().mask_event


def result_shape(result: TurnResult, session: str) -> shapes.Result:
    """`session` is the caller's name for the session."""
    files = [shapes.File(file.media_type, file.data, file.name) for file in result.attachments]
    pending = [pending_shape(held, session) for held in result.pending]
    return shapes.Result(result.turn, result.status, result.text, result.reason, result.cause, files, pending)


def pending_shape(held: Pending, session: str) -> shapes.PendingCall:
    return msgspec.convert(evolve(held, session=session), shapes.PendingCall, from_attributes=True)
