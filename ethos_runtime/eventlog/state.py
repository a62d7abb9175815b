"""What a session keeps in its store besides messages and events."""

from typing import Any, TypedDict

# The kind of record whose bytes are, as JSON, what one turn replaced under `plugins`. Its keys sort as the turns do.
REPLACED_VALUES = "replaced_values"


class SessionState(TypedDict, total=False):
    """The keys are stored as JSON, so none can be renamed. Erasing a sender keeps only the numbers and `senders`."""

    # The first two people who wrote, which is enough to know that the session is shared.
    senders: list[str]
    cost_usd: float
    # No pause of the session expires before this Unix time. It is 0 once there is none.
    pause_due: float
    # How the transcript is cut down for a model: the fields of `Compacted`.
    compacted: dict[str, Any]
    # How many turns in a row have ended on a refusal of unknown cause.
    unexplained_failures: int
    # What the user was last told, so that it is not repeated at every step.
    prompt_cut_by: str
    tools_left_out: str
    # For each owner of kept script variables, the namespace's name and the files that it holds a cut read of.
    namespaces: dict[str, Any]
    # The version of each file that the model last read or wrote, as digests, by a digest of its path.
    files_seen: dict[str, str]
    # What plugins keep with `ToolContext.remember`, by key.
    plugins: dict[str, Any]
    # Digests of the latest warnings from `ToolContext.warn`, so that none is repeated at every turn.
    warned: list[str]
