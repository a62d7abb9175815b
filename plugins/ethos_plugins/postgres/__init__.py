"""Sessions in PostgreSQL."""


class Plugin:
    pass
