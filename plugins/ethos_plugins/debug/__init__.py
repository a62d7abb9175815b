"""The session's own events."""


class Plugin:
    pass
