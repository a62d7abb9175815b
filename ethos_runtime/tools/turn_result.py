"""How a turn ended. It is here because a tool that delegates gets one back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from attrs import field, frozen

from ..errors import Cause
from ..events import Status
from ..providers import Usage
from .held_calls import Pending
from .result import Attachment

if TYPE_CHECKING:
    import typing_extensions

    # With a default, so that a bare `TurnResult` is still a whole annotation. Python has those only from 3.13.
    Output = typing_extensions.TypeVar("Output", default=Any)
else:
    Output = TypeVar("Output")


@frozen(kw_only=True)
class TurnResult(Generic[Output]):
    """How a turn ended. `usage` includes that of its child turns.

    Unless the turn completed, `cause` is a code for why not, `reason` says it in words that are fit for a
    stranger, `detail` says it in full for the operator, and a typed answer's `output` is None.

    A turn that is `paused` has its held calls in `pending`.
    """

    turn: str
    status: Status
    text: str = ""
    reason: str | None = None
    detail: str | None = None
    cause: Cause | None = None
    usage: Usage = Usage()
    output: Output = cast(Any, None)
    attachments: Sequence[Attachment] = field(default=(), converter=tuple[Attachment, ...])
    pending: Sequence[Pending] = field(default=(), converter=tuple[Pending, ...])

    @property
    def store_failed(self) -> bool:
        return self.cause == "store"
