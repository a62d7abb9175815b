"""Errors meant for people: each message names the cause and the next step."""

import re
from collections.abc import Iterable
from typing import Literal

# Why a turn did not complete, for programs. docs/reference/events.md says what each means.
Cause = Literal[
    "held_calls",
    "taken_over",
    "guard",
    "step_limit",
    "call_limit",
    "cost_limit",
    "output_limit",
    "refusal",
    "no_answer",
    "cancelled",
    "shutdown",
    "abandoned",
    "erased",
    "cut_off",
    "store",
    "provider",
    "output_misfit",
    "invalid",
    "key_reused",
    "no_pause",
    "rights",
    "script",
    "error",
]

# Those after which the same key carries the turn on, since nobody wanted it to end.
INTERRUPTED_BY: tuple[Cause, ...] = ("cut_off", "shutdown", "abandoned")

# One word after a slash is a command, such as /stop.
_PATH_OR_ADDRESS = r"(?<![\w.>*-])/[^\s/]+[/.]\.?\w|://|\b\d{1,3}(\.\d{1,3}){3}\b"
_SEE_THE_LOG = "Something went wrong on this side. The operator's log has the cause."


class EthosError(Exception):
    """The base of every error that the runtime raises on purpose. `cause` is that of a turn which it ends."""

    cause: Cause = "error"
    # What a stranger is told, for an error whose message may name an address or a path, or quote another program.
    public: str | None = None


class ConfigError(EthosError):
    """A setting, personality, plugin or sandbox cannot be used as it stands."""

    cause: Cause = "invalid"


class Mistake(ConfigError):
    """Something that the caller got wrong, and that only the held session could show. It is raised after the turn."""


class NotAllErased(EthosError):
    """A sender was forgotten with no tenant named, and these `tenants` still have words of a sender with that id."""

    def __init__(self, sender: str, tenants: list[str]) -> None:
        super().__init__(
            f"What {sender} wrote with no tenant is erased, but their words remain in: {', '.join(tenants)}. "
            "If that is the same person, erase them in each, with `tenant=` or --tenant."
        )
        self.tenants = tenants


class SessionBusy(EthosError):
    """The session cannot take another turn now."""


class Halt(EthosError):
    """Ends the turn with the status `halted`. Middleware or a tool raises it, as the runtime's own limits do."""

    def __init__(self, reason: str, cause: Cause = "guard", *, detail: str | None = None) -> None:
        """`reason` is meant for the user as it stands, and `detail` is added to it for the operator."""
        super().__init__(f"{reason}. {detail}" if detail else reason)
        self.reason, self.cause = str(reason), cause
        self.public = self.reason


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word[:200], list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def install_command(extra: str) -> str:
    """The command that adds an extra to this Python. Another's pip would look for the package on an index."""
    import shlex
    import sys
    from importlib.util import find_spec
    from pathlib import Path
    from shutil import which

    install, python = f"pip install 'ethos-runtime[{extra}]'", shlex.quote(sys.executable)
    if (pip := which("pip")) and Path(pip).parent == Path(sys.executable).parent:
        return install
    return f"{python} -m {install}" if find_spec("pip") else f"uv {install} --python {python}"


def describe(error: BaseException) -> str:
    """One line for any exception; our own need no class name."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions[:5]))
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, EthosError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def public_reason(error: BaseException) -> str:
    """As `describe`, but fit for a stranger. Our own message is, unless it names a place on the host or the network."""
    if not isinstance(error, EthosError):
        return _SEE_THE_LOG
    return error.public or (_SEE_THE_LOG if re.search(_PATH_OR_ADDRESS, message := describe(error)) else message)
