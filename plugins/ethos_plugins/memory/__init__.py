"""Notes, and search over past messages."""


class Plugin:
    pass
